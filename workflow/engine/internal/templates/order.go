package templates

import (
	"fmt"
	"slices"
	"strings"
)

// Order has the tasks that a DAG's targets need, each after those that it depends on.
type Order struct {
	Targets []string
	Tasks   []OrderedTask
	// written is the text of dag.target that it was made for.
	written string
}

// OrderedTask is a task with its neighbours, as indexes into the order.
type OrderedTask struct {
	Name string
	// Predecessors has -1 for a task that closes a cycle, which only an edit can bring in.
	Predecessors, Successors []int
}

// Order returns that of the tasks in the expanded dag.target, or if it names none, of those that no other depends on.
func (l *Layout) Order(target string) (*Order, error) {
	if l.order != nil && l.order.written == target {
		return l.order, nil
	}
	rules, err := l.Rules()
	if err != nil {
		return nil, err
	}
	o := &Order{Targets: strings.Fields(target), written: target}
	if len(o.Targets) == 0 {
		for task, rule := range rules {
			if !rule.HasSuccessor {
				o.Targets = append(o.Targets, task)
			}
		}
		slices.Sort(o.Targets)
	}
	indexes := map[string]int{}
	for _, task := range o.Targets {
		if rules[task] == nil {
			return nil, fmt.Errorf("dag.target: task %q is not defined", task)
		}
		o.add(task, rules, indexes)
	}
	l.order = o
	return o, nil
}

// add appends a task after its predecessors, unless indexes has it, and returns its index.
func (o *Order) add(name string, rules map[string]*Rule, indexes map[string]int) int {
	if index, seen := indexes[name]; seen {
		return index
	}
	indexes[name] = -1
	task := OrderedTask{Name: name}
	for _, before := range rules[name].After {
		task.Predecessors = append(task.Predecessors, o.add(before, rules, indexes))
	}
	index := len(o.Tasks)
	for _, before := range task.Predecessors {
		if before >= 0 {
			o.Tasks[before].Successors = append(o.Tasks[before].Successors, index)
		}
	}
	o.Tasks = append(o.Tasks, task)
	indexes[name] = index
	return index
}
