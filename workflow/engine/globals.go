package engine

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// globals is the scope of the workflow.* variables.
type globals struct {
	pass *pass
	// expanding holds the parameters being computed, so that a cycle among them ends.
	expanding []string
	// expansions counts the parameters computed on behalf of the outermost one.
	expansions int
	// work is what the pass may still spend on tags and expressions, in any scope.
	work tmpl.Budget
}

func (g *globals) Budget() *tmpl.Budget { return &g.work }

// maxParameterExpansions bounds the work of parameters that refer to each other.
const maxParameterExpansions = 256

var globalNames = []string{
	"name", "namespace", "uid", "mainEntrypoint", "serviceAccountName", "priority", "duration", "scheduledTime",
	"creationTimestamp", "status", "failures", "parameters", "labels", "annotations", "outputs",
}

func (g *globals) Lookup(name string) (string, tmpl.State) {
	rest, ok := strings.CutPrefix(name, "workflow.")
	if !ok {
		return namespace(name == "workflow")
	}
	wf := g.pass.wf
	switch head, key, _ := strings.Cut(rest, "."); head {
	case "parameters":
		return g.parameter(key)
	case "labels":
		return g.metadata(name, wf.Labels, g.workflowMetadata().Labels, key)
	case "annotations":
		return g.metadata(name, wf.Annotations, g.workflowMetadata().Annotations, key)
	case "creationTimestamp":
		if text, ok := tmpl.Strftime(cmp.Or(key, "RFC3339"), wf.CreationTimestamp.UTC()); ok {
			return text, tmpl.Present
		}
		return "", tmpl.Optional
	case "outputs":
		if key, ok := strings.CutPrefix(key, "parameters."); ok && wf.Status.Outputs != nil {
			return parameterValue(wf.Status.Outputs.Parameters, key)
		}
		if key, ok := strings.CutPrefix(key, "artifacts."); ok && wf.Status.Outputs != nil {
			return artifactValue(wf.Status.Outputs.Artifacts, key)
		}
		return "", tmpl.Absent
	}
	return g.scalar(rest)
}

func (g *globals) workflowMetadata() *workflow.WorkflowMetadata {
	return cmp.Or(g.pass.wf.Spec.WorkflowMetadata, &workflow.WorkflowMetadata{})
}

// metadata returns a label or an annotation, also one that spec.workflowMetadata has yet to put on the workflow.
func (g *globals) metadata(variable string, present, coming map[string]string, key string) (string, tmpl.State) {
	value, state := entry(present, key)
	if written, ok := coming[key]; ok && state == tmpl.Absent {
		return g.expandSetting(variable, written)
	}
	return value, state
}

// expandSetting expands the field behind a variable as if it were a parameter, so that a cycle through it ends too.
func (g *globals) expandSetting(variable, written string) (string, tmpl.State) {
	value, err := g.parameterValue(&workflow.Parameter{Name: variable, Value: new(workflow.Text(written))})
	if err != nil {
		return g.pass.withhold(variable, err)
	}
	return value, tmpl.Present
}

func (g *globals) scalar(name string) (string, tmpl.State) {
	p, wf := g.pass, g.pass.wf
	switch name {
	case "name":
		return wf.Name, tmpl.Present
	case "namespace":
		return wf.Namespace, tmpl.Present
	case "uid":
		return string(wf.UID), tmpl.Present
	case "mainEntrypoint":
		return wf.Spec.Entrypoint, tmpl.Present
	case "serviceAccountName":
		return g.expandSetting("workflow.serviceAccountName", wf.Spec.ServiceAccountName)
	case "priority":
		return strconv.Itoa(int(*cmp.Or(wf.Spec.Priority, new(int32)))), tmpl.Present
	case "duration":
		return fmt.Sprintf("%f", max(0, p.in.Now.Sub(cmp.Or(wf.Status.StartedAt, p.now).Time).Seconds())), tmpl.Present
	case "scheduledTime":
		if slot, ok := wf.Annotations[workflow.AnnotationScheduledTime]; ok {
			return slot, tmpl.Present
		}
		return "", tmpl.Optional // a CronWorkflow's templates also run when they are submitted by hand
	case "status":
		phase := workflow.Running
		if root := p.find(wf.Name); root != nil {
			phase, _ = workflowOutcome(root)
		}
		return string(phase), tmpl.Present
	case "failures":
		return g.failures(), tmpl.Present
	}
	return "", tmpl.Absent
}

func (g *globals) Children(prefix string) []string {
	wf := g.pass.wf
	switch prefix {
	case "workflow":
		return globalNames
	case "workflow.parameters":
		return parameterNames(wf.Spec.Arguments.Parameters)
	case "workflow.labels":
		return slices.Sorted(maps.Keys(wf.Labels))
	case "workflow.annotations":
		return slices.Sorted(maps.Keys(wf.Annotations))
	case "workflow.outputs":
		return []string{"parameters", "artifacts"}
	case "workflow.outputs.artifacts":
		if wf.Status.Outputs != nil {
			return artifactNames(wf.Status.Outputs.Artifacts)
		}
	case "workflow.outputs.parameters":
		if wf.Status.Outputs != nil {
			return parameterNames(wf.Status.Outputs.Parameters)
		}
	}
	return nil
}

func (g *globals) parameter(name string) (string, tmpl.State) {
	parameters := g.pass.wf.Spec.Arguments.Parameters
	parameter := workflow.FindParameter(parameters, name)
	switch {
	case parameter != nil:
		value, err := g.parameterValue(parameter)
		if err != nil {
			return g.pass.withhold("workflow.parameters."+name, err)
		}
		return value, tmpl.Present
	case name == "" || name == "json":
		resolved := append([]workflow.Parameter{}, parameters...)
		for i := range resolved {
			if value, err := g.parameterValue(&parameters[i]); err == nil {
				resolved[i].Value = new(workflow.Text(value))
			}
		}
		return marshal(resolved), tmpl.Present
	}
	return "", tmpl.Absent
}

// parameterValue expands the global variables in a workflow parameter. Its
// text may come from anywhere, so what does not expand is left as it is.
func (g *globals) parameterValue(parameter *workflow.Parameter) (string, error) {
	if len(g.expanding) == 0 {
		g.expansions = 0
	}
	if g.expansions++; g.expansions > maxParameterExpansions || slices.Contains(g.expanding, parameter.Name) {
		return "", errors.New("workflow parameters refer to each other in a cycle, or too often")
	}
	g.expanding = append(g.expanding, parameter.Name)
	defer func() { g.expanding = g.expanding[:len(g.expanding)-1] }()

	if parameter.Value != nil {
		return expandLeniently(string(*parameter.Value), g), nil
	}
	value, err := g.pass.valueOf(parameter, g)
	if errors.Is(err, errNoValue) && parameter.Default != nil {
		return expandLeniently(string(*parameter.Default), g), nil
	}
	return value, err
}

// checkParameters finds, before the first pod, a parameter that cannot be had.
func (g *globals) checkParameters() error {
	var blocked error
	for i, parameter := range g.pass.wf.Spec.Arguments.Parameters {
		if _, err := g.parameterValue(&parameter); errors.Is(err, errBlocked) {
			blocked = err
		} else if err != nil {
			return fmt.Errorf("spec.arguments.parameters[%d] (%s): %w", i, parameter.Name, err)
		}
	}
	return blocked
}

// awaitConfigMaps asks for the ConfigMaps behind the workflow's parameters and reports
// whether any is missing. A walk without them would take a parameter for one that has no value.
func (g *globals) awaitConfigMaps() bool {
	for _, parameter := range g.pass.wf.Spec.Arguments.Parameters {
		if parameter.Value == nil && parameter.ValueFrom != nil {
			_, _ = g.parameterValue(&parameter) // other errors are reported where the value is used
		}
	}
	return len(g.pass.needs.ConfigMaps) > 0
}

// pinArguments replaces expressions in the workflow's parameters by their
// values, so that one which is random or reads the clock means one thing.
func (p *pass) pinArguments() {
	for i := range p.wf.Spec.Arguments.Parameters {
		written := p.wf.Spec.Arguments.Parameters[i].Value
		if written == nil || !strings.Contains(string(*written), "{{=") || changesWhileRunning(string(*written)) {
			continue
		}
		if value := workflow.Text(expandLeniently(string(*written), p.globals)); value != *written {
			p.wf.Spec.Arguments.Parameters = slices.Clone(p.wf.Spec.Arguments.Parameters)
			p.wf.Spec.Arguments.Parameters[i].Value = &value
			p.specChanged = true
		}
	}
}

func changesWhileRunning(text string) bool {
	return slices.ContainsFunc([]string{"status", "failures", "duration", "outputs"}, func(name string) bool {
		return strings.Contains(text, "workflow."+name)
	})
}

// failures is a JSON list quoted once more as a string, as exit handlers written for Argo expect.
func (g *globals) failures() string {
	type failure struct {
		DisplayName  string         `json:"displayName"`
		Message      string         `json:"message"`
		TemplateName string         `json:"templateName"`
		Phase        workflow.Phase `json:"phase"`
		PodName      string         `json:"podName"`
		FinishedAt   metav1.Time    `json:"finishedAt"`
	}
	wf := g.pass.wf
	var failed []*workflow.Node
	for _, node := range g.pass.nodes {
		if node.Phase.Unsuccessful() {
			failed = append(failed, node)
		}
	}
	slices.SortFunc(failed, func(a, b *workflow.Node) int { return strings.Compare(a.Name, b.Name) })
	var list []failure
	for _, n := range failed {
		list = append(list, failure{n.DisplayName, n.Message, n.TemplateName, n.Phase, workflow.PodName(&wf.ObjectMeta, n), n.FinishedAt})
	}
	return strconv.Quote(marshal(list))
}

func entry(entries map[string]string, key string) (string, tmpl.State) {
	if value, ok := entries[key]; ok {
		return value, tmpl.Present
	}
	if key == "" || key == "json" {
		if entries == nil {
			return "{}", tmpl.Present
		}
		return marshal(entries), tmpl.Present
	}
	return "", tmpl.Absent
}
