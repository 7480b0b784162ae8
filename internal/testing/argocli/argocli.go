// Package argocli makes the edits of `argo resume` and `argo node set`. Only tests use it, to stand in for Argo's CLI.
package argocli

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/clientedit"
)

// Resume clears spec.suspend and ends each waiting Suspend node. Outputs that nobody supplied take their defaults.
func Resume(wf *workflow.Workflow, now time.Time) (*workflow.Workflow, error) {
	var ids []string
	for _, node := range clientedit.Waiting(wf) {
		ids = append(ids, node.ID)
	}
	wf, err := clientedit.Decide(wf, ids, clientedit.NodeEdit{Phase: workflow.Succeeded}, now)
	if err != nil {
		return nil, err
	}
	wf.Spec.Suspend = nil
	return wf, nil
}

// SetNode edits the waiting Suspend nodes that match a field selector, such as "displayName=approve".
// Unlike clientedit.Decide, it applies no default and checks no choice.
func SetNode(wf *workflow.Workflow, selector string, edit clientedit.NodeEdit, now time.Time) (*workflow.Workflow, error) {
	if edit.Phase != "" && !edit.Phase.Finished() {
		return nil, fmt.Errorf("phase %q: want Succeeded, Failed or Error", edit.Phase)
	}
	wf = wf.DeepCopy()
	nodes, err := clientedit.Select(wf.Status.Nodes, selector)
	if err != nil {
		return nil, err
	}
	waiting := clientedit.Waiting(wf)
	nodes = slices.DeleteFunc(nodes, func(n *workflow.Node) bool { return !slices.Contains(waiting, n) })
	if len(nodes) == 0 {
		return nil, fmt.Errorf("no waiting Suspend node matches %q", selector)
	}
	for _, node := range nodes {
		if err := clientedit.Supply(&wf.Status, node, edit.Outputs); err != nil {
			return nil, err
		}
		if edit.Phase != "" {
			node.Phase = edit.Phase
			node.FinishedAt = metav1.NewTime(now.UTC().Truncate(time.Second))
		}
		node.Message = cmp.Or(edit.Message, node.Message)
	}
	return wf, nil
}
