package engine

import (
	"maps"
	"slices"

	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/internal/lazymap"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/steppod"
)

// A pod that Argo's controller made reports its outputs in a WorkflowTaskResult. That is
// read once the container that writes it has ended, when no more can come.

// taskOutputs returns what Argo's executor has reported for a node, or asks for it.
func (p *pass) taskOutputs(id string) (workflow.Outputs, error) {
	fact, known := p.in.Facts.TaskResults[id]
	if !known {
		return workflow.Outputs{}, ask(p, &p.needs.TaskResults, id)
	}
	return ptr.Deref(fact.Outputs, workflow.Outputs{}), nil
}

// completeForeign adds the reported outputs to the outcome of such a pod, and reports whether they are known.
func (p *pass) completeForeign(id string, result *steppod.Outcome) bool {
	outputs, err := p.taskOutputs(id)
	result.Result, result.Reported = outputs.Result, outputs.Result != nil || len(outputs.Parameters)+len(outputs.Artifacts) > 0
	for _, parameter := range outputs.Parameters {
		if parameter.Value != nil {
			lazymap.Set(&result.Parameters, parameter.Name, string(*parameter.Value))
		}
	}
	return err == nil
}

func unsynced(node *workflow.Node) bool {
	return node.Phase.Settled() && !ptr.Deref(node.TaskResultSynced, true)
}

// awaitTaskResults gives their outputs to the nodes that Argo's controller
// ended before it had read them, and reports whether any are still to be read.
func (p *pass) awaitTaskResults() bool {
	for _, id := range slices.Sorted(maps.Keys(p.unsynced)) {
		outputs, err := p.taskOutputs(id)
		if err != nil {
			continue
		}
		node := p.alter(id, func(n *workflow.Node) { n.TaskResultSynced = new(true) })
		if node.Outputs != nil {
			outputs.ExitCode = node.Outputs.ExitCode
		}
		if p.in.Facts.TaskResults[id].Outputs != nil {
			p.setOutputs(id, &outputs)
		}
		p.changed(Advanced)
	}
	return len(p.needs.TaskResults) > 0
}

// retype makes a Retry node of one that acts as such. Under spec.retryStrategy, Argo's
// controller gives a node the type of its body if it waited for a lock or is memoized.
func (p *pass) retype(node *workflow.Node, template *workflow.Template) *workflow.Node {
	if node.Type != bodyType(template) || node.Synchronization == nil && p.find(node.Name+"(0)") == nil {
		return node
	}
	return p.alter(node.ID, func(n *workflow.Node) {
		if n.Type = workflow.NodeRetry; n.Synchronization == nil {
			n.Phase = workflow.Running
		}
	})
}
