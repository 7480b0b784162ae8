package sim

import (
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/tiphys-io/tiphys/internal/testing/sim/kube"
	"github.com/tiphys-io/tiphys/workflow"
)

// checkNodes judges a write of the controller's.
func (c *checker) checkNodes(w *workflowRecord, before *workflow.Status) {
	after := w.status
	if before.Phase.Finished() && (after.Phase != before.Phase || after.Message != before.Message) {
		c.fail(nodesFinal, "workflow %s had finished as %s %q, and is now %s %q",
			w.object.Name, before.Phase, before.Message, after.Phase, after.Message)
	}
	// The write that starts a retried run completes the client's edit, which leaves some unsuccessful groups closed.
	completesRetry := w.retries > 0 && before.Phase != workflow.Running && !before.Phase.Finished()
	for _, id := range slices.Sorted(maps.Keys(before.Nodes)) {
		old, node := before.Nodes[id], after.Nodes[id]
		switch {
		case completesRetry && old.Type != workflow.NodePod && old.Phase != workflow.Succeeded:
		case completesRetry && restartsWithDaemon(old, before.Nodes):
		case node == nil && (!isCleanup(old.Name) || !old.Phase.Unsuccessful()): // only the last failed try at a cleanup is kept
			c.fail(nodesFinal, "node %s, which was %s, has been removed", old.Name, old.Phase)
		case node != nil && old.Phase.Settled() && !sameOutcome(*old, *node):
			c.fail(nodesFinal, "a finished node has changed from\n%s\nto\n%s", asJSON(old), asJSON(node))
		}
	}
	if after.Phase == workflow.Pending && before.Phase != workflow.Pending {
		c.counts[workflowWaits]++
	}
	for _, id := range slices.Sorted(maps.Keys(after.Nodes)) {
		old, node := before.Nodes[id], after.Nodes[id]
		if old == nil && node.Synchronization != nil {
			c.counts[lockWaits]++
		}
		if node.Type == workflow.NodePod && node.Phase.Settled() && (old == nil || !old.Phase.Settled()) {
			c.checkStopped(node, w.attempts[id].pod)
			c.checkOutcome(node, w.attempts[id].pod, w.plan.template(node.TemplateName).Daemon != nil)
		}
	}
}

// restartsWithDaemon reports whether a node is a daemon, one of its attempts, in its exit handler, or the group around it.
func restartsWithDaemon(node *workflow.Node, nodes workflow.Nodes) bool {
	for _, daemon := range nodes {
		isGroup := node.BoundaryID == daemon.BoundaryID && strings.HasPrefix(daemon.Name, node.Name)
		if daemon.Daemoned != nil && (isGroup || strings.HasPrefix(node.Name, daemon.Name)) {
			return true
		}
	}
	return false
}

// sameOutcome leaves out the edges: a finished node gains children when its successors begin.
func sameOutcome(a, b workflow.Node) bool {
	a.Children, a.OutboundNodes, b.Children, b.OutboundNodes = nil, nil, nil, nil
	return reflect.DeepEqual(&a, &b)
}

// checkOutcome makes sure that what is recorded of a node comes from its own pod, which is nil if there has been none.
// A daemon succeeds by being no longer needed.
func (c *checker) checkOutcome(node *workflow.Node, pod *podRecord, isDaemon bool) {
	var recorded, actual string
	if node.Outputs != nil && node.Outputs.ExitCode != nil {
		recorded = *node.Outputs.ExitCode
	}
	if pod != nil && pod.object.Ended() && len(pod.object.PodStatus.ContainerStatuses) > 0 {
		actual = strconv.Itoa(int(pod.object.PodStatus.ContainerStatuses[0].State.Terminated.ExitCode))
	}
	switch {
	case recorded != "" && recorded != actual || node.Phase == workflow.Succeeded && actual != "0" && !isDaemon:
		c.fail(runsOnce, "node %s is stored as %s with exit code %q, but that of this attempt's pod is %q",
			node.Name, node.Phase, recorded, actual)
	case node.Message == "pod deleted" && (pod == nil || !pod.gone && pod.object.DeletionTimestamp == nil):
		c.fail(sameEnding, "node %s is stored as having lost its pod, which nobody has deleted", node.Name)
	}
}

// checkDeletion judges the controller's part in a workflow's deletion.
func (c *checker) checkDeletion(w *workflowRecord, change kube.Change) {
	before := change.Before
	if c.caller.Verb == kube.Delete && before.DeletionTimestamp == nil {
		c.counts[workflowExpired]++
		if w.plan.spec.TTLStrategy == nil || !w.status.Phase.Finished() {
			c.fail(sameEnding, "the controller deletes workflow %s, which is %q", before.Name, w.status.Phase)
		}
	}
	needsCleanup := func(obj *kube.Object) bool {
		return obj != nil && slices.Contains(obj.Finalizers, workflow.OnDeleteFinalizer)
	}
	switch {
	case !needsCleanup(before) || needsCleanup(change.After):
	case w.cleanedUp:
		c.counts[cleanupsRun]++
	case !workflow.IsForceDeleted(&before.ObjectMeta) && w.status.FindCondition(workflow.ConditionCleanupAbandoned) == nil:
		c.fail(sameEnding, "workflow %s has lost its finalizers, and its cleanup has neither succeeded nor been given up",
			before.Name)
	}
}
