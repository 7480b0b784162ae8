package scope

import (
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/graph"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/templates"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
	"github.com/tiphys-io/tiphys/workflow/internal/variable"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

// Frame is the invocation of a Steps or DAG template. As a scope, it adds the variables of its steps or tasks.
type Frame struct {
	*Invocation
	Layout *templates.Layout

	nodes   *graph.Graph
	library *templates.Library
	// gathered keeps the outputs of settled loops, which are costly to compute.
	gathered map[string]string
}

// NewFrame fails if the names of the template's members cannot be expanded.
func NewFrame(in *Invocation, library *templates.Library) (*Frame, error) {
	f := &Frame{Invocation: in, Layout: library.Layout(in.Template), nodes: in.values.Globals.wf.Nodes, library: library}
	if !f.Layout.HasTaggedNames || f.beganWithTaggedName() {
		return f, nil
	}
	layout, err := f.Layout.WithExpandedNames(in)
	if err != nil {
		return nil, err
	}
	f.Layout, f.Template = layout, layout.Template
	return f, nil
}

// beganWithTaggedName reports whether a member's node has a tag in its name, as in a status that release f392d62 stored.
// Under its expanded name, that member would run a second time.
func (f *Frame) beganWithTaggedName() bool {
	for name, m := range f.Layout.Members {
		if !tmpl.HasTag(name) {
			continue
		}
		group := f.nodes.Find(m.GroupName(f.Node.Name))
		if f.Find(name) != nil || group != nil && f.nodes.Loop(group.ID, f.NodeName(name)).Begun() {
			return true
		}
	}
	return false
}

// NodeName returns the name of a member's node, which also begins the names of its items.
func (f *Frame) NodeName(member string) string { return f.Layout.Members[member].NodeName(f.Node.Name) }

// Find returns a member's node, or nil if it has yet to begin.
func (f *Frame) Find(member string) *workflow.Node { return f.nodes.Find(f.NodeName(member)) }

// noteRead tells the Env of a member's node, which may be nil, whose variables are not final.
func (f *Frame) noteRead(node *workflow.Node) *workflow.Node {
	if node == nil || !node.Phase.Settled() {
		f.Env().Varies()
	}
	return node
}

// member splits a variable such as "steps.a.outputs.result" into its member and the rest.
func (f *Frame) member(name string) (m templates.Member, field string, ok bool) {
	root, rest, _ := strings.Cut(name, ".")
	if root != f.Layout.Root {
		return m, "", false
	}
	step, field, _ := strings.Cut(rest, ".")
	m, ok = f.Layout.Members[step]
	return m, field, ok
}

func (f *Frame) Lookup(name string) (value string, state tmpl.State) {
	m, field, ok := f.member(name)
	if !ok || field == "" {
		return f.Invocation.Lookup(name)
	}
	node := f.Find(m.Step.Name)
	if m.Step.Loops() && (node == nil || node.Type != workflow.NodeSkipped || reason.EmptyLoop.Is(node.Message)) {
		value, state = f.loopVariable(name, m, field, node)
	} else {
		value, state = f.nodeVariable(m, field, node)
	}
	if f.Caller.InHook {
		state = f.values.optional(name, state)
	}
	return value, state
}

func (f *Frame) Children(prefix string) []string {
	if prefix == f.Layout.Root {
		return slices.Sorted(maps.Keys(f.Layout.Members))
	}
	switch m, field, ok := f.member(prefix); {
	case !ok:
		return f.Invocation.Children(prefix)
	case field == "":
		return variable.OfMember
	case field == "outputs":
		// Metaflow picks the branch that ran as the first whose outputs are not nil.
		node := f.noteRead(f.Find(m.Step.Name))
		if node == nil || graph.Outcome(node) == workflow.Succeeded || !f.values.Globals.ofMetaflow() {
			return variable.OfOutputs
		}
	case field == "outputs.artifacts":
		if node := f.noteRead(f.Find(m.Step.Name)); m.Step.Loops() {
			return artifactNames(f.declaredOutputs(m, node).Artifacts)
		} else if node != nil && node.Outputs != nil {
			return artifactNames(node.Outputs.Artifacts)
		}
	case field == "outputs.parameters":
		return parameterNames(f.declaredOutputs(m, f.noteRead(f.Find(m.Step.Name))).Parameters)
	}
	return nil
}

// declaredOutputs returns the outputs of a member's template.
func (f *Frame) declaredOutputs(m templates.Member, node *workflow.Node) *workflow.Outputs {
	target := templates.OfStep(m.Step)
	if node != nil {
		target = target.As(node)
	}
	template, _, err := f.library.Resolve(f.Resource, target)
	if err != nil {
		return &workflow.Outputs{}
	}
	return &template.Outputs
}

// nodeVariable returns one field of a member, as the given node has it.
func (f *Frame) nodeVariable(m templates.Member, field string, node *workflow.Node) (string, tmpl.State) {
	if f.noteRead(node) == nil {
		return "", tmpl.Absent
	}
	outputs := ptr.Deref(node.Outputs, workflow.Outputs{})
	switch field {
	case variable.ID:
		return f.lastAttempt(node).ID, tmpl.Present
	case variable.IP:
		if node.PodIP == "" {
			return "", tmpl.Absent
		}
		return node.PodIP, tmpl.Present
	case variable.Status:
		return string(graph.Outcome(node)), tmpl.Present
	case variable.StartedAt:
		return timeVariable(f.lastAttempt(node).StartedAt)
	case variable.FinishedAt:
		return timeVariable(f.lastAttempt(node).FinishedAt)
	case variable.HostNodeName:
		return node.HostNodeName, tmpl.Present
	case variable.ExitCode:
		return presentIfSet(outputs.ExitCode)
	case "outputs.result":
		return presentIfSet(outputs.Result)
	}
	key, isOutput := strings.CutPrefix(field, "outputs.")
	if !isOutput {
		return "", tmpl.Absent
	}
	value, state := outputValue(node.Outputs, key)
	if name, ok := strings.CutPrefix(key, "parameters."); ok && state != tmpl.Present && node.Phase.Settled() {
		declared := workflow.FindParameter(f.declaredOutputs(m, node).Parameters, name)
		if declared != nil && declared.ValueFrom != nil && declared.ValueFrom.Default != nil {
			return tmpl.ExpandOrKeep(string(*declared.ValueFrom.Default), f.values.Globals), tmpl.Present
		}
	}
	return value, state
}

// lastAttempt returns the latest attempt of a Retry node, whose ID leads to the pod that ran. Any other node is its own.
func (f *Frame) lastAttempt(node *workflow.Node) *workflow.Node {
	if node.Type != workflow.NodeRetry {
		return node
	}
	if attempts := f.nodes.Attempts(node); len(attempts) > 0 {
		return f.nodes.Get(attempts[len(attempts)-1])
	}
	return node
}

func timeVariable(t metav1.Time) (string, tmpl.State) {
	if t.IsZero() {
		return "", tmpl.Absent
	}
	return t.UTC().Format(time.RFC3339), tmpl.Present
}

// Hooks is the scope of the hooks of a step or a task, in which its own name
// means one node: for a loop, the item that the hook belongs to.
type Hooks struct {
	tmpl.Scope
	Caller *Caller
	NodeID string
}

func (h Hooks) Lookup(name string) (string, tmpl.State) {
	f := h.Caller.Frame
	if m, field, ok := f.member(name); ok && m.Step == h.Caller.Step && field != "" {
		return f.nodeVariable(m, field, f.nodes.Get(h.NodeID))
	}
	return h.Scope.Lookup(name)
}
