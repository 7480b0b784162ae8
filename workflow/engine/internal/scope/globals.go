package scope

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/draft"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/jsontext"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
	"github.com/tiphys-io/tiphys/workflow/internal/variable"
)

// Globals is the scope of the workflow.* variables.
type Globals struct {
	wf     *draft.Draft
	values *Resolver
	env    *tmpl.Env
	// expanding names the parameters that are being computed, so that a cycle among them ends.
	expanding []string
	// expansions counts the parameters computed on behalf of the outermost one.
	expansions int
}

// maxParameterExpansions bounds the work of parameters that refer to each other.
const maxParameterExpansions = 256

func (g *Globals) Env() *tmpl.Env { return g.env }

func (g *Globals) Lookup(name string) (string, tmpl.State) {
	rest, ok := strings.CutPrefix(name, "workflow.")
	if name == "workflow" {
		return "", tmpl.Absent
	} else if !ok {
		return "", tmpl.Unknown
	}
	wf := g.wf
	coming := ptr.Deref(wf.Spec.WorkflowMetadata, workflow.WorkflowMetadata{})
	field, key, _ := strings.Cut(rest, ".")
	g.noteRead(field)
	switch field {
	case variable.Parameters:
		return g.parameter(key)
	case variable.Labels:
		return g.metadata(name, wf.Labels, coming.Labels, key)
	case variable.Annotations:
		return g.metadata(name, wf.Annotations, coming.Annotations, key)
	case variable.CreationTimestamp:
		if text, ok := tmpl.Strftime(cmp.Or(key, "RFC3339"), wf.CreationTimestamp.UTC()); ok {
			return text, tmpl.Present
		}
		return "", tmpl.Optional
	case variable.Outputs:
		return outputValue(wf.Status.Outputs, key)
	}
	return g.scalar(rest)
}

// noteRead tells the Env of a field that can change while the spec does not.
func (g *Globals) noteRead(field string) {
	switch field {
	case variable.Labels, variable.Annotations, variable.Outputs, variable.Duration, variable.Status, variable.Failures:
		g.env.Varies()
	}
}

func (g *Globals) scalar(field string) (string, tmpl.State) {
	switch wf := g.wf; field {
	case variable.Name:
		return wf.Name, tmpl.Present
	case variable.Namespace:
		return wf.Namespace, tmpl.Present
	case variable.UID:
		return string(wf.UID), tmpl.Present
	case variable.MainEntrypoint:
		return wf.Spec.Entrypoint, tmpl.Present
	case variable.ServiceAccountName:
		return g.setting("workflow."+field, wf.Spec.ServiceAccountName)
	case variable.Priority:
		return strconv.Itoa(int(ptr.Deref(wf.Spec.Priority, 0))), tmpl.Present
	case variable.Duration:
		start := cmp.Or(wf.Status.StartedAt, wf.Timestamp())
		return fmt.Sprintf("%f", max(0, wf.Now.Sub(start.Time).Seconds())), tmpl.Present
	case variable.ScheduledTime:
		if slot, ok := wf.Annotations[workflow.AnnotationScheduledTime]; ok {
			return slot, tmpl.Present
		}
		return "", tmpl.Optional // a CronWorkflow's templates also run when they are submitted by hand
	case variable.Status:
		phase, _ := wf.Outcome()
		return string(phase), tmpl.Present
	case variable.Failures:
		return failures(wf), tmpl.Present
	}
	return "", tmpl.Absent
}

func (g *Globals) Children(prefix string) []string {
	field, _, _ := strings.Cut(strings.TrimPrefix(prefix, "workflow."), ".")
	g.noteRead(field)
	switch wf := g.wf; prefix {
	case "workflow":
		return variable.OfWorkflow
	case "workflow.parameters":
		return parameterNames(wf.Spec.Arguments.Parameters)
	case "workflow.labels":
		return slices.Sorted(maps.Keys(wf.Labels))
	case "workflow.annotations":
		return slices.Sorted(maps.Keys(wf.Annotations))
	case "workflow.outputs":
		return variable.OfArguments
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

// metadata returns a label or an annotation, also one that spec.workflowMetadata has yet to put on the workflow.
func (g *Globals) metadata(name string, present, coming map[string]string, key string) (string, tmpl.State) {
	if value, ok := present[key]; ok {
		return value, tmpl.Present
	}
	if key == "" || key == "json" {
		if present == nil {
			return "{}", tmpl.Present
		}
		return jsontext.Encode(present), tmpl.Present
	}
	if written, ok := coming[key]; ok {
		return g.setting(name, written)
	}
	return "", tmpl.Absent
}

// setting expands the field behind a variable as if it were a parameter, so that a cycle through it ends too.
func (g *Globals) setting(name, written string) (string, tmpl.State) {
	value, err := g.Argument(&workflow.Parameter{Name: name, Value: new(workflow.Text(written))})
	if err != nil {
		return g.values.failed(name, err)
	}
	return value, tmpl.Present
}

func (g *Globals) parameter(name string) (string, tmpl.State) {
	parameters := g.wf.Spec.Arguments.Parameters
	if parameter := workflow.FindParameter(parameters, name); parameter != nil {
		value, err := g.Argument(parameter)
		if err != nil {
			return g.values.failed("workflow.parameters."+name, err)
		}
		return value, tmpl.Present
	}
	if name != "" && name != "json" {
		return "", tmpl.Absent
	}
	resolved := append([]workflow.Parameter{}, parameters...)
	for i := range resolved {
		if value, err := g.Argument(&parameters[i]); err == nil {
			resolved[i].Value = new(workflow.Text(value))
		}
	}
	return jsontext.Encode(resolved), tmpl.Present
}

// Argument computes one of the workflow's parameters. Its text may come from anywhere, so what does not expand stays as it is.
func (g *Globals) Argument(parameter *workflow.Parameter) (string, error) {
	if len(g.expanding) == 0 {
		g.expansions = 0
	}
	g.expansions++
	if g.expansions > maxParameterExpansions || slices.Contains(g.expanding, parameter.Name) {
		return "", errors.New("workflow parameters refer to each other in a cycle, or too often")
	}
	g.expanding = append(g.expanding, parameter.Name)
	defer func() { g.expanding = g.expanding[:len(g.expanding)-1] }()

	if parameter.Value != nil {
		return tmpl.ExpandOrKeep(string(*parameter.Value), g), nil
	}
	value, err := g.values.Parameter(parameter, g)
	if errors.Is(err, ErrNoValue) && parameter.Default != nil {
		return tmpl.ExpandOrKeep(string(*parameter.Default), g), nil
	}
	return value, err
}

// ofMetaflow reports whether the workflow has the label that Metaflow gives each of its runs.
func (g *Globals) ofMetaflow() bool { return g.wf.Labels["app.kubernetes.io/part-of"] == "metaflow" }

// asArguments passes each of the workflow's arguments on under its own name.
func (g *Globals) asArguments() workflow.Arguments {
	arguments := g.wf.Spec.Arguments
	parameters := make([]workflow.Parameter, len(arguments.Parameters))
	for i, parameter := range arguments.Parameters {
		from := &workflow.ValueFrom{Parameter: "workflow.parameters." + parameter.Name}
		parameters[i] = workflow.Parameter{Name: parameter.Name, ValueFrom: from}
	}
	return workflow.Arguments{Parameters: parameters, Artifacts: arguments.Artifacts}
}

// failures is a JSON list quoted once more as a string, as exit handlers written for Argo expect.
func failures(wf *draft.Draft) string {
	type failure struct {
		DisplayName  string         `json:"displayName"`
		Message      string         `json:"message"`
		TemplateName string         `json:"templateName"`
		Phase        workflow.Phase `json:"phase"`
		PodName      string         `json:"podName"`
		FinishedAt   metav1.Time    `json:"finishedAt"`
	}
	ids := wf.Nodes.Select(func(node *workflow.Node) bool { return node.Phase.Unsuccessful() })
	slices.SortFunc(ids, func(a, b string) int { return strings.Compare(wf.Nodes.Get(a).Name, wf.Nodes.Get(b).Name) })
	var list []failure
	for _, id := range ids {
		n := wf.Nodes.Get(id)
		pod := workflow.PodName(&wf.ObjectMeta, n)
		list = append(list, failure{n.DisplayName, n.Message, n.TemplateName, n.Phase, pod, n.FinishedAt})
	}
	return strconv.Quote(jsontext.Encode(list))
}
