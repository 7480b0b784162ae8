package display

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/tiphys-io/tiphys/workflow"
)

const (
	// A loop of more than foldAbove items shows its first few, and the first few of the
	// rest that failed or have yet to end.
	foldAbove    = 10
	shownFirst   = 3
	shownNotable = 5

	maxMessageWidth = 300
)

// Tree returns a workflow's nodes as lines of a tree, and then a line with its outcome.
// The nodes must be expanded.
func Tree(wf *workflow.Workflow, now time.Time, style Style) []string {
	lines := Nodes(wf, now, style)
	if len(lines) > 0 {
		lines = append(lines, "")
	}
	return append(lines, outcome(wf, now))
}

// Nodes is Tree without the outcome.
func Nodes(wf *workflow.Workflow, now time.Time, style Style) []string {
	t := tree{inside: Nest(wf.Status.Nodes), now: now, style: style}
	for _, root := range t.inside[nil] {
		t.add(root, "", "")
	}
	return t.lines()
}

func outcome(wf *workflow.Workflow, now time.Time) string {
	status := &wf.Status
	line := wf.Name + " " + string(cmp.Or(status.Phase, workflow.Pending))
	if elapsed := Elapsed(status.StartedAt, status.FinishedAt, now); elapsed != "" {
		line += " after " + elapsed
	}
	if status.Message != "" {
		line += ": " + status.Message
	}
	return Clean(line)
}

type tree struct {
	inside map[*workflow.Node][]*workflow.Node
	now    time.Time
	style  Style
	rows   []row
}

// A row with no mark is a summary, which takes no part in the columns.
type row struct{ branch, mark, name, elapsed, message string }

func (r *row) width() int { return utf8.RuneCountInString(r.branch + r.name) }

// add appends a node behind branch, and what is inside it behind indent.
func (t *tree) add(node *workflow.Node, branch, indent string) {
	r := row{
		branch:  branch,
		mark:    t.style.Mark(node.Phase),
		name:    clip(Clean(cmp.Or(node.DisplayName, node.Name)), maxNameWidth),
		message: clip(Clean(node.Message), maxMessageWidth),
	}
	if node.Type != workflow.NodeSkipped {
		r.elapsed = Elapsed(node.StartedAt, node.FinishedAt, t.now)
	}
	t.rows = append(t.rows, r)

	entries := fold(node, t.inside[node])
	for i, e := range entries {
		branch, below := indent+"├─ ", indent+"│  "
		if i == len(entries)-1 {
			branch, below = indent+"└─ ", indent+"   "
		}
		if e.node == nil {
			t.rows = append(t.rows, row{branch: branch, name: summarize(e.folded)})
		} else {
			t.add(t.unwrap(e.node), branch, below)
		}
	}
}

// unwrap replaces a group of one step by that step, unless the group failed by itself.
func (t *tree) unwrap(node *workflow.Node) *workflow.Node {
	members := t.inside[node]
	if node.Type == workflow.NodeStepGroup && len(members) == 1 && (!node.Phase.Unsuccessful() || members[0].Phase.Unsuccessful()) {
		return members[0]
	}
	return node
}

func (t *tree) lines() []string {
	var nameWidth, elapsedWidth int
	for _, r := range t.rows {
		if r.mark != "" {
			nameWidth, elapsedWidth = max(nameWidth, r.width()), max(elapsedWidth, len(r.elapsed))
		}
	}
	lines := make([]string, len(t.rows))
	for i, r := range t.rows {
		if r.mark == "" {
			lines[i] = t.style.Faint(r.branch + r.name)
			continue
		}
		gap := strings.Repeat(" ", nameWidth-r.width()+2+elapsedWidth-len(r.elapsed))
		line := t.style.Faint(r.branch) + r.mark + " " + r.name + gap + t.style.Faint(r.elapsed) + "  " + r.message
		lines[i] = strings.TrimRight(line, " ")
	}
	return lines
}

// An entry is a node, or the count by phase of the items of a loop that are left out.
type entry struct {
	node   *workflow.Node
	folded map[workflow.Phase]int
}

type loop struct {
	size, seen, notable int
	folded              map[workflow.Phase]int
}

// fold treats a retry's attempts as a loop too. Each summary takes its last item's place.
func fold(parent *workflow.Node, members []*workflow.Node) []entry {
	loops := map[string]*loop{}
	loopOf := func(node *workflow.Node) *loop {
		name, _, _ := strings.Cut(strings.TrimPrefix(node.Name, parent.Name), "(")
		if loops[name] == nil {
			loops[name] = &loop{folded: map[workflow.Phase]int{}}
		}
		return loops[name]
	}
	for _, node := range members {
		loopOf(node).size++
	}
	var entries []entry
	for _, node := range members {
		l := loopOf(node)
		l.seen++
		switch {
		case l.size <= foldAbove || l.seen <= shownFirst:
			entries = append(entries, entry{node: node})
		case l.notable < shownNotable && (node.Phase.Unsuccessful() || !node.Phase.Settled()):
			l.notable++
			entries = append(entries, entry{node: node})
		default:
			l.folded[cmp.Or(node.Phase, workflow.Pending)]++
		}
		if l.seen == l.size && len(l.folded) > 0 {
			entries = append(entries, entry{folded: l.folded})
		}
	}
	return entries
}

func summarize(folded map[workflow.Phase]int) string {
	var total int
	var counts []string
	for _, phase := range slices.Sorted(maps.Keys(folded)) {
		total += folded[phase]
		counts = append(counts, fmt.Sprintf("%d %s", folded[phase], phase))
	}
	return Clean(fmt.Sprintf("… %d more: %s", total, strings.Join(counts, ", ")))
}
