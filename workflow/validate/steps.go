package validate

import (
	"encoding/json"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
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
	itemKeys map[string]json.RawMessage // gathered on first use
	// optional is set if its template can succeed although this fails, or is never reached.
	optional bool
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
	if tmpl.HasTag(m.Name) {
		g.dynamic = true
	} else {
		c.checkName(m.path, m.Name)
	}
	if first := g.byName[m.Name]; first == nil {
		g.byName[m.Name] = m
	} else if m.Name != "" {
		c.add(m.path+".name", "%q is also the name of %s", m.Name, first.path)
	}
	m.optional = m.ContinueOn != nil
	place := origin{site: site{template: parent, member: m, guarded: mayNotRun(m.Step)}}
	c.at(place, func() { m.callee = c.findCallee(m, parent.depth) })
}

func (c *checker) findCallee(m *member, depth int) *template {
	switch {
	case m.Template != "" && m.TemplateRef != nil:
		c.add(m.path, "takes only one of template, inline and templateRef")
	case m.Inline != nil && depth >= workflow.MaxDepth:
		c.add(m.path+".inline", "inline templates are nested more than %d deep", workflow.MaxDepth)
	case m.Inline != nil:
		if m.Template != "" || m.TemplateRef != nil {
			c.addGraded(asNote, m.path, "runs its inline template, so the one that it names has no effect")
		}
		inline := c.prepare(m.path+".inline", m.Inline)
		inline.depth, inline.called = depth+1, c.reachable
		c.calls = append(c.calls, call{c.origin.site, &inline})
		return &inline
	case m.Template != "":
		return c.findTemplate(m.path+".template", m.Template)
	case m.TemplateRef != nil:
		return c.findReferenced(m.path+".templateRef", m.TemplateRef)
	default:
		c.add(m.path, "needs template, templateRef or inline")
	}
	return nil
}

func (c *checker) checkMembers(g *graph, s scope) {
	s.graph = g
	for _, m := range g.members {
		s.member = m
		c.at(origin{site: site{template: s.template, member: m}}, func() { c.checkMember(s) })
	}
}

func (c *checker) checkMember(s scope) {
	m := s.member
	s.checkText(m.path+".when", m.When)
	if err := c.env.CheckWhen(m.When); err != nil && !c.env.OverLimit() {
		c.addGraded(asRisk, m.path+".when", "%v", err)
	}
	c.guarded(m.When != "", func() {
		c.checkLoop(m.path, m.Step)
		rest := *m.Step
		rest.When, rest.Inline, rest.Arguments, rest.Hooks = "", nil, workflow.Arguments{}, nil
		checkTags(&s, m.path, &rest)
		s.checkItemTags(m.path, m.WithItems)
	})
	s.passed = true
	c.guarded(mayNotRun(m.Step), func() { c.checkCall(s) })
	s.inHook = true
	// A hook that fails does not fail its step.
	c.guarded(true, func() { c.checkHandlers(m.path, m.OnExit, m.Hooks, &s) })
}

func (c *checker) checkCall(s scope) {
	m := s.member
	arguments := c.checkArguments(m.path+".arguments", &m.Arguments, false)
	checkTags(&s, m.path+".arguments", &m.Arguments)
	s.checkArgumentExpressions(m.path, m.Arguments.Artifacts)
	s.noteArguments(m.path, m.Arguments.Artifacts, m.callee)
	if m.callee != nil {
		c.checkInputs(m.path, m.callee, arguments, m.Arguments.Artifacts)
		c.checkExitClash(m.path, m.callee, m.OnExit, m.Hooks)
		if m.Inline != nil {
			c.checkTemplate(m.callee, &s)
		}
	}
}

// checkHandlers checks the exit handler and the hooks of a workflow, a step or a task.
func (c *checker) checkHandlers(path, onExit string, hooks map[string]workflow.Hook, s *scope) {
	if onExit != "" {
		c.graded(atRunTime, func() {
			if callee := c.findTemplate(path+".onExit", onExit); callee != nil {
				c.checkExitInputs(path+".onExit", callee)
			}
		})
	}
	for _, name := range sortedKeys(hooks) {
		c.checkHook(path+".hooks."+name, name == workflow.ExitHook, hooks[name], *s)
	}
}

func (c *checker) checkHook(path string, isExit bool, hook workflow.Hook, s scope) {
	if !isExit && hook.Expression == "" {
		c.add(path, "needs an expression: only the hook named %q runs without one", workflow.ExitHook)
	}
	c.graded(atRunTime, func() {
		c.guarded(hook.Expression != "", func() { c.checkHookCall(path, isExit, hook, s) })
	})

	// The expression is evaluated again and again, so it may watch any sibling.
	s.member = nil
	s.checkExpression(path+".expression", hook.Expression)
}

func (c *checker) checkHookCall(path string, isExit bool, hook workflow.Hook, s scope) {
	arguments := c.checkArguments(path+".arguments", &hook.Arguments, false)
	callee := c.findHookCallee(path, &hook)
	switch {
	case callee == nil:
	case isExit && len(arguments)+len(hook.Arguments.Artifacts) == 0:
		c.checkExitInputs(path, callee)
	default:
		c.checkInputs(path, callee, arguments, hook.Arguments.Artifacts)
	}
	checkTags(&s, path, &hook)
	s.checkArgumentExpressions(path, hook.Arguments.Artifacts)
	s.noteArguments(path, hook.Arguments.Artifacts, callee)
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
