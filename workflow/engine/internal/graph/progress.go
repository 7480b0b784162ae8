package graph

import (
	"maps"
	"strconv"
	"strings"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/nodename"
)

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

// add counts a node in if sign is 1, and out if it is -1. It returns what the node's progress counts for.
func (t *Totals) add(node *workflow.Node, sign int) (share Progress) {
	if !IsLeaf(node.Type) || Dormant(node) {
		return Progress{}
	}
	for name, amount := range node.ResourcesDuration {
		lazymap.Set(&t.Resources, name, t.Resources[name]+int64(sign)*amount)
	}
	share = ParseProgress(node.Progress)
	t.Progress.add(share, sign)
	return share
}

func (p *Progress) add(share Progress, sign int) {
	p.Done += sign * share.Done
	p.Total += sign * share.Total
}

// tally sums up the leaves of the whole graph, and those under each unsettled node that holds others.
type tally struct {
	all         Totals
	runningPods int
	// open has those nodes by name. If base is set it has only the ones that differ from base's, and no ID for one that has settled.
	open map[string]openNode
	base *tally
}

type openNode struct {
	id string
	Progress
}

func isOpen(node *workflow.Node) bool { return !IsLeaf(node.Type) && !node.Phase.Settled() }

func (t *tally) find(name string) (open openNode, ok bool) {
	if open, ok = t.open[name]; !ok && t.base != nil {
		open = t.base.open[name]
	}
	return open, open.id != ""
}

func (t *tally) add(workflowName string, node *workflow.Node, sign int) {
	if node.Phase == workflow.Running && node.Type.HasPod() {
		t.runningPods += sign
	}
	share := t.all.add(node, sign)
	if share.Total == 0 {
		return
	}
	for name := range nodename.Enclosing(node.Name) {
		if open, ok := t.find(name); ok && (name != workflowName || !nodename.InCleanup(workflowName, node.Name)) {
			open.add(share, sign)
			t.open[name] = open
		}
	}
}

// then returns the tally that follows t once a step's is stored. Either may be nil, which stands for one that is not known.
func (t *tally) then(next *tally) *tally {
	if next == nil || next.base == nil {
		return next
	}
	t.all, t.runningPods = next.all, next.runningPods
	for name, open := range next.open {
		if open.id == "" {
			delete(t.open, name)
		} else {
			t.open[name] = open
		}
	}
	return t
}

func (g *Graph) tallyAll() *tally {
	t := &tally{open: map[string]openNode{}}
	for id, node := range g.nodes {
		if isOpen(node) {
			t.open[node.Name] = openNode{id: id}
		}
	}
	for _, node := range g.nodes {
		t.add(g.workflowName, node, +1)
	}
	return t
}

// tallyChanges returns nil if the changes alone do not give the sums, as when a node was removed or reopened.
func (g *Graph) tallyChanges() *tally {
	base := g.tally
	if base == nil {
		return nil
	}
	t := &tally{all: base.all, runningPods: base.runningPods, open: map[string]openNode{}, base: base}
	t.all.Resources = maps.Clone(t.all.Resources)
	for before, after := range g.Changes() {
		switch {
		case after == nil || before != nil && isOpen(after) && !isOpen(before):
			return nil
		case isOpen(after):
			t.open[after.Name] = openNode{after.ID, base.open[after.Name].Progress}
		case before != nil && isOpen(before):
			t.open[after.Name] = openNode{}
		}
	}
	for before, after := range g.Changes() {
		if before != nil {
			t.add(g.workflowName, before, -1)
		}
		t.add(g.workflowName, after, +1)
	}
	return t
}

// Summarize brings the progress of the running nodes that hold others up to date. It returns the workflow's totals.
// No node may change after it.
func (g *Graph) Summarize() (all Totals, podRunning bool) {
	t := g.tallyChanges()
	if t == nil {
		t = g.tallyAll()
	}
	g.newTally = t
	for _, open := range t.open {
		if node := g.nodes[open.id]; open.Total > 0 && node.Phase == workflow.Running && node.Progress != open.String() {
			g.Edit(open.id).Progress = open.String()
		}
	}
	return t.all, t.runningPods > 0
}
