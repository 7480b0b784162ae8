package clientedit

import (
	"fmt"
	"slices"
	"time"

	"github.com/tiphys-io/tiphys/workflow"
)

// Resume and SetNode are the edits of argo resume and argo node set, against which the engine is tested.

// Resume lifts spec.suspend and ends each waiting Suspend node. Outputs that nobody supplied take their defaults.
func Resume(wf *workflow.Workflow, now time.Time) (*workflow.Workflow, error) {
	wf = wf.DeepCopy()
	wf.Spec.Suspend = nil
	for _, node := range sorted(wf.Status.Nodes) {
		if !waiting(node) {
			continue
		}
		if err := takeDefaults(node); err != nil {
			return nil, err
		}
		node.Phase, node.FinishedAt = workflow.Succeeded, stamp(now)
	}
	return wf, nil
}

// SetNode edits the waiting Suspend nodes that match a field selector, such as
// "displayName=approve". Resuming or stopping by selector is an edit of the phase.
func SetNode(wf *workflow.Workflow, selector string, edit NodeEdit, now time.Time) (*workflow.Workflow, error) {
	if edit.Phase != "" && !edit.Phase.Finished() {
		return nil, fmt.Errorf("phase %q: want Succeeded, Failed or Error", edit.Phase)
	}
	wf = wf.DeepCopy()
	nodes, err := Select(wf.Status.Nodes, selector)
	if err != nil {
		return nil, err
	}
	if nodes = slices.DeleteFunc(nodes, func(n *workflow.Node) bool { return !waiting(n) }); len(nodes) == 0 {
		return nil, fmt.Errorf("no waiting Suspend node matches %q", selector)
	}
	for _, node := range nodes {
		if err := supply(&wf.Status, node, edit.Outputs); err != nil {
			return nil, err
		}
		if edit.Phase != "" {
			node.Phase, node.FinishedAt = edit.Phase, stamp(now)
		}
		if edit.Message != "" {
			node.Message = edit.Message
		}
	}
	return wf, nil
}
