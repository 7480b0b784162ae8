package validate

import (
	"strings"

	"github.com/tiphys-io/tiphys/workflow"
)

// kindRules are the checks that differ from one kind of template to the next.
type kindRules struct {
	checkBody func()
	// outputSources are the fields of valueFrom that can give an output its value. Any is accepted if there are none.
	outputSources []string
	// title names the kind in a message about those, and wrongSource grades that message.
	title       string
	wrongSource grade
}

func (c *checker) rulesOf(t *template, s *scope) kindRules {
	checkPod := func() {
		c.checkContainers(t)
		c.graded(asRisk, func() { c.checkPod(t) })
	}
	fromMembers := []string{"parameter", "expression"}
	switch t.Kind().Field {
	case "container", "script":
		return kindRules{checkBody: checkPod, outputSources: []string{"path"}, title: "container or script"}
	case "containerSet":
		return kindRules{checkBody: checkPod, outputSources: []string{"path"}, title: "containerSet"}
	case "resource":
		check := func() { c.graded(atRunTime, func() { c.checkResource(t) }) }
		return kindRules{checkBody: check, outputSources: []string{"jsonPath", "jqFilter"}, title: "resource"}
	case "http":
		return kindRules{checkBody: func() { c.graded(atRunTime, func() { c.checkHTTP(t, s) }) }}
	case "steps":
		return kindRules{checkBody: func() { s.graph = c.checkSteps(*s) }, outputSources: fromMembers, title: "steps or dag"}
	case "dag":
		return kindRules{checkBody: func() { s.graph = c.checkDAG(*s) }, outputSources: fromMembers, title: "steps or dag"}
	case "suspend":
		return kindRules{outputSources: []string{"supplied"}, title: "suspend", wrongSource: asRisk}
	}
	return kindRules{}
}

func (c *checker) checkKind(t *template) {
	switch fields := t.BodyFields(); {
	case len(fields) == 0:
		c.add(t.path, "needs one of container, script, containerSet, resource, http, steps, dag or suspend")
	case len(fields) > 1:
		c.add(t.path, "has %s; a template is of one kind", strings.Join(fields, " and "))
	}
}

func (c *checker) checkBody(t *template, s *scope) {
	if check := c.rulesOf(t, s).checkBody; check != nil {
		check()
	}
}

func (c *checker) checkOutputSource(path string, t *template, from *workflow.ValueFrom) {
	c.checkValueFrom(path, from)
	switch rules := c.rulesOf(t, nil); {
	case t.Resource != nil && t.Resource.Action == "delete":
		c.addGraded(atRunTime, path, "the action delete leaves no object to take an output from")
	case rules.outputSources != nil && !onlyFrom(from, rules.outputSources...):
		c.addGraded(rules.wrongSource, path, "an output of a %s template takes exactly one source: %s",
			rules.title, strings.Join(rules.outputSources, " or "))
	}
}

// hasMain reports whether t's pod is built around one main container.
func (t *template) hasMain() bool { return t.Container != nil || t.Script != nil }

func (t *template) isDaemon() bool { return t.Daemon != nil && *t.Daemon }

// leaf reports whether t does work of its own, and so can have a result.
func (t *template) leaf() bool {
	return !t.Kind().CallsTemplates() && t.Kind().Node != workflow.NodeSuspend
}
