package engine

import (
	"fmt"
	"strings"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// dag is one walk over a running DAG node.
type dag struct {
	*frame
	visited map[string]standing
	all     standing
}

// runDAG runs each task that a target needs, once the tasks it depends on are done.
// It ends only when no node that it created is unsettled, whatever has failed.
func (p *pass) runDAG(s *templateScope) {
	f := p.newFrame(s)
	if f == nil {
		return
	}
	d := &dag{frame: f, visited: map[string]standing{}}
	targets, err := d.targets()
	if err != nil {
		if !p.mustWait(err) || p.halted(s.call.onExit) {
			p.fail(d.nodeID, err)
		}
		return
	}
	for _, name := range targets {
		d.visit(name)
	}
	if !d.all.over(d.frame) {
		return
	}
	exits := func() []string { return d.exits(targets) }
	switch phase := d.worst(targets, map[string]bool{}); {
	case phase.Unsuccessful():
		d.fail(phase, "", exits)
	case d.all.unborn || p.failingFast(d.frame):
		d.fail(workflow.Failed, d.closedMessage(), exits)
	default:
		d.succeed(exits)
	}
}

func (d *dag) targets() ([]string, error) {
	if err := d.layout.parseRules(); err != nil {
		return nil, err
	}
	text, err := tmpl.Expand(d.template.DAG.Target, d.templateScope)
	if err != nil {
		return nil, fmt.Errorf("dag.target: %w", err)
	}
	targets := strings.Fields(text)
	for _, name := range targets {
		if d.layout.rules[name] == nil {
			return nil, fmt.Errorf("dag.target: task %q is not defined", name)
		}
	}
	if len(targets) == 0 {
		return d.layout.leaves(), nil
	}
	return targets, nil
}

func (d *dag) taskNode(name string) *workflow.Node {
	return d.pass.find(d.nodeName(d.layout.members[name]))
}

func (d *dag) exits(tasks []string) []string {
	ids := make([]string, 0, len(tasks))
	for _, name := range tasks {
		if node := d.taskNode(name); node != nil {
			ids = append(ids, node.ID)
		}
	}
	return d.pass.exits(ids...)
}

// visit moves a task, after those that it depends on.
func (d *dag) visit(name string) standing {
	if result, ok := d.visited[name]; ok {
		return result
	}
	d.visited[name] = standing{unborn: true} // a cycle, which only an edit can bring in, ends here
	r := d.layout.rules[name]
	var before standing
	for _, task := range r.after {
		before.merge(d.visit(task))
	}
	result := d.runTask(d.layout.members[name].step, r, before.done())
	d.all.merge(result)
	// A task that ended in an earlier run lets nothing pass while one before it, such as a daemon, starts again.
	result.merge(before)
	d.visited[name] = result
	return result
}

func (d *dag) runTask(step *workflow.Step, r *rule, ready bool) standing {
	p := d.pass
	node := d.taskNode(step.Name)
	if node == nil && !ready {
		return standing{unborn: true}
	}
	c := d.newCall(step, func() []string {
		if len(r.after) == 0 {
			return []string{d.nodeID}
		}
		return d.exits(r.after)
	})
	if node == nil && !d.satisfied(r) {
		if p.suspended() || p.failingFast(d.frame) {
			return standing{unborn: true}
		}
		p.skip(c, workflow.Omitted, "omitted: depends condition not met")
	}
	if !step.Loops() {
		return p.invoke(c, step.Hooks)
	}
	node = p.runTaskGroup(c)
	result := standingOf(node)
	if node != nil && !p.runGroupHooks(c, node) {
		result.busy = true
	}
	return result
}

// worst returns the first bad phase among the tasks that is not excused. A task
// that never ran stands for those it depends on, so it hides no failure, and its
// own continueOn covers none of theirs.
func (d *dag) worst(tasks []string, seen map[string]bool) workflow.Phase {
	for _, name := range tasks {
		if seen[name] {
			continue
		}
		seen[name] = true
		node := d.taskNode(name)
		if node == nil || !outcome(node).Finished() {
			if phase := d.worst(d.layout.rules[name].after, seen); phase.Unsuccessful() {
				return phase
			}
		} else if node.Phase.Unsuccessful() && !d.excuses(d.layout.members[name].step, node.Phase) {
			return node.Phase
		}
	}
	return workflow.Succeeded
}
