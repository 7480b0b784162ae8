package sim

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/tiphys-io/tiphys/internal/testing/sim/kube"
	"github.com/tiphys-io/tiphys/workflow"
)

// unrest returns something that has yet to happen, or nil. It is a violation if it still has not, long after the last fault.
func (c *checker) unrest() *violation {
	if p := c.owing(); p != nil {
		return violated(nothingLeaks, "pod %s waits for an event of its own, although its deleted workflow's nodes name it", p.object.Name)
	}
	stuck := 0
	for _, l := range c.history {
		switch obj := l.object; {
		case l.gone:
		case obj.DeletionTimestamp != nil && l.plan.cleanupFailures == always && !l.over() && l.status.FindCondition(workflow.ConditionCleanupFailed) != nil:
			stuck++
		case obj.DeletionTimestamp != nil:
			return violated(nothingLeaks, "workflow %s is deleted, and keeps the finalizers %v", obj.Name, obj.Finalizers)
		case !l.status.Phase.Finished():
			return violated(sameEnding, "workflow %s does not end: it is %q %q", obj.Name, l.status.Phase, l.status.Message)
		case l.plan.spec.TTLStrategy != nil:
			return violated(nothingLeaks, "workflow %s outlives its TTL", obj.Name)
		}
	}
	for _, obj := range c.api.All() {
		if leak := c.leak(obj); leak != "" {
			return violated(nothingLeaks, "%s/%s %s", obj.Resource, obj.Name, leak)
		}
	}
	c.counts[cleanupsStuck] = stuck
	return nil
}

// leak says what is wrong with an object once all workflows have ended.
func (c *checker) leak(obj *kube.Object) string {
	l := c.lives[types.UID(obj.Labels[workflow.LabelWorkflowUID])]
	_, marked := obj.Labels[workflow.LabelPodGC]
	switch {
	case l == nil:
		return ""
	case held(obj):
		return "keeps our finalizer"
	case l.gone:
		return "outlives its workflow"
	case obj.Resource == kube.Budgets && l.status.Phase.Finished():
		return "outlives its workflow's end"
	case obj.Resource != kube.Pods || l.object.DeletionTimestamp != nil:
		return ""
	case marked:
		return "is still marked for pod GC"
	case l.collects(obj):
		return "is spared by pod GC"
	}
	return ""
}

func (l *life) collects(pod *kube.Object) bool {
	if l.plan.spec.PodGC == nil {
		return false
	}
	switch l.plan.spec.PodGC.Strategy {
	case workflow.PodGCOnPodSuccess:
		node := l.status.Nodes[pod.Annotations[workflow.AnnotationNodeID]]
		return node != nil && node.Phase == workflow.Succeeded
	case workflow.PodGCOnWorkflowSuccess:
		return l.status.Phase == workflow.Succeeded && l.retries == 0 // the pods of a run that failed were judged then
	}
	return true
}

// noteEnding describes the end of a workflow, if this write is that.
func (c *checker) noteEnding(l *life, before *workflow.Status) {
	status := l.status
	if before.Phase.Finished() || !status.Phase.Finished() {
		return
	}
	ending := describeEnding(status)
	for _, defect := range []string{"cannot go on", "ended without this node", "invalid spec", "edited?"} {
		if strings.Contains(ending, defect) {
			c.fail(sameEnding, "workflow %s ends with %q:\n%s", l.object.Name, defect, ending)
		}
	}
	if l.plan.steady && !l.disturbed {
		c.endings[l.object.Name+"/"+string(l.object.UID)] = ending
	}
}

// describeEnding has all of a status but its times and its edges.
func describeEnding(status *workflow.Status) string {
	var lines []string
	for _, node := range status.Nodes {
		lines = append(lines, fmt.Sprintf("%s: %s %s %q, in %s, out %s", node.Name, node.Type, node.Phase, node.Message, asJSON(node.Inputs), asJSON(node.Outputs)))
	}
	slices.Sort(lines)
	return fmt.Sprintf("%s %q %s\n%s", status.Phase, status.Message, status.Progress, strings.Join(lines, "\n"))
}

// compareEndings holds a schedule's endings against those of the same workflows with no faults.
func compareEndings(faulty *result, fair map[string]string) *violation {
	expected := map[string]string{}
	for key, ending := range fair {
		name, _, _ := strings.Cut(key, "/")
		expected[name] = ending
	}
	for _, key := range slices.Sorted(maps.Keys(faulty.endings)) {
		faulty.counts[endingsCompared]++
		if name, _, _ := strings.Cut(key, "/"); faulty.endings[key] != expected[name] {
			return violated(sameEnding, "workflow %s ends as\n%s\nbut without faults as\n%s", name, faulty.endings[key], expected[name])
		}
	}
	return nil
}
