package stored

import (
	"maps"
	"slices"

	"github.com/tidwall/gjson"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/internal/kube/offload"
	"github.com/tiphys-io/tiphys/workflow"
)

// AsSubmitted reports whether the spec and the status are still those that the workflow was created with, so that
// no controller has had a say in them. The API server alone sets the generation, and counts a deletion as a change.
func (o *Object) AsSubmitted() bool {
	return o.Generation == 1 || o.Generation == 2 && o.DeletionTimestamp != nil
}

// Unstarted returns the workflow without what only a controller may give it: its finalizers and its status.
// Those nodes stay that a memoized resubmit brings, which are skipped or have yet to begin.
func (v *Version) Unstarted() (*Version, error) {
	wf := *v.Workflow
	wf.Status = workflow.Status{Nodes: v.Workflow.Status.Nodes.DeepCopy()}
	maps.DeleteFunc(wf.Status.Nodes, func(_ string, node *workflow.Node) bool {
		if node.Phase == workflow.Pending {
			node.StartedAt = metav1.Time{}
			node.FinishedAt = metav1.Time{}
			return false
		}
		return node.Phase != workflow.Skipped || node.Type != workflow.NodeSkipped
	})
	ours := []string{workflow.OnDeleteFinalizer, workflow.ShutdownFinalizer, workflow.ArtifactGCFinalizer, workflow.ArchiveFinalizer}
	wf.Finalizers = v.Object.WithoutFinalizers(ours...).Finalizers
	known := *v
	known.foreignStatus, known.foreignNodes = nil, nil
	return known.Next(&wf, false, nil)
}

// HasProgress reports whether the status has a phase, nodes or locks. That of a new workflow has none.
func (o *Object) HasProgress() bool {
	fields := gjson.GetManyBytes(o.Status, "phase", "nodes", "compressedNodes", offload.Field, "synchronization")
	return slices.ContainsFunc(fields, gjson.Result.Exists)
}

// Unadmitted returns the workflow as one that holds no lock and, unless it has finished, has yet to start.
// What its nodes have done stays. A step that was about to get its pod begins again, and so asks for its locks.
func (v *Version) Unadmitted() (*Version, error) {
	if v.StatusErr != nil {
		return v, nil //nolint:nilerr // the reconcile ends the workflow for it
	}
	wf := v.Workflow.DeepCopy()
	status := &wf.Status
	status.Synchronization = nil
	if !status.Phase.Finished() {
		status.Phase = ""
		status.Message = ""
	}
	for _, node := range status.Nodes {
		if node.Phase.Settled() {
			continue
		}
		node.Daemoned = nil // a daemon that is ready needs no lock
		if node.Type.HasPod() && node.Phase != workflow.Running {
			node.Phase = workflow.Pending
			node.StartedAt = metav1.Time{}
			node.FinishedAt = metav1.Time{}
		}
	}
	return v.Next(wf, false, nil)
}
