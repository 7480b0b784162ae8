package validate

import (
	"iter"

	"github.com/tiphys-io/tiphys/workflow"
)

// graph is the steps or the tasks of one template.
type graph struct {
	root    string // of their variables: "steps" or "tasks"
	noun    string
	members []*member
	byName  map[string]*member
	dynamic bool // some name holds a tag, so any name may exist

	// uses are references between tasks, which are judged together at the end.
	uses []use
}

// member is a step or a task.
type member struct {
	*workflow.Step
	path   string
	callee *template // nil if not known
	// position is a step's group, or a task's index.
	position int
	itemKeys map[string]bool // gathered on first use
}

func (c *checker) checkSteps(s scope) *graph {
	g := &graph{root: "steps", noun: "step", byName: map[string]*member{}}
	for i, group := range s.template.Steps {
		for j := range group {
			c.addMember(g, s.template, &member{Step: &group[j], path: index(index(s.template.path+".steps", i), j), position: i})
		}
	}
	c.checkMembers(g, s)
	return g
}

func (c *checker) addMember(g *graph, parent *template, m *member) {
	g.members = append(g.members, m)
	if hasTag(m.Name) {
		g.dynamic = true
	} else {
		c.checkName(m.path, m.Name)
	}
	if first := g.byName[m.Name]; first == nil {
		g.byName[m.Name] = m
	} else if m.Name != "" {
		c.add(m.path+".name", "%q is also the name of %s", m.Name, first.path)
	}
	m.callee = c.findCallee(m, parent.depth)
}

func (c *checker) findCallee(m *member, depth int) *template {
	switch {
	case count(m.Template != "", m.Inline != nil, m.TemplateRef != nil) > 1:
		c.add(m.path, "takes only one of template, inline and templateRef")
	case m.Template != "":
		return c.findTemplate(m.path+".template", m.Template)
	case m.TemplateRef != nil:
		return c.findReferenced(m.path+".templateRef", m.TemplateRef)
	case m.Inline != nil && depth >= workflow.MaxDepth:
		c.add(m.path+".inline", "inline templates are nested more than %d deep", workflow.MaxDepth)
	case m.Inline != nil:
		inline := c.prepare(m.path+".inline", m.Inline)
		inline.depth = depth + 1
		return &inline
	default:
		c.add(m.path, "needs template, templateRef or inline")
	}
	return nil
}

func (c *checker) checkMembers(g *graph, s scope) {
	s.graph = g
	for _, m := range g.members {
		s.member = m
		c.checkMember(s)
	}
}

func (c *checker) checkMember(s scope) {
	m := s.member
	c.checkLoop(m.path, m.Step)
	arguments := c.checkArguments(m.path+".arguments", &m.Arguments, false)

	rest := *m.Step
	rest.Inline, rest.Arguments, rest.Hooks = nil, workflow.Arguments{}, nil
	checkTags(&s, m.path, &rest)
	s.checkItemTags(m.path, m.WithItems)

	s.passed = true
	checkTags(&s, m.path+".arguments", &m.Arguments)
	s.checkArgumentExpressions(m.path, m.Arguments.Artifacts)
	if m.callee != nil {
		c.checkInputs(m.path, m.callee, arguments, m.Arguments.Artifacts)
		c.checkExitClash(m.path, m.callee, m.OnExit, m.Hooks)
		if m.Inline != nil {
			c.checkTemplate(m.callee, &s)
		}
	}
	s.inHook = true
	c.checkHandlers(m.path, m.OnExit, m.Hooks, &s)
}

// checkHandlers checks the exit handler and the hooks of a workflow, a step or a task.
func (c *checker) checkHandlers(path, onExit string, hooks map[string]workflow.Hook, s *scope) {
	if onExit != "" {
		if callee := c.findTemplate(path+".onExit", onExit); callee != nil {
			c.checkExitInputs(path+".onExit", callee)
		}
	}
	for _, name := range sortedKeys(hooks) {
		c.checkHook(path+".hooks."+name, name == workflow.ExitHook, hooks[name], *s)
	}
}

func (c *checker) checkHook(path string, isExit bool, hook workflow.Hook, s scope) {
	if !isExit && hook.Expression == "" {
		c.add(path, "needs an expression: only the hook named %q runs without one", workflow.ExitHook)
	}
	arguments := c.checkArguments(path+".arguments", &hook.Arguments, false)
	switch callee := c.findHookCallee(path, &hook); {
	case callee == nil:
	case isExit && len(arguments)+len(hook.Arguments.Artifacts) == 0:
		c.checkExitInputs(path, callee)
	default:
		c.checkInputs(path, callee, arguments, hook.Arguments.Artifacts)
	}
	checkTags(&s, path, &hook)
	s.checkArgumentExpressions(path, hook.Arguments.Artifacts)

	// The expression is evaluated again and again, so it may watch any sibling.
	s.member = nil
	s.checkExpression(path+".expression", hook.Expression)
}

func (c *checker) findHookCallee(path string, hook *workflow.Hook) *template {
	switch {
	case hook.TemplateRef != nil:
		return c.findReferenced(path+".templateRef", hook.TemplateRef)
	case hook.Template != "":
		return c.findTemplate(path+".template", hook.Template)
	}
	c.add(path+".template", "is required")
	return nil
}

// checkExitInputs checks an exit handler with no arguments of its own, which gets the workflow's.
func (c *checker) checkExitInputs(path string, callee *template) {
	if !callee.exitChecked && !c.partial {
		callee.exitChecked = true
		c.checkInputs(path, callee, c.parameters, c.spec.Arguments.Artifacts)
	}
}

// checkExitClash refuses a task whose node would have the name of its DAG's
// exit handler, <node>.onExit. Under a retry, tasks are named after the attempt.
func (c *checker) checkExitClash(path string, callee *template, onExit string, hooks map[string]workflow.Hook) {
	if !callee.hasOnExitTask || callee.RetryStrategy != nil || c.spec.RetryStrategy != nil {
		return
	}
	const message = "this exit handler and the task \"onExit\" of %s would have the same node name; rename the task"
	if onExit != "" {
		c.add(path+".onExit", message, callee.title())
	} else if _, ok := hooks[workflow.ExitHook]; ok {
		c.add(path+".hooks."+workflow.ExitHook, message, callee.title())
	}
}

func count(conditions ...bool) int {
	n := 0
	for _, holds := range conditions {
		if holds {
			n++
		}
	}
	return n
}

// stepsOf lists the steps or the tasks of t.
func stepsOf(t *workflow.Template) iter.Seq[*workflow.Step] {
	return func(yield func(*workflow.Step) bool) {
		for _, group := range t.Steps {
			for i := range group {
				if !yield(&group[i]) {
					return
				}
			}
		}
		for i := 0; t.DAG != nil && i < len(t.DAG.Tasks); i++ {
			if !yield(&t.DAG.Tasks[i].Step) {
				return
			}
		}
	}
}
