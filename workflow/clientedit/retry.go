package clientedit

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

// RetryOptions widen what Retry runs again.
type RetryOptions struct {
	// Parameters replace entries of spec.arguments. Everything inside or after a reopened group then runs again.
	Parameters map[string]string
	// RestartIDs are nodes to run again even though they succeeded.
	RestartIDs []string
	// Rejected also runs again the suspend steps that were rejected, which Argo's CLI leaves failed.
	Rejected bool
}

// Retry reopens a finished workflow at the pods that failed. It also returns
// the names of the pods to delete, which the new run will use again.
func Retry(wf *workflow.Workflow, options RetryOptions, now time.Time) (*workflow.Workflow, []string, error) {
	switch phase := wf.Status.Phase; {
	case phase == workflow.Succeeded && len(options.RestartIDs) == 0:
		return nil, nil, errors.New("the workflow succeeded; select the nodes to restart")
	case !phase.Finished():
		return nil, nil, errors.New("the workflow has not finished")
	}
	if err := CheckGraph(wf); err != nil {
		return nil, nil, err
	}
	wf = wf.DeepCopy()
	g := newGraph(wf)
	restartable := func(n *workflow.Node) bool {
		return n.Type.HasPod() || options.Rejected && n.Type == workflow.NodeSuspend
	}
	restarts := slices.DeleteFunc(sorted(g.nodes), func(n *workflow.Node) bool {
		return !restartable(n) || !g.isFinalFailure(n)
	})
	for _, id := range options.RestartIDs {
		if g.nodes[id] == nil {
			return nil, nil, fmt.Errorf("no node has the ID %q", id)
		}
		restarts = append(restarts, g.nodes[id])
	}
	discarded := g.rewind(restarts, len(options.Parameters) > 0, storedTime(now))
	pods := remove(wf, discarded)

	delete(wf.Labels, workflow.LabelCompleted)
	delete(wf.Labels, workflow.LabelArchiving)
	resetSpec(&wf.Spec, options.Parameters)
	status := &wf.Status
	if status.StoredSpec != nil { // Under a workflowTemplateRef, this is the spec that runs.
		resetSpec(status.StoredSpec, options.Parameters)
	}
	status.Phase, status.Message = "", ""
	status.StartedAt, status.FinishedAt = storedTime(now), metav1.Time{}
	for i := range status.Conditions {
		if status.Conditions[i].Type == workflow.ConditionCompleted {
			status.Conditions[i].Status = metav1.ConditionFalse
		}
	}
	return wf, pods, nil
}

// isFinalFailure reports whether a node failed, and nothing after it succeeded.
func (g *graph) isFinalFailure(node *workflow.Node) bool {
	if !node.Phase.Unsuccessful() {
		return false
	}
	if owner := g.owner(node); node.IsAttempt() && owner != nil {
		node = owner
	}
	// The containers of a set are children of their pod's node, but do not run after it.
	return !g.search(node.ID, childrenOf, func(n *workflow.Node) bool {
		return n.Phase == workflow.Succeeded && n.Type != workflow.NodeContainer
	})
}

// rewind reopens what encloses the given nodes and returns the IDs of the nodes to remove.
func (g *graph) rewind(restarts []*workflow.Node, wholeGroups bool, now metav1.Time) map[string]bool {
	discarded, reopened := map[string]bool{}, map[string]bool{}
	discard := func(id string) {
		if !discarded[id] {
			g.search(id, childrenOf, func(n *workflow.Node) bool {
				discarded[n.ID] = true
				return false
			})
		}
	}
	for _, node := range restarts {
		if pod := g.nodes[node.BoundaryID]; node.Type == workflow.NodeContainer && pod != nil {
			node = pod
		}
		discard(node.ID)
		for owner := g.owner(node); owner != nil && !reopened[owner.ID]; owner = g.owner(owner) {
			reopened[owner.ID] = true
		}
	}
	for id, node := range g.nodes {
		if g.inExitHandler(node) {
			discarded[id] = true
		}
		if !reopened[id] {
			continue
		}
		node.Phase, node.Message = workflow.Running, ""
		node.StartedAt, node.FinishedAt = now, metav1.Time{}
		if wholeGroups && (node.Type == workflow.NodeStepGroup || node.Type == workflow.NodeTaskGroup) {
			for _, child := range node.Children {
				discard(child)
			}
		}
	}
	return discarded
}

// remove deletes nodes and the edges to them, and returns the names of their pods.
func remove(wf *workflow.Workflow, discarded map[string]bool) []string {
	var pods []string
	isDiscarded := func(id string) bool { return discarded[id] }
	for id, node := range wf.Status.Nodes {
		node.Children = slices.DeleteFunc(node.Children, isDiscarded)
		node.OutboundNodes = slices.DeleteFunc(node.OutboundNodes, isDiscarded)
		if discarded[id] {
			delete(wf.Status.Nodes, id)
			if node.Type.HasPod() && !node.InAgent() {
				pods = append(pods, workflow.PodName(&wf.ObjectMeta, node))
			}
		}
	}
	slices.Sort(pods)
	return pods
}

// resetSpec undoes what ended the last run, and applies new parameters.
func resetSpec(spec *workflow.Spec, parameters map[string]string) {
	spec.Shutdown = ""
	if spec.ActiveDeadlineSeconds != nil && *spec.ActiveDeadlineSeconds == 0 {
		spec.ActiveDeadlineSeconds = nil
	}
	for _, name := range slices.Sorted(maps.Keys(parameters)) {
		setParameter(&spec.Arguments.Parameters, name, parameters[name])
	}
}

// maxRetriedFrom bounds how many earlier UIDs a workflow remembers.
const maxRetriedFrom = 16

// Revive turns the result of Retry for an archived workflow, in place, into a new workflow of the same name.
// It has no owner, which may have gone, and none of the objects that went with the old one.
func Revive(wf *workflow.Workflow) {
	uids := append([]string{string(wf.UID)}, workflow.RetriedFrom(&wf.ObjectMeta)...)
	wf.ObjectMeta = metav1.ObjectMeta{
		Name: wf.Name, GenerateName: wf.GenerateName, Namespace: wf.Namespace, Labels: wf.Labels, Annotations: wf.Annotations,
	}
	metav1.SetMetaDataAnnotation(&wf.ObjectMeta, workflow.AnnotationRetriedFrom, strings.Join(uids[:min(len(uids), maxRetriedFrom)], ","))
	delete(wf.Labels, workflow.LabelPhase)
	wf.Status.PersistentVolumeClaims, wf.Status.ArtifactGCStatus, wf.Status.Synchronization = nil, nil, nil
}
