package stored

import (
	"encoding/json"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

// AsSubmitted reports whether the spec and the status are still those that the workflow was created with, so that
// no controller has had a say in them. The API server alone sets the generation, and counts a deletion as a change.
func (o *Object) AsSubmitted() bool {
	return o.Generation == 1 || o.Generation == 2 && o.DeletionTimestamp != nil
}

// Unstarted returns the workflow without what only a controller may give it: its finalizers and its status.
// Those nodes stay that a memoized resubmit brings, which are skipped or have yet to begin.
func (o *Object) Unstarted() (*Object, error) {
	nodes, _ := o.Nodes() // if they cannot be read, there are none to keep
	maps.DeleteFunc(nodes, func(_ string, node *workflow.Node) bool {
		if node.Phase == workflow.Pending {
			node.StartedAt, node.FinishedAt = metav1.Time{}, metav1.Time{}
			return false
		}
		return node.Phase != workflow.Skipped || node.Type != workflow.NodeSkipped
	})
	next := *o
	next.Finalizers = slices.DeleteFunc(slices.Clone(o.Finalizers), func(finalizer string) bool {
		return finalizer == workflow.OnDeleteFinalizer || finalizer == workflow.ShutdownFinalizer || finalizer == workflow.ArtifactGCFinalizer
	})
	var err error
	next.Status, err = json.Marshal(workflow.Status{Nodes: nodes})
	return &next, err
}
