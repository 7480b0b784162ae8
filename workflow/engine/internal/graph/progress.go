package graph

import (
	"strconv"
	"strings"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

// MaxProgress bounds the total of one step, and of a loop's items that have yet to begin. It keeps a workflow's sum within an int.
const MaxProgress = 1 << 44

// Progress is stored as "Done/Total".
type Progress struct{ Done, Total int }

func (p Progress) String() string { return strconv.Itoa(p.Done) + "/" + strconv.Itoa(p.Total) }

// Plus returns the sum of two.
func (p Progress) Plus(other Progress) Progress {
	return Progress{p.Done + other.Done, p.Total + other.Total}
}

// Times returns the sum of so many calls that have yet to begin.
func (p Progress) Times(calls int) Progress { return Progress{Total: min(p.Total*calls, MaxProgress)} }

// Full returns p with nothing left to do.
func (p Progress) Full() Progress { return Progress{p.Total, p.Total} }

// Ended returns p for work that has ended in a phase. It is full after a success, and never after a failure.
func (p Progress) Ended(phase workflow.Phase) Progress {
	if !phase.Unsuccessful() {
		return p.Full()
	}
	return Progress{p.Done, max(p.Total, p.Done+1)}
}

// ParseProgress reads any text that is not valid as "0/0".
func ParseProgress(text string) Progress {
	if text == "1/1" {
		return Progress{1, 1}
	}
	left, right, _ := strings.Cut(text, "/")
	done, doneErr := strconv.Atoi(left)
	total, totalErr := strconv.Atoi(right)
	if doneErr != nil || totalErr != nil || done < 0 || total < done {
		return Progress{}
	}
	return Progress{done, total}
}

// LeafProgress is ParseProgress for the figure of one step, and reads any text that is not valid as "0/1".
func LeafProgress(text string) Progress {
	if p := ParseProgress(text); p.Total > 0 && p.Total <= MaxProgress {
		return p
	}
	return Progress{0, 1}
}

// FinalProgress is that of a settled leaf: full unless it failed.
func FinalProgress(node *workflow.Node) string {
	if node.Phase.Unsuccessful() {
		return node.Progress
	}
	return LeafProgress(node.Progress).Full().String()
}

// SetProgress stores that of an unsettled node which holds others.
func (g *Graph) SetProgress(id string, p Progress) {
	if node := g.nodes[id]; !node.Phase.Settled() && ParseProgress(node.Progress) != p {
		g.Edit(id).Progress = p.String()
	}
}

// Share returns what a node and all inside it count for in the progress of the node around it. That leaves out its hooks.
func (g *Graph) Share(node *workflow.Node) Progress {
	p := ownShare(node)
	// A set's containers are the first children of its pod.
	if node.Type == workflow.NodePod && len(node.Children) > 0 && isContainerOf(node, g.nodes[node.Children[0]]) {
		for _, id := range g.Containers(node) {
			p = p.Plus(ownShare(g.nodes[id]))
		}
	}
	if IsReadyDaemon(node) {
		return p.Full()
	}
	return p
}

func ownShare(node *workflow.Node) (p Progress) {
	switch {
	case IsLeaf(node.Type) || reason.IsReused(node):
		p = LeafProgress(node.Progress)
	case node.Type != workflow.NodeSkipped:
		p = ParseProgress(node.Progress)
	}
	if node.Phase.Settled() {
		return p.Ended(node.Phase)
	}
	return p
}

// Recount is Share from the leaves inside a settled node, for one whose own figure cannot be trusted.
func (g *Graph) Recount(outer *workflow.Node) (sum Progress) {
	g.visitInside(outer, func(node *workflow.Node) {
		if IsLeaf(node.Type) && !Dormant(node) {
			sum = sum.Plus(ownShare(node))
		}
	})
	return sum.Ended(outer.Phase)
}
