package engine

import (
	"maps"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

// isLeaf reports whether nodes of a type do work of their own, and so count towards progress.
func isLeaf(nodeType workflow.NodeType) bool {
	return nodeType.HasPod() || nodeType == workflow.NodeSuspend || nodeType == workflow.NodeContainer
}

// tally sums the progress and resource use of leaves.
type tally struct {
	done, total int
	resources   workflow.ResourcesDuration
}

func (t *tally) addProgress(node *workflow.Node) {
	if isLeaf(node.Type) && !dormant(node) {
		done, total := parseProgress(node.Progress)
		t.done, t.total = t.done+done, t.total+total
	}
}

func (t *tally) add(node *workflow.Node) {
	t.addProgress(node)
	if !isLeaf(node.Type) || dormant(node) {
		return
	}
	for name, amount := range node.ResourcesDuration {
		if t.resources == nil {
			t.resources = workflow.ResourcesDuration{}
		}
		t.resources[name] += amount
	}
}

func (t *tally) progress() string { return formatProgress(t.done, t.total) }

func formatProgress(done, total int) string { return strconv.Itoa(done) + "/" + strconv.Itoa(total) }

// parseProgress takes whatever is not a valid "N/M" for "0/1".
func parseProgress(text string) (done, total int) {
	if text == "1/1" {
		return 1, 1
	}
	left, right, _ := strings.Cut(text, "/")
	done, doneErr := strconv.Atoi(left)
	total, totalErr := strconv.Atoi(right)
	if doneErr != nil || totalErr != nil || done < 0 || total < max(done, 1) {
		return 0, 1
	}
	return done, total
}

func initialProgress(nodeType workflow.NodeType, template *workflow.Template) string {
	if !isLeaf(nodeType) {
		return ""
	}
	if text, ok := template.Metadata.Annotations[workflow.AnnotationProgress]; ok {
		return formatProgress(parseProgress(text))
	}
	return "0/1"
}

// finalProgress is that of a settled leaf: full unless it failed.
func finalProgress(node *workflow.Node) string {
	if node.Phase.Unsuccessful() {
		return node.Progress
	}
	_, total := parseProgress(node.Progress)
	return formatProgress(total, total)
}

// walk visits each node that can be reached from start, once.
func (g *graph) walk(start *workflow.Node, visit func(*workflow.Node)) {
	seen := map[*workflow.Node]bool{start: true}
	for stack := []*workflow.Node{start}; len(stack) > 0; {
		node := stack[len(stack)-1]
		stack = stack[:len(stack)-1]
		visit(node)
		isGroup := node.Type == workflow.NodeStepGroup || node.Type == workflow.NodeTaskGroup
		for _, id := range node.Children {
			switch child := g.nodes[id]; {
			case child == nil:
			case isGroup && len(child.Children) == 0 && isLeaf(child.Type):
				visit(child) // an item has no other parent, so a wide loop need not be remembered
			case !seen[child]:
				seen[child] = true
				stack = append(stack, child)
			}
		}
	}
}

// finish settles a node and fixes its totals. They count only what it contains.
func (g *graph) finish(id string, phase workflow.Phase, message string) *workflow.Node {
	if node := g.nodes[id]; node.Phase.Settled() {
		return node
	}
	node := g.setPhase(id, phase, clip(message))
	if isLeaf(node.Type) {
		node.Progress = finalProgress(node)
		g.endMembers(node)
		return node
	}
	var sum tally
	g.walk(node, func(next *workflow.Node) {
		if strings.HasPrefix(next.Name, node.Name) { // a node that a retry has reopened may have successors
			sum.add(next)
		}
	})
	node.ResourcesDuration = sum.resources
	if sum.total > 0 {
		node.Progress = sum.progress()
	}
	return node
}

// summarize brings the totals of the workflow, and of its unfinished groups, up to date.
func (p *pass) summarize() {
	var all tally
	var groups []*workflow.Node
	podRunning := metav1.ConditionFalse
	for _, node := range p.nodes {
		all.add(node)
		switch {
		case node.Phase != workflow.Running:
		case node.Type.HasPod():
			podRunning = metav1.ConditionTrue
		case !isLeaf(node.Type):
			groups = append(groups, node)
		}
	}
	for _, group := range groups {
		var sum tally
		p.walk(p.nodes[group.ID], sum.addProgress)
		if sum.total > 0 && sum.progress() != group.Progress {
			p.edit(group.ID).Progress = sum.progress()
		}
	}
	status := &p.wf.Status
	status.Progress = all.progress()
	if !maps.Equal(status.ResourcesDuration, all.resources) {
		status.ResourcesDuration = all.resources
	}
	p.setCondition(workflow.Condition{Type: workflow.ConditionPodRunning, Status: podRunning}, Cosmetic)
	if status.Phase.Finished() {
		p.setCondition(workflow.Condition{Type: workflow.ConditionCompleted, Status: metav1.ConditionTrue}, Advanced)
	}
}
