package engine

import (
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// frame is a running Steps or DAG node. As a scope, it adds its members' variables to its template's.
type frame struct {
	*templateScope
	nodeID string
	layout *layout
	depth  int
	// gathered keeps the outputs of settled loops, which are costly to compute.
	gathered map[string]string
	// lostDaemon is one that failed after its successors were let in, and daemonHooks is set while a daemon's hooks run.
	lostDaemon  *workflow.Node
	daemonHooks bool
}

// newFrame returns nil if the names of the template's members cannot be expanded. The node then waits or has failed.
func (p *pass) newFrame(s *templateScope) *frame {
	f := &frame{templateScope: s, nodeID: s.node.ID, layout: p.templates.layout(s.template), depth: s.call.depth() + 1}
	if !f.layout.tagged || f.begunAsWritten() {
		return f
	}
	template, err := withExpandedNames(s)
	if err != nil {
		if !p.mustWait(err) || p.halted(s.call.onExit) {
			p.fail(f.nodeID, err)
		}
		return nil
	}
	f.template, f.layout = template, newLayout(template, p.wf.Spec.Volumes)
	return f
}

// nodeName is the name of a member's node, and the stem of its items' names.
func (f *frame) nodeName(m member) string { return f.call.name + m.group + "." + m.step.Name }

// newCall describes a call made by one of the frame's members.
func (f *frame) newCall(step *workflow.Step, parents func() []string) *call {
	return &call{
		name: f.nodeName(f.layout.members[step.Name]), frame: f, parents: parents, onExit: f.call.onExit,
		inHook: f.call.inHook, target: stepTarget(step), step: step, scope: f,
		arguments: func() workflow.Arguments { return step.Arguments },
	}
}

// member splits a variable such as "steps.a.outputs.result" into its member and the rest.
func (f *frame) member(name string) (m member, field string, ok bool) {
	root, rest, _ := strings.Cut(name, ".")
	if root != f.layout.root {
		return member{}, "", false
	}
	step, field, _ := strings.Cut(rest, ".")
	m, ok = f.layout.members[step]
	return m, field, ok
}

func (f *frame) Lookup(name string) (string, tmpl.State) {
	m, field, ok := f.member(name)
	if !ok || field == "" {
		return f.templateScope.Lookup(name)
	}
	value, state := f.memberVariable(name, m, field)
	if f.call.inHook {
		state = f.pass.makeOptional(name, state)
	}
	return value, state
}

func (f *frame) memberVariable(name string, m member, field string) (string, tmpl.State) {
	node := f.pass.find(f.nodeName(m))
	if m.step.Loops() && (node == nil || node.Type != workflow.NodeSkipped || node.Message == emptyLoopMessage) {
		return f.loopVariable(name, m, field, node)
	}
	return f.nodeVariable(m, field, node)
}

var memberFields = []string{"id", "ip", "status", "exitCode", "startedAt", "finishedAt", "hostNodeName", "outputs"}

func (f *frame) Children(prefix string) []string {
	if prefix == f.layout.root {
		return slices.Sorted(maps.Keys(f.layout.members))
	}
	m, field, ok := f.member(prefix)
	switch {
	case !ok:
		return f.templateScope.Children(prefix)
	case field == "":
		return memberFields
	case field == "outputs":
		return []string{"result", "parameters", "artifacts"}
	case field == "outputs.artifacts":
		if node := f.pass.find(f.nodeName(m)); node != nil && node.Outputs != nil {
			return artifactNames(node.Outputs.Artifacts)
		}
	case field == "outputs.parameters":
		return parameterNames(f.declaredOutputs(m, f.pass.find(f.nodeName(m))))
	}
	return nil
}

// declaredOutputs returns the output parameters of a member's template.
func (f *frame) declaredOutputs(m member, node *workflow.Node) []workflow.Parameter {
	t := stepTarget(m.step)
	if node != nil {
		t = t.as(node)
	}
	template, _, err := f.pass.templates.resolve(f.origin, t)
	if err != nil {
		return nil
	}
	return template.Outputs.Parameters
}

// nodeVariable returns one field of a member, as the given node has it.
func (f *frame) nodeVariable(m member, field string, node *workflow.Node) (string, tmpl.State) {
	if node == nil {
		return "", tmpl.Absent
	}
	var outputs workflow.Outputs
	if node.Outputs != nil {
		outputs = *node.Outputs
	}
	switch field {
	case "id":
		return f.pass.lastAttempt(node).ID, tmpl.Present
	case "ip":
		if node.PodIP == "" {
			return "", tmpl.Absent
		}
		return node.PodIP, tmpl.Present
	case "status":
		return string(outcome(node)), tmpl.Present
	case "startedAt":
		return timeVariable(f.pass.lastAttempt(node).StartedAt)
	case "finishedAt":
		return timeVariable(f.pass.lastAttempt(node).FinishedAt)
	case "hostNodeName":
		return node.HostNodeName, tmpl.Present
	case "exitCode":
		return optional(outputs.ExitCode)
	case "outputs.result":
		return optional(outputs.Result)
	}
	if name, ok := strings.CutPrefix(field, "outputs.artifacts."); ok {
		return artifactValue(outputs.Artifacts, name)
	}
	name, ok := strings.CutPrefix(field, "outputs.parameters.")
	if !ok {
		return "", tmpl.Absent
	}
	if value, state := parameterValue(outputs.Parameters, name); state == tmpl.Present || !node.Phase.Settled() {
		return value, state
	}
	if declared := workflow.FindParameter(f.declaredOutputs(m, node), name); declared != nil && declared.ValueFrom != nil && declared.ValueFrom.Default != nil {
		return expandLeniently(string(*declared.ValueFrom.Default), f.pass.globals), tmpl.Present
	}
	return "", tmpl.Absent
}

// lastAttempt returns the latest attempt of a Retry node, whose ID leads to the pod that ran. Any other node is its own.
func (p *pass) lastAttempt(node *workflow.Node) *workflow.Node {
	if node.Type != workflow.NodeRetry {
		return node
	}
	attempts := p.children(node, (*workflow.Node).IsAttempt)
	if len(attempts) == 0 {
		return node
	}
	return p.nodes[attempts[len(attempts)-1]]
}

func timeVariable(t metav1.Time) (string, tmpl.State) {
	if t.IsZero() {
		return "", tmpl.Absent
	}
	return t.UTC().Format(time.RFC3339), tmpl.Present
}

// selfScope is the scope of a member's hooks, in which the member's name means
// one node: for a loop, the item that the hook belongs to.
type selfScope struct {
	tmpl.Scope
	call   *call
	nodeID string
}

func (s selfScope) Lookup(name string) (string, tmpl.State) {
	f := s.call.frame
	if m, field, ok := f.member(name); ok && m.step == s.call.step && field != "" {
		return f.nodeVariable(m, field, f.pass.nodes[s.nodeID])
	}
	return s.Scope.Lookup(name)
}

// succeed ends the frame well, unless its outputs cannot be computed.
func (f *frame) succeed(exits func() []string) {
	p := f.pass
	if f.lostDaemon != nil {
		f.fail(workflow.Failed, f.lostMessage(), exits)
		return
	}
	if !f.retire() {
		return
	}
	outputs, err := p.computeOutputs(f.template, f)
	if err != nil && p.mustWait(err) && !p.halted(f.call.onExit) {
		return
	}
	p.edit(f.nodeID).OutboundNodes = exits()
	if err != nil {
		p.finish(f.nodeID, workflow.Error, p.explain(err))
		return
	}
	p.setOutputs(f.nodeID, outputs)
	p.finish(f.nodeID, workflow.Succeeded, "")
}

// fail ends the frame badly. A failFast or a limit is a better reason than any one child.
func (f *frame) fail(phase workflow.Phase, message string, exits func() []string) {
	p := f.pass
	switch halted := p.halted(f.call.onExit); {
	case !f.retire():
		return
	case p.failingFast(f) && !halted:
		p.finish(f.nodeID, workflow.Failed, failFastMessage)
		return
	case halted && p.halt.phase == workflow.Error:
		phase, message = p.halt.phase, p.halt.message
	}
	p.edit(f.nodeID).OutboundNodes = exits()
	p.finish(f.nodeID, phase, message)
}

// closedMessage says why a closed frame starts nothing more.
func (f *frame) closedMessage() string {
	if f.pass.halted(f.call.onExit) {
		return f.pass.halt.message
	}
	return failFastMessage
}

// excuses reports whether a member's failure is covered by its continueOn. A halt is never excused.
func (f *frame) excuses(step *workflow.Step, phase workflow.Phase) bool {
	return continuesOn(step, phase) && !f.pass.halted(f.call.onExit)
}

func continuesOn(step *workflow.Step, phase workflow.Phase) bool {
	on := step.ContinueOn
	return on != nil && (phase == workflow.Failed && on.Failed || phase == workflow.Error && on.Error)
}
