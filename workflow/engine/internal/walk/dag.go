package walk

import (
	"fmt"
	"slices"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/graph"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/templates"
	"github.com/tiphys-io/tiphys/workflow/internal/depends"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
	"github.com/tiphys-io/tiphys/workflow/reason"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// dag is one walk over a running DAG node.
type dag struct {
	*frame
	rules map[string]*templates.Rule
	order *templates.Order
	row   *row
	// done says of each task in the order whether its successors may be judged.
	done []bool
}

// runDAG runs each task that a target needs, once the tasks that it depends on are done.
// It ends only when no node that it added is unsettled, whatever has failed.
func runDAG(e *execution) wait.For {
	d, err := newDAG(e)
	if err != nil {
		return e.waitOrFail(err)
	}
	d.members = d.row.run(d.visit)
	e.w.Workflow.Nodes.SetProgress(d.Node.ID, d.members.progress)
	if !d.isOver(d.members) {
		return d.members.waits
	}
	targets := d.order.Targets
	switch phase, last := d.worst(targets, map[string]bool{}), d.ids(targets); {
	case phase.Unsuccessful():
		return d.fail(phase, "", last...)
	case d.members.notStarted || d.w.gate.failingFast(d.frame):
		return d.fail(workflow.Failed, d.closedMessage(), last...)
	default:
		return d.succeed(last...)
	}
}

func newDAG(e *execution) (*dag, error) {
	f, err := newFrame(e)
	if err != nil {
		return nil, err
	}
	d := &dag{frame: f}
	d.rules, err = f.Layout.Rules()
	if err != nil {
		return nil, err
	}
	before := e.w.activity()
	target, err := tmpl.Expand(d.Template.DAG.Target, d.Invocation)
	if err != nil {
		return nil, fmt.Errorf("dag.target: %w", err)
	}
	f.final = f.final && e.w.activity() == before
	d.order, err = f.Layout.Order(target)
	if err != nil {
		return nil, err
	}
	d.row = f.newRow(f.Node.Name, len(d.order.Tasks))
	d.done = d.row.memory.doneTasks(len(d.order.Tasks))
	return d, nil
}

// ids returns those of the tasks that have begun.
func (d *dag) ids(tasks []string) []string {
	ids := make([]string, 0, len(tasks))
	for _, task := range tasks {
		if node := d.Find(task); node != nil {
			ids = append(ids, node.ID)
		}
	}
	return ids
}

// visit moves a task on. Those that it depends on have been visited, or are quiet.
func (d *dag) visit(index int) summary {
	task := &d.order.Tasks[index]
	ready := !slices.ContainsFunc(task.Predecessors, func(before int) bool { return before < 0 || !d.done[before] })
	result := d.expect(d.Layout.Members[task.Name].Step, d.runTask(task.Name, ready))
	result.walked = true
	// A task that ended in an earlier run lets nothing start while one before it, such as a daemon, starts again.
	if done := ready && result.done(); done != d.done[index] {
		d.done[index] = done
		for _, next := range task.Successors {
			d.row.disturb(next)
		}
	}
	return result
}

func (d *dag) runTask(task string, ready bool) summary {
	w, rule, step := d.w, d.rules[task], d.Layout.Members[task].Step
	begun := d.Find(task) != nil
	if !begun && !ready {
		return summary{notStarted: true}
	}
	c := d.memberCall(step, func() []string {
		if len(rule.After) == 0 {
			return []string{d.Node.ID}
		}
		return w.Workflow.Nodes.Outbound(d.ids(rule.After)...)
	})
	if !begun && !d.satisfies(rule) {
		if suspension := w.gate.suspension(c); suspension.Any() || w.gate.failingFast(d.frame) {
			return summarize(nil, suspension)
		}
		w.skip(c, workflow.Omitted, reason.Omitted.Message("depends condition not met"))
	}
	if step.Loops() {
		return runTaskGroup(c)
	}
	return runMember(c, step.Hooks)
}

// worst returns the first bad phase among the tasks that is not excused. A task that never ran stands
// for those that it depends on, so it hides no failure, and its own continueOn covers none of theirs.
func (d *dag) worst(tasks []string, seen map[string]bool) workflow.Phase {
	for _, task := range tasks {
		if seen[task] {
			continue
		}
		seen[task] = true
		node := d.Find(task)
		if node == nil || !graph.Outcome(node).Finished() {
			if phase := d.worst(d.rules[task].After, seen); phase.Unsuccessful() {
				return phase
			}
		} else if node.Phase.Unsuccessful() && !d.excuses(d.Layout.Members[task].Step, node.Phase) {
			return node.Phase
		}
	}
	return workflow.Succeeded
}

// satisfies judges a rule whose tasks are all done.
func (d *dag) satisfies(rule *templates.Rule) bool {
	if rule.Depends != nil {
		return rule.Depends.Eval(d.hasResult)
	}
	for _, task := range rule.After {
		if !d.hasResult(task, depends.Bare) && !continuesOn(d.Layout.Members[task].Step, d.Find(task).Phase) {
			return false
		}
	}
	return true
}

var resultPhases = map[depends.Result]workflow.Phase{
	depends.Succeeded: workflow.Succeeded,
	depends.Failed:    workflow.Failed,
	depends.Errored:   workflow.Error,
	depends.Skipped:   workflow.Skipped,
	depends.Omitted:   workflow.Omitted,
}

func (d *dag) hasResult(task string, result depends.Result) bool {
	node := d.Find(task)
	var items []*workflow.Node
	if node.Type == workflow.NodeTaskGroup && (result == depends.AnySucceeded || result == depends.AllFailed) {
		items = d.w.Workflow.Nodes.Loop(node.ID, node.Name).Items()
	}
	switch phase := graph.Outcome(node); result {
	case depends.Bare:
		return phase == workflow.Succeeded || phase == workflow.Skipped || graph.IsReadyDaemon(node)
	case depends.Daemoned:
		return graph.IsReadyDaemon(node)
	case depends.AnySucceeded:
		return count(items, workflow.Succeeded) > 0
	case depends.AllFailed:
		return len(items) > 0 && count(items, workflow.Failed) == len(items)
	default:
		return phase == resultPhases[result]
	}
}

func count(items []*workflow.Node, phase workflow.Phase) (n int) {
	for _, item := range items {
		if item != nil && graph.Outcome(item) == phase {
			n++
		}
	}
	return n
}
