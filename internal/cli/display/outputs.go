package display

import (
	"fmt"
	"strings"

	"github.com/tiphys-io/tiphys/internal/cli/steps"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/clientedit"
)

// maxOutputSteps is how many steps show their outputs, unless the view is unfolded.
const maxOutputSteps = 15

// Outputs returns a table of what the last steps have given out, and of the inputs of those that wait for a person.
// It also reports whether any of that is an artifact.
func Outputs(wf *workflow.Workflow, view View) (lines []string, hasArtifacts bool) {
	nodes := steps.Ordered(wf, func(n *workflow.Node) bool { return len(valuesOf(n, view)) > 0 })
	if len(nodes) == 0 {
		return nil, false
	}
	hidden := 0
	if !view.Unfolded {
		hidden = max(0, len(nodes)-maxOutputSteps)
	}
	rows := [][]string{{"STEP", "KIND", "NAME", "VALUE"}}
	for i, node := range nodes {
		hasArtifacts = hasArtifacts || steps.HasOwnOutputs(node) && len(node.Outputs.Artifacts) > 0
		if i < hidden {
			continue
		}
		step := StepName(wf.Name, node.Name)
		for _, v := range valuesOf(node, view) {
			text := strings.ReplaceAll(Clean(v.text), "\t", " ")
			if !view.Wide {
				step, text = Clip(step, maxCellWidth), Clip(text, maxCellWidth)
			}
			rows = append(rows, []string{step, v.kind, Clean(v.name), text})
			step = ""
		}
	}
	lines = align(rows)
	if hidden > 0 {
		lines = append(lines, fmt.Sprintf("... and those of %s before; --unfold shows all", Count(hidden, "step")))
	}
	return lines, hasArtifacts
}

type value struct{ kind, name, text string }

func valuesOf(node *workflow.Node, view View) (values []value) {
	addParameters := func(kind string, parameters []workflow.Parameter) {
		for _, p := range parameters {
			if p.Value != nil {
				values = append(values, value{kind, p.Name, string(*p.Value)})
			}
		}
	}
	if node.Type == workflow.NodeSuspend && node.Phase == workflow.Running && node.Inputs != nil {
		addParameters("input", node.Inputs.Parameters)
	}
	if !steps.HasOwnOutputs(node) {
		return values
	}
	if result := node.Outputs.Result; result != nil && *result != "" {
		values = append(values, value{"result", "", *result})
	}
	addParameters("parameter", node.Outputs.Parameters)
	for _, artifact := range node.Outputs.Artifacts {
		if _, isLog := artifact.LogOf(); isLog && !view.Wide {
			continue
		}
		place := artifact.Key() // a URL may have a password in it
		if artifact.Deleted {
			place = "(deleted)"
		}
		values = append(values, value{"artifact", artifact.Name, place})
	}
	return values
}

// people returns a row for who submitted a workflow, and one for each step that a person has decided.
func people(wf *workflow.Workflow) (rows [][2]string) {
	creator := wf.Labels[clientedit.LabelCreator]
	for _, variant := range []string{"-preferred-username", "-email"} {
		if name := wf.Labels[clientedit.LabelCreator+variant]; name != "" {
			creator = strings.Replace(name, ".at.", "@", 1)
		}
	}
	rows = append(rows, [2]string{"SUBMITTED BY", creator})
	for _, decision := range clientedit.Decisions(wf) {
		node, label := wf.Status.Nodes[decision.NodeID], "APPROVED BY"
		if node.Phase.Unsuccessful() {
			label = "REJECTED BY"
		}
		if node.Phase.Settled() {
			rows = append(rows, [2]string{label, decision.User + ", at " + StepName(wf.Name, node.Name)})
		}
	}
	return rows
}
