// Package hint writes the commands that the CLI suggests to a person. They are escaped, and ready to be pasted.
package hint

import (
	"strings"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/cli/steps"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/clientedit"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// maxApprovals is how many approve commands are suggested at once.
const maxApprovals = 5

// Hints suggests commands for one cluster. An empty field is left out of them.
type Hints struct {
	Kubeconfig, Context string
	// ByUID is for an archived workflow, whose name may by now stand for another.
	ByUID bool
}

// Remedies returns a line for each thing that a person can do to end a workflow's wait.
func (h Hints) Remedies(wf *workflow.Workflow) []string { return display.Remedies(wf, h.Flags(wf)) }

// Flags returns what a suggested command needs to reach a workflow.
func (h Hints) Flags(wf *workflow.Workflow) string {
	var flags string
	if h.Kubeconfig != "" {
		flags += "--kubeconfig " + display.ShellQuote(h.Kubeconfig) + " "
	}
	if h.Context != "" {
		flags += "--context " + display.ShellQuote(h.Context) + " "
	}
	return flags + "-n " + display.ShellQuote(wf.Namespace)
}

// Command returns a command on a workflow.
func (h Hints) Command(verb string, wf *workflow.Workflow, args ...string) string {
	name := wf.Name
	if h.ByUID {
		name = string(wf.UID)
	}
	words := []string{display.Program(), verb, h.Flags(wf), name}
	for _, arg := range args {
		words = append(words, display.ShellQuote(arg))
	}
	return display.Clean(strings.Join(words, " "))
}

// Approvals returns a command for each of the first few steps that wait for a person.
func (h Hints) Approvals(wf *workflow.Workflow) (lines []string) {
	for _, node := range clientedit.Waiting(wf) {
		if len(lines) < maxApprovals && wait.Pause(wf, node) == "" && wf.DeletionTimestamp == nil {
			lines = append(lines, "To approve: "+h.Approval(wf, node))
		}
	}
	return lines
}

// Approval returns the command that approves one step.
func (h Hints) Approval(wf *workflow.Workflow, node *workflow.Node) string {
	var args []string
	if node.Name != wf.Name {
		args = append(args, steps.ShortName(wf, node))
	}
	for _, output := range clientedit.UnsuppliedOutputs(node) {
		if output.ValueFrom.Default == nil {
			args = append(args, "-p", output.Name+"=VALUE")
		}
	}
	return h.Command("approve", wf, args...)
}
