package display

import (
	"cmp"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/tiphys-io/tiphys/internal/cli/headline"
	"github.com/tiphys-io/tiphys/internal/cli/steps"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/nodename"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

const (
	// A loop of more than foldAbove items shows its first few and, of the rest, the first
	// few that failed and the first few that have yet to end.
	foldAbove       = 10
	shownFirst      = 3
	shownFailed     = 10
	shownUnfinished = 5

	maxMessageWidth = 300
)

// Tree returns a workflow's nodes as lines of a tree, and then a line with its outcome.
// The nodes must be expanded.
func Tree(wf *workflow.Workflow, now time.Time, style Style) []string {
	lines := Nodes(wf, now, style, View{})
	if len(lines) > 0 {
		lines = append(lines, "")
	}
	return append(lines, Outcome(wf, now))
}

// A View says how much of a tree to show.
type View struct {
	// Wide adds each node's template, pod and host.
	Wide bool
	// Unfolded shows every item of every loop.
	Unfolded bool
}

// Nodes is Tree without the outcome.
func Nodes(wf *workflow.Workflow, now time.Time, style Style, view View) []string {
	t := tree{View: view, wf: wf, inside: steps.Nest(wf), now: now, style: style}
	for _, root := range t.inside[nil] {
		t.add(root, "", "")
	}
	return t.lines()
}

// Outcome returns a line with a workflow's phase, its duration and its headline.
func Outcome(wf *workflow.Workflow, now time.Time) string {
	status := &wf.Status
	line := wf.Name + " " + string(cmp.Or(status.Phase, workflow.Pending))
	if elapsed := Elapsed(status.StartedAt, status.FinishedAt, now); elapsed != "" {
		line += " after " + elapsed
	}
	if text := headline.Of(wf).Text; text != "" {
		line += ": " + text
	}
	return Clean(line)
}

type tree struct {
	View
	wf     *workflow.Workflow
	inside map[*workflow.Node][]*workflow.Node
	now    time.Time
	style  Style
	rows   []row
}

// A row with no mark is a summary, which takes no part in the columns.
type row struct {
	branch, mark, name, elapsed, message string
	// details are the cells of a wide view.
	details []string
}

func (r *row) width() int { return utf8.RuneCountInString(r.branch + r.name) }

// add appends a node's row, prefixed with branch, and the rows inside it, prefixed with indent.
func (t *tree) add(node *workflow.Node, branch, indent string) {
	r := row{
		branch:  branch,
		mark:    t.style.Mark(node.Phase),
		name:    Clip(Clean(cmp.Or(node.DisplayName, node.Name)), maxNameWidth),
		message: Clip(Clean(node.Message), maxMessageWidth),
	}
	if node.Type != workflow.NodeSkipped {
		r.elapsed = Elapsed(node.StartedAt, node.FinishedAt, t.now)
	}
	if _, ok := reason.FailedChild(node.Message); ok { // The child's own row shows that.
		r.message = ""
	}
	if t.Wide {
		r.details = t.details(node)
	}
	t.rows = append(t.rows, r)

	entries := t.fold(node, t.inside[node])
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

func (t *tree) details(node *workflow.Node) []string {
	template, pod := node.TemplateName, ""
	if ref := node.TemplateRef; ref != nil {
		template = ref.Name + "/" + ref.Template
	}
	if node.Type.HasPod() {
		pod = workflow.RunsIn(&t.wf.ObjectMeta, node)
	}
	return []string{Clean(template), Clean(pod), Clean(node.HostNodeName)}
}

// unwrap replaces a group of one step by that step, unless only the group failed.
// It replaces a Retry node whose first attempt succeeded by that attempt.
func (t *tree) unwrap(node *workflow.Node) *workflow.Node {
	members := t.inside[node]
	isGroupOfOne := node.Type == workflow.NodeStepGroup && len(members) == 1
	if isGroupOfOne && (!node.Phase.Unsuccessful() || members[0].Phase.Unsuccessful()) {
		return t.unwrap(members[0])
	}
	if node.Type == workflow.NodeRetry && len(members) == 1 && node.Phase == workflow.Succeeded {
		return members[0]
	}
	return node
}

func (t *tree) lines() []string {
	var nameWidth, elapsedWidth int
	detailWidths := map[int]int{}
	for _, r := range t.rows {
		for i, detail := range r.details {
			detailWidths[i] = max(detailWidths[i], utf8.RuneCountInString(detail))
		}
		if r.mark != "" {
			nameWidth = max(nameWidth, r.width())
			elapsedWidth = max(elapsedWidth, len(r.elapsed))
		}
	}
	lines := make([]string, len(t.rows))
	for i, r := range t.rows {
		if r.mark == "" {
			lines[i] = t.style.Faint(r.branch + r.name)
			continue
		}
		gap := strings.Repeat(" ", nameWidth-r.width()+2+elapsedWidth-len(r.elapsed))
		line := t.style.Faint(r.branch) + r.mark + " " + r.name + gap + t.style.Faint(r.elapsed) + "  "
		for n, detail := range r.details {
			line += fmt.Sprintf("%-*s  ", detailWidths[n], detail)
		}
		lines[i] = strings.TrimRight(line+r.message, " ")
	}
	return lines
}

// An entry is a node, or the count by phase of the items of a loop that are left out.
type entry struct {
	node   *workflow.Node
	folded map[workflow.Phase]int
}

type loop struct {
	size, seen, failed, unfinished int
	folded                         map[workflow.Phase]int
}

// fold summarizes most items of each long loop, and most attempts of a long retry. Each summary takes its last item's place.
func (t *tree) fold(parent *workflow.Node, members []*workflow.Node) []entry {
	loops := map[string]*loop{}
	loopOf := func(node *workflow.Node) *loop {
		name, _ := nodename.Repeated(parent.Name, node.Name)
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
		case t.Unfolded || l.size <= foldAbove || l.seen <= shownFirst:
			entries = append(entries, entry{node: node})
		case l.failed < shownFailed && node.Phase.Unsuccessful():
			l.failed++
			entries = append(entries, entry{node: node})
		case l.unfinished < shownUnfinished && !node.Phase.Settled():
			l.unfinished++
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
	for _, count := range folded {
		total += count
	}
	return Clean(fmt.Sprintf("… %d more: %s", total, PhaseCounts(folded)))
}
