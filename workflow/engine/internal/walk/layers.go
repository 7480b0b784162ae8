package walk

import (
	"slices"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/metrics"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/transfer"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// A layer adds one feature to templates of every kind.
type layer interface {
	// begin sees a node before it is added, and may change or refuse it.
	begin(e *execution) error
	// run is given the unsettled node in each walk, and decides whether to pass it on.
	run(e *execution, next handler) wait.For
}

// layers come outermost first. A Retry node passes through them, and so does each of its attempts.
var layers = []layer{metricsLayer{}, lockLayer{}, cacheLayer{}, artifactGCLayer{}}

func layered(body handler) handler {
	for _, layer := range slices.Backward(layers) {
		next := body
		body = func(e *execution) wait.For { return layer.run(e, next) }
	}
	return body
}

// metricsLayer samples a template's metrics. A Retry node stands for its last attempt, and its handler samples the others.
type metricsLayer struct{}

func (metricsLayer) begin(*execution) error { return nil }

func (metricsLayer) run(e *execution, next handler) wait.For {
	waits := next(e)
	if e.Template.Metrics != nil && e.call.attempt == nil {
		nodes := e.w.Workflow.Nodes
		node := nodes.Get(e.Node.ID)
		metrics.SampleNode(e.w.State, e.Invocation, node, max(len(nodes.Attempts(node))-1, 0))
	}
	return waits
}

// artifactGCLayer adds artifact GC's finalizer in the same write as the first node whose pod may save something to delete.
type artifactGCLayer struct{}

func (artifactGCLayer) begin(e *execution) error {
	wf := e.w.Workflow
	if !e.Template.Kind().Node.HasPod() || e.Node.IsCacheHit() || wf.Deleting() || e.w.Settings.NoArtifactGC {
		return nil
	}
	collected := transfer.For(wf.Workflow, e.Invocation).AnyCollected()
	if collected {
		wf.SetFinalizer(workflow.ArtifactGCFinalizer, true)
	}
	if (collected || wf.Spec.ArtifactGC != nil) && wf.Status.ArtifactGCStatus == nil { // Argo's clients count on it
		wf.EditStatus().ArtifactGCStatus = &workflow.ArtifactGCStatus{}
	}
	return nil
}

func (artifactGCLayer) run(e *execution, next handler) wait.For { return next(e) }
