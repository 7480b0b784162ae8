package diagram

import (
	"cmp"
	"maps"
	"slices"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/nodename"
)

// nesting says which box each node is drawn in. A step group is no box, and a loop in a step
// group has no node in the status, so one is made up to be the box of its items.
type nesting struct {
	nodes workflow.Nodes
	// ordered has the nodes by name.
	ordered []*workflow.Node
	// inside has the outermost nodes under nil. A node is in one box only, so a traversal from nil ends.
	inside map[*workflow.Node][]*workflow.Node
	// stage is the step group of each step.
	stage map[*workflow.Node]*workflow.Node
}

func nest(workflowName string, nodes workflow.Nodes) *nesting {
	n := &nesting{nodes: nodes, inside: map[*workflow.Node][]*workflow.Node{}, stage: map[*workflow.Node]*workflow.Node{}}
	n.ordered = slices.SortedFunc(maps.Values(nodes), func(a, b *workflow.Node) int {
		return cmp.Or(nodename.Compare(a.Name, b.Name), cmp.Compare(a.ID, b.ID))
	})
	boxes := map[*workflow.Node]*workflow.Node{}
	loops := map[string]*workflow.Node{}
	for _, node := range n.ordered {
		if node.Type == workflow.NodeStepGroup {
			n.addGroup(workflowName, node, boxes, loops)
			continue
		}
		repeats := node.Type == workflow.NodeTaskGroup || node.Type == workflow.NodeRetry
		for _, id := range node.Children {
			switch child := nodes[id]; {
			case child == nil:
			case child.IsHook() && isMember(node, child):
				boxes[child] = boxes[node] // A hook is drawn beside its node, which sorts before it.
			case repeats && nodename.Repeats(node.Name, child.Name):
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

// addGroup notes the steps of a group, and makes a node for each of its loops.
func (n *nesting) addGroup(workflowName string, group *workflow.Node,
	boxes map[*workflow.Node]*workflow.Node, loops map[string]*workflow.Node,
) {
	var made []*workflow.Node
	busy, onlyItems := false, true
	for _, id := range group.Children {
		child := n.nodes[id]
		if child == nil || !isMember(group, child) {
			continue
		}
		busy = busy || !child.Phase.Settled()
		name, isItem := nodename.Repeated(group.Name, child.Name)
		if !isItem {
			n.stage[child], onlyItems = group, false
			continue
		}
		if loops[name] == nil {
			step, _ := nodename.MemberOf(group.Name, name)
			_, id := n.nodes.Find(workflowName, name)
			loops[name] = &workflow.Node{
				ID: id, Name: name, DisplayName: step, Type: workflow.NodeTaskGroup, BoundaryID: group.BoundaryID,
				TemplateName: child.TemplateName, TemplateRef: child.TemplateRef,
				Phase: workflow.Skipped, StartedAt: child.StartedAt,
			}
			made = append(made, loops[name])
			n.stage[loops[name]] = group
		}
		boxes[child] = loops[name]
		coverItem(loops[name], child)
	}
	if onlyItems && len(made) == 1 {
		made[0].Progress = group.Progress
	}
	for _, loop := range made {
		// An unfinished group in which nothing runs has items that are still to start.
		if !loop.Phase.Settled() || !group.Phase.Settled() && !busy {
			loop.Phase = workflow.Running
			loop.FinishedAt.Time = group.FinishedAt.Time
		}
	}
}

// coverItem makes a loop's phase and times cover one more item.
func coverItem(loop, item *workflow.Node) {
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

func isMember(parent, child *workflow.Node) bool {
	_, ok := nodename.MemberOf(parent.Name, child.Name)
	return ok
}
