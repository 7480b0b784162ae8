package graph

import (
	"strconv"
	"strings"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/nodename"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

// Finish settles a node and fixes its progress and resource use, which count only what is inside it.
func (g *Graph) Finish(id string, phase workflow.Phase, message string) *workflow.Node {
	if node := g.nodes[id]; node.Phase.Settled() {
		return node
	}
	node := g.SetPhase(id, phase, message)
	if IsLeaf(node.Type) {
		node.Progress = FinalProgress(node)
		if reason.PodDeleted.Is(message) {
			message = "container deleted"
		}
		for _, container := range g.Containers(node) {
			g.Finish(container, phase, message)
		}
		return node
	}
	var sum Totals
	g.Visit(node, func(next *workflow.Node) {
		if strings.HasPrefix(next.Name, node.Name) { // a node that a retry has reopened may have successors
			sum.add(next)
		}
	})
	node.ResourcesDuration = sum.Resources
	if sum.Total > 0 {
		node.Progress = sum.String()
	}
	return node
}

// EndInside ends the unsettled nodes inside a node.
func (g *Graph) EndInside(outer *workflow.Node, phase workflow.Phase, message string) {
	if !IsLeaf(outer.Type) && len(outer.Children) > 0 {
		g.EndAll(func(node *workflow.Node) bool { return nodename.Inside(node.Name, outer.Name) }, phase, message)
	}
}

// EndAll ends the unsettled nodes that match.
func (g *Graph) EndAll(match func(*workflow.Node) bool, phase workflow.Phase, message string) {
	ends := func(node *workflow.Node) bool { return !node.Phase.Settled() && !Dormant(node) && match(node) }
	for _, id := range g.Select(ends) {
		g.SetPhase(id, phase, message)
	}
}

// Progress is stored as "Done/Total".
type Progress struct{ Done, Total int }

func (p Progress) String() string { return strconv.Itoa(p.Done) + "/" + strconv.Itoa(p.Total) }

// ParseProgress reads any text that is not valid as "0/1".
func ParseProgress(text string) Progress {
	if text == "1/1" {
		return Progress{1, 1}
	}
	left, right, _ := strings.Cut(text, "/")
	done, doneErr := strconv.Atoi(left)
	total, totalErr := strconv.Atoi(right)
	if doneErr != nil || totalErr != nil || done < 0 || total < max(done, 1) {
		return Progress{0, 1}
	}
	return Progress{done, total}
}

// FinalProgress is that of a settled leaf: full unless it failed.
func FinalProgress(node *workflow.Node) string {
	if node.Phase.Unsuccessful() {
		return node.Progress
	}
	total := ParseProgress(node.Progress).Total
	return Progress{total, total}.String()
}

// Totals are the sums over leaves.
type Totals struct {
	Progress
	Resources workflow.ResourcesDuration
}

func (t *Totals) addProgress(node *workflow.Node) {
	if IsLeaf(node.Type) && !Dormant(node) {
		progress := ParseProgress(node.Progress)
		t.Done += progress.Done
		t.Total += progress.Total
	}
}

func (t *Totals) add(node *workflow.Node) {
	t.addProgress(node)
	if IsLeaf(node.Type) && !Dormant(node) {
		for name, amount := range node.ResourcesDuration {
			lazymap.Set(&t.Resources, name, t.Resources[name]+amount)
		}
	}
}

// Summarize brings the progress of the running nodes that hold others up to date. It returns the workflow's totals.
func (g *Graph) Summarize() (all Totals, podRunning bool) {
	var outer []string
	for id, node := range g.nodes {
		all.add(node)
		switch {
		case node.Phase != workflow.Running:
		case node.Type.HasPod():
			podRunning = true
		case !IsLeaf(node.Type):
			outer = append(outer, id)
		}
	}
	for _, id := range outer {
		var sum Totals
		g.Visit(g.nodes[id], sum.addProgress)
		if sum.Total > 0 && sum.String() != g.nodes[id].Progress {
			g.Edit(id).Progress = sum.String()
		}
	}
	return all, podRunning
}
