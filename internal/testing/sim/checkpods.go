package sim

import (
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/testing/sim/kube"
	"github.com/tiphys-io/tiphys/workflow"
)

var loopItem = regexp.MustCompile(`\(\d+:`)

func (c *checker) podChanged(change kube.Change) {
	if change.Before == nil {
		c.podCreated(change.After)
		return
	}
	obj := change.Object()
	p := c.pods[obj.UID]
	p.object, p.gone = obj, change.After == nil
	if isCleanup(obj.Annotations[workflow.AnnotationNodeName]) && obj.PodStatus.Phase == corev1.PodSucceeded {
		p.owner.cleanedUp = true
	}
	if c.caller == nil {
		return
	}
	if _, marked := obj.Labels[workflow.LabelPodGC]; marked && c.caller.Verb == kube.Delete {
		c.counts[podsCollected]++
	}
	node := p.node()
	switch {
	case node == nil || node.Phase.Settled() || p.owner.over():
	case node.RestartingPodUID == string(obj.UID) && obj.PodStatus.StartTime == nil:
	case !hasFinalizer(change.After) || c.caller.Verb == kube.Delete && !strings.HasPrefix(node.Message, "stopping: "):
		c.fail(storedFirst, "%s releases or deletes a pod whose node %s is stored as %s", c.caller, node.Name, node.Phase)
	}
}

func (c *checker) podCreated(pod *kube.Object) {
	w := c.workflows[workflow.OwnerUID(pod.Pod())]
	p := &podRecord{owner: w, nodeID: pod.Annotations[workflow.AnnotationNodeID], object: pod}
	p.work = c.scenario.workOf(w, pod.Annotations[workflow.AnnotationNodeName])
	if node := w.status.Nodes[p.nodeID]; node != nil && w.plan.template(node.TemplateName).Daemon != nil && p.work.exitCode == 0 {
		p.work.serves = true
		c.counts[daemonsRun]++
	}
	c.pods[pod.UID] = p
	c.counts[podsCreated]++
	if !hasFinalizer(pod) {
		c.fail(storedFirst, "pod %s is created without the finalizer", pod.Name)
	}
	// A create is not conditional on the workflow, so one that is under way may land whatever happens to that.
	late := !c.caller.delayedUntil.IsZero()
	a, node := w.attempts[p.nodeID], w.status.Nodes[p.nodeID]
	if a != nil && a.pod != nil && a.pod.neverStarted() {
		a.pod = nil
		c.counts[podsReplaced]++
	}
	switch {
	case late && (a == nil || a.since > c.caller.sentAt):
	case a == nil:
		c.fail(runsOnce, "pod %s is created for a node that is not stored", pod.Name)
	case a.pod != nil:
		c.fail(runsOnce, "pod %s is created a second time for node %s", pod.Name, node.Name)
	case node.Phase.Settled():
		c.fail(runsOnce, "pod %s is created for node %s, which is stored as %s", pod.Name, node.Name, node.Phase)
	case node.Synchronization != nil && !late:
		c.fail(withinLimits, "pod %s is created while node %s is stored as waiting for a lock", pod.Name, node.Name)
	default:
		a.pod = p
		if node.IsAttempt() {
			c.counts[retriedAttempts]++
		}
		if loopItem.MatchString(node.Name) {
			c.counts[loopPods]++
		}
	}
}

// checkShutdown judges a request that a step shut down.
func (c *checker) checkShutdown(p *podRecord) {
	if node := p.node(); node != nil && !node.Phase.Settled() && node.Message == "" {
		c.fail(sameEnding, "pod %s is asked to shut down, and its stored node does not say so", p.object.Name)
	}
}

// sawDeletion notes the pods that a deleted workflow's last version names, which the controller has just been shown.
// To release those without any pod event is what the fallback to status.nodes is for.
func (c *checker) sawDeletion(final *kube.Object) {
	for _, obj := range c.api.All() {
		if p := c.pods[obj.UID]; p != nil && p.owner.object.UID == final.UID && p.node() != nil && !p.node().Phase.Settled() {
			c.unreleased = append(c.unreleased, p)
		}
	}
}

// firstUnreleased returns one of those pods that still has its finalizer, or nil.
func (c *checker) firstUnreleased() *podRecord {
	c.unreleased = slices.DeleteFunc(c.unreleased, func(p *podRecord) bool { return p.gone || !hasFinalizer(p.object) })
	if len(c.unreleased) > 0 {
		return c.unreleased[0]
	}
	return nil
}

// neverStarted reports whether the pod was deleted before its kubelet had started it.
func (p *podRecord) neverStarted() bool { return p.gone && p.object.PodStatus.StartTime == nil }

// checkStopped makes sure that a step is over only when its process is, or its kubelet is overdue.
func (c *checker) checkStopped(node *workflow.Node, p *podRecord) {
	if p == nil || p.gone || p.object.PodStatus.Phase != corev1.PodRunning {
		return
	}
	overdue := func(since time.Time) bool { return time.Since(since) >= 30*time.Second }
	pod := p.object
	stopAt, err := time.Parse(time.RFC3339, pod.Annotations[workflow.AnnotationStopAt])
	if err == nil && overdue(stopAt) || pod.DeletionTimestamp != nil && overdue(pod.DeletionTimestamp.Time) {
		return
	}
	c.fail(withinLimits, "node %s is stored as %s %q, and its pod is still running", node.Name, node.Phase, node.Message)
}
