package cli

import (
	"fmt"
	"strings"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/clientedit"
	"github.com/tiphys-io/tiphys/internal/steps"
	"github.com/tiphys-io/tiphys/workflow"
)

// flags returns what a suggested command needs to reach a workflow.
func (r *remote) flags(wf *workflow.Workflow) string {
	var flags string
	if r.kubeconfig != "" {
		flags += "--kubeconfig " + display.ShellQuote(r.kubeconfig) + " "
	}
	if r.context != "" {
		flags += "--context " + display.ShellQuote(r.context) + " "
	}
	return flags + "-n " + display.ShellQuote(wf.Namespace)
}

// suggest returns a command on a workflow, ready to be pasted. It is clean.
func (r *remote) suggest(verb string, wf *workflow.Workflow, args ...string) string {
	words := []string{display.Program(), verb, r.flags(wf), wf.Name}
	for _, arg := range args {
		words = append(words, display.ShellQuote(arg))
	}
	return display.Clean(strings.Join(words, " "))
}

// approvals returns a command for each of the first few steps that wait for a person.
func (r *remote) approvals(wf *workflow.Workflow) (lines []string) {
	for _, node := range clientedit.Waiting(wf) {
		if len(lines) < stepsShown && !endsByItself(wf, node) && wf.DeletionTimestamp == nil {
			lines = append(lines, "To approve: "+r.suggestApproval(wf, node))
		}
	}
	return lines
}

func (r *remote) suggestApproval(wf *workflow.Workflow, node *workflow.Node) string {
	var args []string
	if node.Name != wf.Name {
		args = append(args, steps.ShortName(wf, node))
	}
	for _, output := range clientedit.UnsuppliedOutputs(node) {
		if output.ValueFrom.Default == nil {
			args = append(args, "-p", output.Name+"=VALUE")
		}
	}
	return r.suggest("approve", wf, args...)
}

// handles returns what selects each of the first few nodes. Finding that takes a walk over all.
func handles(wf *workflow.Workflow, nodes []*workflow.Node) (names []string) {
	for _, node := range nodes[:min(len(nodes), stepsShown)] {
		names = append(names, steps.ShortName(wf, node))
	}
	return names
}

func stepList(wf *workflow.Workflow, nodes []*workflow.Node) string {
	list := strings.Join(handles(wf, nodes), ", ")
	if len(nodes) > stepsShown {
		list += fmt.Sprintf(" and %d more", len(nodes)-stepsShown)
	}
	return list
}
