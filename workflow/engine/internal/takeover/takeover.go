// Package takeover carries on with the pods and nodes that Argo's controller made.
//
// Such a pod reports its outputs in a WorkflowTaskResult. That is read once the
// container that writes it has ended, when no more can come.
package takeover

import (
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/draft"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/graph"
	"github.com/tiphys-io/tiphys/workflow/internal/steppod"
	"github.com/tiphys-io/tiphys/workflow/nodename"
)

// Outputs returns what Argo's executor has reported for a node.
func Outputs(reader *facts.Reader, id string) (workflow.Outputs, error) {
	outputs, err := reader.TaskResult(id)
	return ptr.Deref(outputs, workflow.Outputs{}), err
}

// AddOutputs completes the outcome of a pod that has ended, if it is one of Argo's. Its only error is facts.ErrPending.
func AddOutputs(reader *facts.Reader, id string, outcome *steppod.Outcome) error {
	if !outcome.Foreign {
		return nil
	}
	outputs, err := Outputs(reader, id)
	outcome.Result = outputs.Result
	outcome.Reported = outputs.Result != nil || len(outputs.Parameters)+len(outputs.Artifacts) > 0
	for _, parameter := range outputs.Parameters {
		if parameter.Value != nil {
			lazymap.Set(&outcome.Parameters, parameter.Name, string(*parameter.Value))
		}
	}
	return err
}

// SyncOutputs gives their outputs to the nodes that Argo's controller ended before it had read them.
func SyncOutputs(wf *draft.Draft, reader *facts.Reader) {
	for _, id := range sets.List(wf.Nodes.Count.Unsynced) {
		outputs, err := reader.TaskResult(id)
		if err != nil {
			continue
		}
		node := wf.Nodes.Move(id, func(node *workflow.Node) { node.TaskResultSynced = new(true) })
		if outputs == nil {
			continue
		}
		outputs = new(*outputs)
		if node.Outputs != nil {
			outputs.ExitCode = node.Outputs.ExitCode
		}
		wf.SetOutputs(id, outputs)
	}
}

// AsRetry makes a Retry node of one that acts as such. Under spec.retryStrategy, Argo's
// controller gives a node the type of its body if it waited for a lock or is memoized.
func AsRetry(nodes *graph.Graph, node *workflow.Node, template *workflow.Template) *workflow.Node {
	if node.Type != template.Kind().Node || node.Synchronization == nil && nodes.Find(nodename.Attempt(node.Name, 0)) == nil {
		return node
	}
	return nodes.Update(node.ID, func(node *workflow.Node) {
		node.Type = workflow.NodeRetry
		if node.Synchronization == nil {
			node.Phase = workflow.Running
		}
	})
}
