package engine_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/workflow"
)

// describe gives a line for the workflow and one for each node.
func describe(wf *workflow.Workflow) []string {
	status := &wf.Status
	head := fmt.Sprintf("workflow %s %s", status.Phase, status.Progress)
	if status.Outputs != nil {
		head += describeParameters("global", status.Outputs.Parameters) + describeArtifacts("global", status.Outputs.Artifacts)
	}
	lines := []string{head + describeMessage(wf, status.Message)}
	for _, node := range sortedNodes(wf) {
		line := fmt.Sprintf("  %s %s %s", node.Name, node.Type, node.Phase)
		if node.Inputs != nil {
			line += describeParameters("in", node.Inputs.Parameters) + describeArtifacts("in", node.Inputs.Artifacts)
		}
		if node.Outputs != nil && node.Type != workflow.NodePod { // a pod's are its input, echoed
			line += describeParameters("out", node.Outputs.Parameters)
		}
		if node.Outputs != nil {
			line += describeArtifacts("out", node.Outputs.Artifacts)
		}
		if node.Daemoned != nil && *node.Daemoned {
			line += " serving at " + node.PodIP
		}
		if node.Memoization != nil && node.Memoization.Hit {
			line += " from the cache"
		}
		lines = append(lines, line+describeMessage(wf, node.Message))
	}
	return lines
}

// describeEdges gives each node's children, exits and totals.
func describeEdges(wf *workflow.Workflow) []string {
	names := func(ids []string) (names []string) {
		for _, id := range ids {
			names = append(names, wf.Status.Nodes[id].DisplayName)
		}
		return names
	}
	var lines []string
	for _, node := range sortedNodes(wf) {
		line := strings.TrimRight(fmt.Sprintf("  %s %s %s", node.ID, node.DisplayName, node.Progress), " ")
		if node.Children != nil {
			line += " -> " + strings.Join(names(node.Children), " ")
		}
		if node.OutboundNodes != nil {
			line += "; exits " + strings.Join(names(node.OutboundNodes), " ")
		}
		lines = append(lines, line)
	}
	return lines
}

func sortedNodes(wf *workflow.Workflow) []*workflow.Node {
	nodes := slices.DeleteFunc(slices.Collect(maps.Values(wf.Status.Nodes)), func(n *workflow.Node) bool { return n == nil })
	slices.SortFunc(nodes, func(a, b *workflow.Node) int { return strings.Compare(a.Name, b.Name) })
	return nodes
}

func describeParameters(title string, parameters []workflow.Parameter) string {
	var text strings.Builder
	for _, parameter := range parameters {
		value := workflow.Text("<unset>")
		if parameter.Value != nil {
			value = *parameter.Value
		}
		fmt.Fprintf(&text, " %s.%s=%s", title, parameter.Name, value)
	}
	return text.String()
}

// describeMessage shows a quoted node ID as the node's name.
func describeMessage(wf *workflow.Workflow, message string) string {
	if message == "" {
		return ""
	}
	if parts := strings.Split(message, "'"); len(parts) == 3 && wf.Status.Nodes[parts[1]] != nil {
		message = parts[0] + "'<" + wf.Status.Nodes[parts[1]].Name + ">'" + parts[2]
	}
	return ": " + strings.ReplaceAll(message, "\n", `\n`)
}
