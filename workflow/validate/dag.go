package validate

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/depends"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// use is a reference from one task to a variable of another.
type use struct {
	path, variable string
	user, producer int
	origin         origin
}

func (c *checker) checkDAG(s scope) *graph {
	path, dag := s.template.path+".dag", s.template.DAG
	g := &graph{root: "tasks", noun: "task", byName: make(map[string]*member, len(dag.Tasks))}
	if len(dag.Tasks) == 0 {
		c.add(path+".tasks", "must list at least one task")
	}
	usesDepends := false
	for i := range dag.Tasks {
		c.addMember(g, s.template, &member{Step: &dag.Tasks[i].Step, path: index(path+".tasks", i), position: i})
		usesDepends = usesDepends || dag.Tasks[i].Depends != ""
	}
	edges := make([][]int, len(dag.Tasks))
	for i, m := range g.members {
		edges[i] = c.checkDependencies(g, m.path, &dag.Tasks[i], usesDepends)
	}
	c.checkTarget(g, path+".target", dag.Target, &s)
	c.checkMembers(g, s)

	order, cycle := sortTasks(edges)
	markOptionalTasks(g, dag, edges, order)
	if cycle != nil {
		c.reportCycle(path+".tasks", cycle, func(i int) string { return dag.Tasks[i].Name })
	} else if !slices.ContainsFunc(dag.Tasks, hasDynamicEdges) {
		c.checkAncestry(g, edges, order)
	}
	return g
}

// checkDependencies returns the indices of the tasks that task depends on.
func (c *checker) checkDependencies(g *graph, path string, task *workflow.Task, usesDepends bool) []int {
	if usesDepends && len(task.Dependencies) > 0 {
		c.add(path+".dependencies", "cannot be used in a DAG that uses depends; write it as depends")
	}
	if usesDepends && task.ContinueOn != nil {
		c.add(path+".continueOn", "cannot be used in a DAG that uses depends; depend on %s.Failed or %[1]s.Errored instead",
			task.Name)
	}
	var edges []int
	for i, name := range task.Dependencies {
		if m := c.findTask(g, index(path+".dependencies", i), name); m != nil {
			edges = append(edges, m.position)
		}
	}
	if task.Depends == "" || tmpl.HasTag(task.Depends) {
		return edges
	}
	rule, err := depends.Parse(task.Depends)
	if err != nil {
		c.add(path+".depends", "%v", err)
		return edges
	}
	for _, name := range rule.Tasks() {
		if m := c.findTask(g, path+".depends", name); m != nil {
			edges = append(edges, m.position)
		}
	}
	return edges
}

func hasDynamicEdges(task workflow.Task) bool {
	return tmpl.HasTag(task.Depends) || slices.ContainsFunc(task.Dependencies, tmpl.HasTag)
}

func (c *checker) findTask(g *graph, path, name string) *member {
	m := g.byName[name]
	if m == nil && !g.dynamic && !tmpl.HasTag(name) {
		c.add(path, "there is no task %q%s", name, c.hint(name, maps.Keys(g.byName)))
	}
	return m
}

func (c *checker) checkTarget(g *graph, path, target string, s *scope) {
	if tmpl.HasTag(target) {
		s.checkText(path, target)
		return
	}
	for name := range strings.FieldsSeq(target) {
		c.findTask(g, path, name)
	}
}

// sortTasks lists each task after its dependencies, or else returns the first
// cycle in the order of the file, with its first task repeated at the end.
func sortTasks(edges [][]int) (order, cycle []int) {
	const open, done = 1, 2
	state := make([]uint8, len(edges))
	var trail []int
	var visit func(task int) bool
	visit = func(task int) bool {
		switch state[task] {
		case done:
			return true
		case open:
			cycle = slices.Concat(trail[slices.Index(trail, task):], []int{task})
			return false
		}
		state[task] = open
		trail = append(trail, task)
		for _, dependency := range edges[task] {
			if !visit(dependency) {
				return false
			}
		}
		state[task] = done
		trail = trail[:len(trail)-1]
		order = append(order, task)
		return true
	}
	for task := range edges {
		if !visit(task) {
			return nil, cycle
		}
	}
	return order, nil
}

func (c *checker) reportCycle(path string, cycle []int, nameOf func(int) string) {
	c.add(index(path, cycle[0]), "dependency cycle: %s", strings.Join(namesOf(cycle, nameOf), " -> "))
}

// checkAncestry reports each use of a task that the user does not wait for. One
// sweep of the graph answers for 64 producers, and memory stays linear.
func (c *checker) checkAncestry(g *graph, edges [][]int, order []int) {
	const width = 64
	slices.SortStableFunc(g.uses, func(a, b use) int { return cmp.Compare(a.producer/width, b.producer/width) })
	ancestors, swept := make([]uint64, len(edges)), -1
	for _, u := range g.uses {
		if block := u.producer / width; block != swept {
			swept = block
			for _, task := range order {
				var bits uint64
				for _, dependency := range edges[task] {
					bits |= ancestors[dependency]
					if dependency/width == block {
						bits |= 1 << (dependency % width)
					}
				}
				ancestors[task] = bits
			}
		}
		if ancestors[u.user]&(1<<(u.producer%width)) == 0 {
			user, producer := g.members[u.user].Name, g.members[u.producer].Name
			c.at(u.origin, func() {
				c.addGraded(atRunTime, u.path, "%s: task %q does not depend on %q", u.variable, user, producer)
			})
		}
	}
}
