package validate

import (
	"strings"

	"github.com/tiphys-io/tiphys/workflow"
)

func (c *checker) checkKind(t *template) {
	switch fields := t.BodyFields(); {
	case len(fields) == 0:
		c.add(t.path, "needs one of container, script, containerSet, resource, data, http, plugin, steps, dag or suspend")
	case len(fields) > 1:
		c.add(t.path, "has %s; a template is of one kind", strings.Join(fields, " and "))
	}
}

func (c *checker) checkBody(t *template, s *scope) {
	switch t.Kind().Field {
	case "container", "script", "containerSet":
		c.checkContainers(t)
		c.graded(asRisk, func() { c.checkPod(t) })
	case "resource":
		c.graded(atRunTime, func() { c.checkResource(t) })
	case "data":
		c.checkData(t)
	case "http":
		c.graded(atRunTime, func() { c.checkHTTP(t, s) })
	case "plugin":
		c.checkPluginCall(t)
	case "steps":
		s.graph = c.checkSteps(*s)
	case "dag":
		s.graph = c.checkDAG(*s)
	}
}

// outputSources lists the fields of valueFrom that each kind can fill an output from. A kind with no row takes any.
var outputSources = map[string]struct {
	title  string // of the kind, in a message
	fields []string
	grade  grade // of any other field
}{
	"container":    {title: "container or script", fields: []string{"path"}},
	"script":       {title: "container or script", fields: []string{"path"}},
	"containerSet": {title: "containerSet", fields: []string{"path"}},
	"resource":     {title: "resource", fields: []string{"jsonPath", "jqFilter"}},
	"steps":        {title: "steps or dag", fields: []string{"parameter", "expression"}},
	"dag":          {title: "steps or dag", fields: []string{"parameter", "expression"}},
	"suspend":      {title: "suspend", fields: []string{"supplied"}, grade: asRisk},
}

func (c *checker) checkOutputSource(path string, t *template, from *workflow.ValueFrom) {
	c.checkConfigMapKey(path, from.ConfigMapKeyRef)
	switch sources, limited := outputSources[t.Kind().Field]; {
	case t.Resource != nil && t.Resource.Action == "delete":
		c.addGraded(atRunTime, path, "the action delete leaves no object to take an output from")
	case limited && !onlyFrom(from, sources.fields...):
		c.addGraded(sources.grade, path, "an output of a %s template takes exactly one source: %s",
			sources.title, strings.Join(sources.fields, " or "))
	}
}

// hasMain reports whether t's pod is built around one main container.
func (t *template) hasMain() bool { return t.Container != nil || t.Script != nil }

func (t *template) isDaemon() bool { return t.Daemon != nil && *t.Daemon }

// leaf reports whether t does work of its own, and so can have a result.
func (t *template) leaf() bool {
	return !t.Kind().CallsTemplates() && t.Kind().Node != workflow.NodeSuspend
}
