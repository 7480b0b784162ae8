package clientedit

import (
	"cmp"
	"errors"
	"maps"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/nodename"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

// AnnotationReuseFrom has the UID of that workflow. It is set on a memoized resubmit
// whose nodes are too large to create it with, so that the controller copies them.
const AnnotationReuseFrom = "tiphys.io/reuse-from"

// ResubmitOptions describe the workflow that Resubmit makes.
type ResubmitOptions struct {
	// Name is the new workflow's. If it is empty, the API server generates one.
	Name string
	// Memoized reuses the pods that succeeded. It needs Name, since node IDs are made from it.
	Memoized bool
	// ByReference leaves it to the controller to copy the nodes that Memoized reuses.
	ByReference bool
	Parameters  map[string]string
	// Creator is who resubmits it, or "".
	Creator string
}

// Resubmit returns a new workflow with the same spec.
func Resubmit(wf *workflow.Workflow, options ResubmitOptions, now time.Time) (*workflow.Workflow, error) {
	switch {
	case options.Memoized && !wf.Status.Phase.Unsuccessful():
		return nil, errors.New("only a workflow that failed can be resubmitted with memoization")
	case options.Memoized && options.Name == "":
		return nil, errors.New("a memoized resubmit needs a name")
	}
	old := new(*wf)
	if !options.Memoized || options.ByReference {
		old.Status.Nodes = nil
	}
	old = old.DeepCopy()
	next := &workflow.Workflow{TypeMeta: old.TypeMeta, Spec: old.Spec, ObjectMeta: metav1.ObjectMeta{
		Name: options.Name, GenerateName: cmp.Or(old.GenerateName, old.Name+"-"), Namespace: old.Namespace,
		Labels: map[string]string{}, Annotations: old.Annotations, OwnerReferences: old.OwnerReferences,
	}}
	maps.Copy(next.Labels, old.Labels)
	maps.DeleteFunc(next.Labels, func(key, _ string) bool {
		return key == workflow.LabelPhase || key == workflow.LabelCompleted || key == workflow.LabelArchiving || key == LabelAction
	})
	setPerson(&next.Labels, LabelActor, "")
	SetCreator(&next.Labels, options.Creator)
	next.Labels[workflow.LabelResubmittedFrom] = old.Name
	resetSpec(&next.Spec, options.Parameters)
	for _, key := range []string{AnnotationReuseFrom, AnnotationDecisions, workflow.AnnotationRetriedFrom} {
		delete(next.Annotations, key)
	}
	switch {
	case options.Memoized && options.ByReference:
		metav1.SetMetaDataAnnotation(&next.ObjectMeta, AnnotationReuseFrom, string(old.UID))
	case options.Memoized:
		next.Status.Nodes = memoize(newGraph(old), next.Name, storedTime(now))
	}
	return next, nil
}

// ReusesAll reports whether a workflow was resubmitted from previous with ByReference.
func ReusesAll(previous, resubmitted *metav1.ObjectMeta) bool {
	uid, ok := resubmitted.Annotations[AnnotationReuseFrom]
	return ok && uid == string(previous.UID)
}

// RestoreReused copies the nodes of a resubmit with ByReference. It also repairs the second of two memoized resubmits by
// Argo's CLI, which drops the nodes that the first one reused, or makes them Pending. It returns nil if there are none to restore.
func RestoreReused(previous, resubmitted *workflow.Workflow, now time.Time) *workflow.Workflow {
	next := resubmitted.DeepCopy()
	if len(next.Status.Nodes) == 0 && ReusesAll(&previous.ObjectMeta, &next.ObjectMeta) {
		next.Status.Nodes = memoize(newGraph(previous), next.Name, storedTime(now))
		return next
	}
	restored := false
	nodes := next.Status.Nodes
	for id, node := range memoize(newGraph(previous), next.Name, storedTime(now)) {
		copied := nodes[id]
		dropped := copied == nil && nodes[node.BoundaryID] != nil
		reset := copied != nil && copied.Type == workflow.NodeSkipped && copied.Phase == workflow.Pending
		if reason.IsReused(node) && (dropped || reset) {
			nodes[id] = node
			restored = true
		}
	}
	if !restored {
		return nil
	}
	return next
}

// memoize copies nodes for a workflow of another name. As Argo's CLI does, it
// leaves the edges to the nodes that it drops.
func memoize(g *graph, name string, now metav1.Time) workflow.Nodes {
	rename := func(node *workflow.Node) string { return nodename.Rename(node.Name, g.name, name) }
	ids := map[string]string{}
	taken := workflow.Nodes{}
	for _, node := range sorted(g.nodes) {
		_, id := taken.Find(name, rename(node))
		ids[node.ID] = id
		taken[id] = &workflow.Node{Name: rename(node)}
	}
	translate := func(old []string) (translated []string) {
		for _, id := range old {
			translated = append(translated, cmp.Or(ids[id], id))
		}
		return translated
	}
	nodes := workflow.Nodes{}
	for id, old := range g.nodes {
		if g.inExitHandler(old) || old.Type == workflow.NodeSkipped && !reason.IsReused(old) && !g.leadsToSuccess(id) {
			continue
		}
		node := *old
		node.ID = ids[id]
		node.Name = rename(old)
		node.BoundaryID = ids[old.BoundaryID]
		node.Children, node.OutboundNodes = translate(old.Children), translate(old.OutboundNodes)
		node.Phase, node.Message = workflow.Pending, ""
		node.StartedAt, node.FinishedAt = now, now
		switch {
		case reason.IsReused(old):
			node.Phase, node.Message = old.Phase, old.Message
		case old.Type != workflow.NodePod:
		case old.Phase.Unsuccessful():
			node.StartedAt, node.FinishedAt = metav1.Time{}, metav1.Time{}
		default:
			node.Type = workflow.NodeSkipped
			node.Phase, node.Message = workflow.Skipped, reason.Reused.Message(id)
		}
		nodes[node.ID] = &node
	}
	return nodes
}
