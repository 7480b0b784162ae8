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

// outstanding returns something that has yet to happen, or nil.
// It is a violation if it still has not, long after the last fault.
func (c *checker) outstanding() *violation {
	if p := c.firstUnreleased(); p != nil {
		return violated(nothingLeaks, "pod %s waits for an event of its own, although its deleted workflow's nodes name it",
			p.object.Name)
	}
	stuck := 0
	for _, w := range c.history {
		switch obj := w.object; {
		case w.gone:
		case obj.DeletionTimestamp != nil && w.plan.cleanupFailures == always && !w.over() &&
			w.status.FindCondition(workflow.ConditionCleanupFailed) != nil:
			stuck++
		case obj.DeletionTimestamp != nil:
			return violated(nothingLeaks, "workflow %s is deleted, and keeps the finalizers %v", obj.Name, obj.Finalizers)
		case !w.status.Phase.Finished():
			return violated(sameEnding, "workflow %s does not end: it is %q %q", obj.Name, w.status.Phase, w.status.Message)
		case w.plan.spec.TTLStrategy != nil:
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
	w := c.workflows[types.UID(obj.Labels[workflow.LabelWorkflowUID])]
	_, marked := obj.Labels[workflow.LabelPodGC]
	switch {
	case obj.Resource == kube.Segments && !c.needed(obj):
		return "is named by no workflow"
	case w == nil:
		return ""
	case hasFinalizer(obj):
		return "keeps our finalizer"
	case w.gone:
		return "outlives its workflow"
	case obj.Resource == kube.DisruptionBudgets && w.status.Phase.Finished():
		return "outlives its workflow's end"
	case obj.Resource != kube.Pods || w.object.DeletionTimestamp != nil:
		return ""
	case marked:
		return "is still marked for pod GC"
	case w.collects(obj):
		return "is spared by pod GC"
	}
	return ""
}

func (w *workflowRecord) collects(pod *kube.Object) bool {
	if w.plan.spec.PodGC == nil {
		return false
	}
	switch w.plan.spec.PodGC.Strategy {
	case workflow.PodGCOnPodSuccess:
		node := w.status.Nodes[pod.Annotations[workflow.AnnotationNodeID]]
		return node != nil && node.Phase == workflow.Succeeded
	case workflow.PodGCOnWorkflowSuccess:
		return w.status.Phase == workflow.Succeeded && w.retries == 0 // the pods of a run that failed were judged then
	}
	return true
}

// noteEnding describes the end of a workflow, if this write is that.
func (c *checker) noteEnding(w *workflowRecord, before *workflow.Status) {
	status := w.status
	if before.Phase.Finished() || !status.Phase.Finished() {
		return
	}
	ending := describeEnding(status)
	for _, defect := range []string{"cannot go on", "ended without this node", "invalid spec", "edited?"} {
		if strings.Contains(ending, defect) {
			c.fail(sameEnding, "workflow %s ends with %q:\n%s", w.object.Name, defect, ending)
		}
	}
	if w.plan.deterministic && !w.disturbed {
		c.endings[w.object.Name+"/"+string(w.object.UID)] = ending
	}
}

// describeEnding has all of a status but its times and its edges.
func describeEnding(status *workflow.Status) string {
	var lines []string
	for _, node := range status.Nodes {
		lines = append(lines, fmt.Sprintf("%s: %s %s %q, in %s, out %s",
			node.Name, node.Type, node.Phase, node.Message, asJSON(node.Inputs), asJSON(node.Outputs)))
	}
	slices.Sort(lines)
	return fmt.Sprintf("%s %q %s\n%s", status.Phase, status.Message, status.Progress, strings.Join(lines, "\n"))
}

// compareEndings compares a schedule's endings with those of the same workflows with no faults.
func compareEndings(faulty *result, faultFree map[string]string) *violation {
	expected := map[string]string{}
	for key, ending := range faultFree {
		name, _, _ := strings.Cut(key, "/")
		expected[name] = ending
	}
	for _, key := range slices.Sorted(maps.Keys(faulty.endings)) {
		faulty.counts[endingsCompared]++
		if name, _, _ := strings.Cut(key, "/"); faulty.endings[key] != expected[name] {
			return violated(sameEnding, "workflow %s ends as\n%s\nbut without faults as\n%s",
				name, faulty.endings[key], expected[name])
		}
	}
	return nil
}
