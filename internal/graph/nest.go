package graph

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/internal/steps"
	"github.com/tiphys-io/tiphys/workflow"
)

// nesting says which box each node is drawn in. A step group is no box, and the items of a loop
// in one, for which the status has no node, are given one.
type nesting struct {
	nodes workflow.Nodes
	// ordered has the nodes by name.
	ordered []*workflow.Node
	// inside has the outermost nodes under nil. A node is in one box only, so a walk from there ends.
	inside map[*workflow.Node][]*workflow.Node
	// stage is the step group of each step.
	stage map[*workflow.Node]*workflow.Node
}

func nest(workflowName string, nodes workflow.Nodes) *nesting {
	n := &nesting{nodes: nodes, inside: map[*workflow.Node][]*workflow.Node{}, stage: map[*workflow.Node]*workflow.Node{}}
	n.ordered = slices.SortedFunc(maps.Values(nodes), func(a, b *workflow.Node) int {
		return cmp.Or(steps.CompareNames(a.Name, b.Name), cmp.Compare(a.ID, b.ID))
	})
	boxes, loops := map[*workflow.Node]*workflow.Node{}, map[string]*workflow.Node{}
	for _, node := range n.ordered {
		if node.Type == workflow.NodeStepGroup {
			n.gather(workflowName, node, boxes, loops)
			continue
		}
		for _, id := range node.Children {
			switch child := nodes[id]; {
			case child == nil:
			case child.IsHook() && child.Name != node.Name && strings.HasPrefix(child.Name, node.Name+"."):
				boxes[child] = boxes[node] // beside what it watches, which comes first by name
			case (node.Type == workflow.NodeTaskGroup || node.Type == workflow.NodeRetry) && strings.HasPrefix(child.Name, node.Name+"("):
				boxes[child] = node
			}
		}
	}
	placed := map[*workflow.Node]bool{}
	for _, node := range n.ordered {
		if node.Type == workflow.NodeStepGroup {
			continue
		}
		box := cmp.Or(boxes[node], nodes[node.BoundaryID])
		if box != nil && loops[box.Name] == box && !placed[box] {
			placed[box] = true
			outer := nodes[box.BoundaryID]
			n.inside[outer] = append(n.inside[outer], box)
		}
		n.inside[box] = append(n.inside[box], node)
	}
	return n
}

// gather notes the steps of a group, and makes a node for each of its loops.
func (n *nesting) gather(workflowName string, group *workflow.Node, boxes map[*workflow.Node]*workflow.Node, loops map[string]*workflow.Node) {
	var made []*workflow.Node
	busy := false
	for _, id := range group.Children {
		child := n.nodes[id]
		if child == nil || !strings.HasPrefix(child.Name, group.Name+".") {
			continue
		}
		busy = busy || !child.Phase.Settled()
		step, _, isItem := strings.Cut(child.Name[len(group.Name)+1:], "(")
		if !isItem {
			n.stage[child] = group
			continue
		}
		name := group.Name + "." + step
		if loops[name] == nil {
			_, id := n.nodes.Find(workflowName, name)
			loops[name] = &workflow.Node{
				ID: id, Name: name, DisplayName: step, Type: workflow.NodeTaskGroup, BoundaryID: group.BoundaryID,
				TemplateName: child.TemplateName, TemplateRef: child.TemplateRef, Phase: workflow.Skipped, StartedAt: child.StartedAt,
			}
			made, n.stage[loops[name]] = append(made, loops[name]), group
		}
		boxes[child] = loops[name]
		absorb(loops[name], child)
	}
	for _, loop := range made {
		// A group that is not over, with nothing under way, has items to come.
		if !loop.Phase.Settled() || !group.Phase.Settled() && !busy {
			loop.Phase, loop.FinishedAt.Time = workflow.Running, group.FinishedAt.Time
		}
	}
}

// absorb makes a loop's phase and times cover one more item.
func absorb(loop, item *workflow.Node) {
	if item.StartedAt.Before(&loop.StartedAt) {
		loop.StartedAt = item.StartedAt
	}
	if item.FinishedAt.After(loop.FinishedAt.Time) {
		loop.FinishedAt = item.FinishedAt
	}
	switch {
	case !item.Phase.Settled() || !loop.Phase.Settled():
		loop.Phase = workflow.Running
	case item.Phase.Finished() && !loop.Phase.Unsuccessful():
		loop.Phase = item.Phase
	}
}
