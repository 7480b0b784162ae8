package engine_test

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/clientedit"
	"github.com/tiphys-io/tiphys/workflow/engine"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/graph"
	"github.com/tiphys-io/tiphys/workflow/reason"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// checkedStep is Step, held to all that must be true of every step.
func (w *world) checkedStep() engine.Result {
	w.t.Helper()
	before := w.in.Workflow.DeepCopy()
	result := w.step()
	if !reflect.DeepEqual(before, w.in.Workflow) {
		w.t.Fatalf("Step changed its input")
	}
	w.checkIdempotent(result)
	w.checkActions(result)
	w.checkHolds(result)
	w.checkLocks(result.Workflow)
	w.checkWaiters(result)
	w.checkWait(result)
	if result.Change != engine.Unchanged {
		w.checkHistory(before, result.Workflow)
		w.checkGraph(result.Workflow)
		w.checkParallelism(result.Workflow)
		w.checkProgress(result)
	}
	return result
}

func (w *world) fatal(wf *workflow.Workflow, format string, args ...any) {
	w.t.Helper()
	w.t.Fatalf(format+"\n%s\nspec: %s", append(args, strings.Join(describe(wf), "\n"), w.encode(wf.Spec))...)
}

func (w *world) checkIdempotent(first engine.Result) {
	if first.Change == engine.Unchanged || first.Wait.Has(wait.Turn) {
		return
	}
	var decoded workflow.Workflow
	w.must(json.Unmarshal([]byte(w.encode(first.Workflow)), &decoded))
	for _, wf := range []*workflow.Workflow{first.Workflow, &decoded} {
		in := w.in
		in.Workflow = wf
		second := engine.Step(in)
		// A hook on a phase that has passed, as a pod's or a new workflow's may have, begins in this pass or never. If it waits for its cache, the result
		// is stored only when the cache cannot be read, and the pass that follows that error goes on without it.
		if len(second.Needs.Memos) < len(first.Needs.Memos) && (w.status().Phase != workflow.Running || w.podRanUnseen(wf)) {
			return
		}
		if second.Change != engine.Unchanged {
			w.fatal(wf, "a second step changes the workflow to\n%s\nfrom", strings.Join(describe(second.Workflow), "\n"))
		}
		if !second.Wait.Wake.Equal(first.Wait.Wake) || w.encode(second.After.Create) != w.encode(first.After.Create) {
			w.fatal(wf, "a second step asks for %d pods and %v, the first for %d and %v", len(second.After.Create), second.Wait.Wake, len(first.After.Create), first.Wait.Wake)
		}
	}
}

// podRanUnseen reports whether a step took a pod's node from Pending to its end.
func (w *world) podRanUnseen(after *workflow.Workflow) bool {
	for id, old := range w.status().Nodes {
		if node := after.Status.Nodes[id]; node != nil && old.Type == workflow.NodePod && old.Phase == workflow.Pending && node.Phase.Finished() {
			return true
		}
	}
	return false
}

// checkWait holds what the handlers return against what `tiphys why` reads from the nodes.
func (w *world) checkWait(result engine.Result) {
	wf := result.Workflow
	if wf.Status.Phase.Finished() {
		return
	}
	if result.Change != engine.Unchanged && !result.Wait.External() {
		w.fatal(wf, "an unfinished workflow waits for nothing")
	}
	if result.Wait.Has(wait.Lookup) || wf.IsSuspended() { // the walk may not have reached every node
		return
	}
	for _, node := range wf.Status.Nodes {
		cause := wait.OfNode(wf, node)
		// A ready daemon waits for nothing, and a node may need a place under parallelism before it asks for its lock or retries.
		waitsByItself := cause == wait.Pod && !ptr.Deref(node.Daemoned, false) && !node.StartedAt.IsZero() && node.FinishedAt.IsZero() ||
			node.Type == workflow.NodeSuspend && cause&(wait.Timer|wait.Person) != 0
		if waitsByItself && !result.Wait.Has(cause|wait.GlobalOutput) && !strings.Contains(node.Message, "registry") {
			w.fatal(wf, "%s waits for %06b, and its workflow for %06b", node.Name, cause, result.Wait.Causes)
		}
	}
}

func (w *world) checkActions(result engine.Result) {
	wf := result.Workflow
	for _, pod := range result.After.Create {
		node := wf.Status.Nodes[pod.Annotations[workflow.AnnotationNodeID]]
		if w.in.Facts.Created[pod.Name] || node == nil || node.Phase != workflow.Pending || node.Synchronization != nil {
			w.fatal(wf, "the pod of %s is requested, but exists, or has no Pending node, or lacks a lock", nodeName(pod))
		}
	}
	for _, pod := range result.After.Release {
		node := wf.Status.Nodes[pod.Annotations[workflow.AnnotationNodeID]]
		if workflow.SameRun(&wf.ObjectMeta, pod) && (node == nil || !node.Phase.Finished()) && !node.Replaces(pod) {
			w.fatal(wf, "the pod of %s is released before it is recorded", nodeName(pod))
		}
	}
	if wf.Status.Phase.Finished() && (wf.DeletionTimestamp == nil || result.After.RemoveFinalizers) && len(result.After.Release) != len(w.in.Pods) {
		w.fatal(wf, "a finished workflow holds on to pods")
	}
}

func inCleanup(nodeName string) bool { return strings.Contains(nodeName, ".onDelete:") }

func (w *world) checkHolds(result engine.Result) {
	wf := result.Workflow
	cleanupBegins := slices.ContainsFunc(result.After.Create, func(pod *corev1.Pod) bool { return inCleanup(nodeName(pod)) })
	for _, node := range wf.Status.Nodes {
		if !node.Phase.Settled() && (result.After.RemoveFinalizers || cleanupBegins && node.Type == workflow.NodePod && !inCleanup(node.Name)) {
			w.fatal(wf, "the deletion goes on before %s has ended", node.Name)
		}
	}
	for _, pod := range result.After.Release {
		if pod.Labels[workflow.LabelDetached] == workflow.DetachedForShutdown && pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil {
			w.fatal(wf, "%s is stopped, not shut down", nodeName(pod))
		}
	}
	for _, pod := range result.After.Create {
		if pod.Labels[workflow.LabelDetached] != "" && !workflow.HasFinalizer(&wf.ObjectMeta) {
			w.fatal(wf, "the pod of %s is detached from a workflow that has no finalizer", nodeName(pod))
		}
	}
}

// checkHistory allows a settled node only to gain children.
func (w *world) checkHistory(before, after *workflow.Workflow) {
	for id, old := range before.Status.Nodes {
		node := after.Status.Nodes[id]
		ranPod := old.Type == workflow.NodePod && !reason.NotRerun.Is(old.Message) // Kubeflow's retry may leave one that only holds a place
		mayReopen := before.Status.Phase == "" && (!ranPod && old.Phase != workflow.Succeeded || restartsWithDaemon(before, old))
		if !old.Phase.Settled() || w.reopened && (node == nil || mayReopen) || node == nil && inCleanup(old.Name) ||
			old.TaskResultSynced != nil && !*old.TaskResultSynced {
			continue
		}
		if node == nil {
			w.fatal(after, "%s is gone", old.Name)
			return
		}
		want := *old
		if want.Children = node.Children; w.reopened {
			want.OutboundNodes = node.OutboundNodes
		}
		if old.Type == workflow.NodeSuspend { // a client ends it and leaves its progress to us
			want.Progress = node.Progress
		}
		if !reflect.DeepEqual(&want, node) || !w.reopened && len(node.Children) < len(old.Children) {
			w.fatal(after, "a settled node changed from %s to %s", w.encode(old), w.encode(node))
		}
	}
}

// restartsWithDaemon reports whether a node is a daemon, a part of one, or the group around one.
func restartsWithDaemon(wf *workflow.Workflow, node *workflow.Node) bool {
	for _, daemon := range wf.Status.Nodes {
		isGroup := node.BoundaryID == daemon.BoundaryID && inside(daemon, node)
		if (daemon.Daemoned != nil || daemon.PodIP != "") && (node == daemon || isGroup || inside(node, daemon)) {
			return true
		}
	}
	return false
}

// inside reports whether a node is part of another's work. A node's own hooks are not.
func inside(node, outer *workflow.Node) bool {
	rest, ok := strings.CutPrefix(node.Name, outer.Name)
	return ok && rest != "" && strings.ContainsAny(rest[:1], ".[(") && !strings.HasPrefix(rest, ".onExit") && !strings.HasPrefix(rest, ".hooks.")
}

// begun is false for a node that a memoized resubmit copied and the new run has not reached.
func begun(node *workflow.Node) bool {
	return node.Phase != workflow.Pending || !node.StartedAt.IsZero() && node.FinishedAt.IsZero()
}

func (w *world) checkGraph(wf *workflow.Workflow) {
	if err := clientedit.CheckGraph(wf); err != nil && wf.DeletionTimestamp == nil && (!w.reopened || wf.Status.Phase.Finished()) {
		w.fatal(wf, "a client could not retry this: %v", err)
	}
	for _, node := range wf.Status.Nodes {
		if node.Phase.Settled() || !begun(node) && !wf.Status.Phase.Finished() {
			continue
		}
		if wf.Status.Phase.Finished() && !inCleanup(node.Name) {
			w.fatal(wf, "the workflow finished before %s", node.Name)
		}
		for _, outer := range wf.Status.Nodes {
			isGroup := outer.Type == workflow.NodeStepGroup || outer.Type == workflow.NodeTaskGroup
			if isGroup && ofDaemon(wf, node) { // it outlives its group, but not its Steps or DAG
				continue
			}
			if outer.Phase.Settled() && inside(node, outer) && inCleanup(node.Name) == inCleanup(outer.Name) {
				w.fatal(wf, "%s finished before %s", outer.Name, node.Name)
			}
		}
	}
}

// ofDaemon reports whether a node is a daemon, or one of a daemon's attempts or hooks.
func ofDaemon(wf *workflow.Workflow, node *workflow.Node) bool {
	for _, daemon := range wf.Status.Nodes {
		if daemon.Daemoned != nil && strings.HasPrefix(node.Name, daemon.Name) {
			return true
		}
	}
	return false
}

func (w *world) checkParallelism(wf *workflow.Workflow) {
	var pods int64
	children := map[string]int64{}
	for _, node := range wf.Status.Nodes {
		switch {
		case node.Phase.Settled() || !begun(node) || inCleanup(node.Name) || node.Synchronization != nil || node.Daemoned != nil:
		case node.Type == workflow.NodePod:
			pods++
			children[node.BoundaryID]++
		case (node.Type == workflow.NodeSteps || node.Type == workflow.NodeDAG) && !w.reopened: // a client reopens them all at once
			children[node.BoundaryID]++
		}
	}
	if limit := wf.Spec.Parallelism; limit != nil && pods > *limit {
		w.fatal(wf, "%d pods are active", pods)
	}
	for id, active := range children {
		if boundary := wf.Status.Nodes[id]; boundary != nil {
			if limit := templateOf(wf, boundary).Parallelism; limit != nil && active > *limit {
				w.fatal(wf, "%d children of %s are active", active, boundary.Name)
			}
		}
	}
}

// templateOf returns a node's template, or an empty one if that is inline.
func templateOf(wf *workflow.Workflow, node *workflow.Node) *workflow.Template {
	for i := range wf.Spec.Templates {
		if wf.Spec.Templates[i].Name == node.TemplateName {
			return &wf.Spec.Templates[i]
		}
	}
	return &workflow.Template{}
}

// checkProgress holds a bar to be full after a success and not after a failure, and to be no reason of its own for a write.
func (w *world) checkProgress(result engine.Result) {
	wf := result.Workflow
	check := func(name, text string, phase workflow.Phase) {
		p := graph.ParseProgress(text)
		if full := p.Done == p.Total; p.String() != text || phase == workflow.Succeeded && !full || phase.Unsuccessful() && full {
			w.fatal(wf, "%s is %s at %s", name, phase, text)
		}
	}
	if len(wf.Status.Nodes) > 0 && wf.Status.Progress != "" {
		check("the workflow", wf.Status.Progress, wf.Status.Phase)
	}
	onlyProgress := result.Change == engine.Cosmetic
	for _, id := range result.ChangedNodes {
		node, old := wf.Status.Nodes[id], w.status().Nodes[id]
		holdsOthers := node != nil && !graph.IsLeaf(node.Type) && node.Type != workflow.NodeSkipped
		if holdsOthers && node.Progress != "" {
			check(node.Name, node.Progress, node.Phase)
		}
		onlyProgress = onlyProgress && holdsOthers && old != nil && old.Progress != node.Progress && old.Message == node.Message
	}
	if onlyProgress && w.ownStatus == w.in.Workflow.ResourceVersion {
		w.fatal(wf, "a step changes only the progress of %q", result.ChangedNodes)
	}
}
