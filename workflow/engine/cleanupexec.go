package engine

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/steppod"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// execPrefix begins the message of a cleanup's node that has no pod of its own. The target's name follows.
const execPrefix = "running in pod "

// byExec reports whether the cleanup runs in its target, or may have to.
func (c *cleanup) byExec() bool {
	return c.config.Exec || c.config.Target != "" && c.pass.in.Facts.Namespace != NamespaceActive
}

// spares reports whether a halted node's pod is left running for the cleanup's sake. c may be nil.
func (c *cleanup) spares(id string, pod *corev1.Pod) bool {
	if c == nil || c.active || pod == nil || !c.byExec() {
		return false
	}
	if node := c.pass.nodes[id]; node.Phase != workflow.Running || node.TemplateName != c.config.Target {
		return false
	}
	c.targets = append(c.targets, pod)
	return true
}

// dropStoppedTargets leaves out those that were spared the halt, but not their own timeout.
func (c *cleanup) dropStoppedTargets() {
	c.targets = slices.DeleteFunc(c.targets, func(pod *corev1.Pod) bool {
		id := pod.Annotations[workflow.AnnotationNodeID]
		node := c.pass.nodes[id]
		return node == nil || node.Phase.Settled() || Stopping(node) || c.pass.drains[id]
	})
}

// runByExec runs a cleanup's node inside a target, and reports whether it does.
func (c *cleanup) runByExec(s *templateScope, born bool) bool {
	p, id := c.pass, s.node.ID
	target, begun := strings.CutPrefix(s.node.Message, execPrefix)
	if !begun {
		if born || len(c.targets) == 0 {
			return false
		}
		target = slices.MinFunc(c.targets, func(a, b *corev1.Pod) int {
			return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), strings.Compare(a.Name, b.Name))
		}).Name
		p.setPhase(id, workflow.Running, execPrefix+target)
		p.changed(Advanced)
	}
	if result, done := p.in.Facts.Execs[id]; done {
		p.recordExec(id, target, result)
		return true
	}
	if p.in.Pods[target] == nil { // its name is from the status, where anyone can write any pod's
		if p.in.Facts.Gone[target] {
			p.fail(id, fmt.Errorf("cannot run the command in pod %s: the workflow has no such pod", target))
		} else if _, expired := p.enforceLimits(s, nil); !expired {
			p.needs.Pods, p.waiting = append(p.needs.Pods, target), true
		}
		return true
	}
	command, source, err := commandOf(s)
	if err != nil {
		if !p.mustWait(err) {
			p.fail(id, err)
		}
		return true
	}
	if _, expired := p.enforceLimits(s, nil); !expired {
		p.execs = append(p.execs, Exec{Key: id, NodeID: id, Pod: target, Container: c.config.Container, Command: command, Stdin: source})
		p.waiting = true
	}
	return true
}

func (p *pass) recordExec(id, target string, result ExecResult) {
	if result.Err != nil {
		p.fail(id, fmt.Errorf("cannot run the command in pod %s: %w", target, result.Err))
		return
	}
	p.setOutputs(id, &workflow.Outputs{ExitCode: new(strconv.Itoa(result.ExitCode))})
	if result.ExitCode == 0 {
		p.finish(id, workflow.Succeeded, "ran in pod "+target)
		return
	}
	message := fmt.Sprintf("exit code %d in pod %s: %s", result.ExitCode, target, strings.TrimSpace(result.Stderr))
	p.finish(id, workflow.Failed, strings.ToValidUTF8(strings.TrimSuffix(message, ": "), ""))
}

// commandOf returns what a container or script template runs, with no kubelet to escape it for.
func commandOf(s *templateScope) (command []string, source string, err error) {
	container := s.template.Container
	if script := s.template.Script; script != nil {
		container = &script.Container
		if source, err = tmpl.Expand(script.Source, s); err != nil {
			return nil, "", fmt.Errorf("script.source: %w", err)
		}
	}
	if container == nil || len(container.Command) == 0 {
		return nil, "", errors.New("a cleanup that runs in another pod needs a container or script with a command")
	}
	command = slices.Concat(container.Command, container.Args)
	for i := range command {
		if command[i], err = tmpl.Expand(command[i], s); err != nil {
			return nil, "", fmt.Errorf("command: %w", err)
		}
	}
	return command, source, nil
}

// placeInLifecycle detaches the pods that a cleanup depends on, and makes a cleanup's pod stand in for a target that has ended.
func (p *pass) placeInLifecycle(request *steppod.Request, s *templateScope) error {
	if !p.cleaning() {
		target, _, _ := strings.Cut(p.wf.Annotations[workflow.AnnotationOnDeleteTarget], "/")
		if target != "" && target == s.node.TemplateName && wantsCleanup(p.wf) {
			request.Detached = workflow.DetachedTarget
		}
		return nil
	}
	request.Detached = workflow.DetachedForCleanup
	config := p.cleanup.config
	if !config.Exec {
		return nil
	}
	command, source, err := commandOf(s)
	if err != nil {
		return err
	}
	target, err := p.targetScope(config.Target, s.node)
	if err != nil {
		return fmt.Errorf("%s: %w", workflow.AnnotationOnDeleteTarget, err)
	}
	request.Template, request.Scope = target.template, blanks{target}
	request.StandIn = &steppod.StandIn{Container: config.Container, Command: command, Source: source}
	return nil
}

// targetScope gives the target template the inputs that it last ran with, or else the workflow's arguments.
func (p *pass) targetScope(name string, node *workflow.Node) (*templateScope, error) {
	template, _, err := p.templates.resolve(origin{}, target{name: name})
	if err != nil {
		return nil, err
	}
	scope := &templateScope{pass: p, template: template, node: node, call: &call{arguments: p.workflowArguments, scope: p.globals}}
	var last *workflow.Node
	for _, ran := range p.nodes {
		if ran.Type == workflow.NodePod && ran.TemplateName == name && !p.inCleanup(ran) &&
			(last == nil || cmp.Or(ran.StartedAt.Compare(last.StartedAt.Time), strings.Compare(ran.Name, last.Name)) > 0) {
			last = ran
		}
	}
	if last != nil {
		scope.inputs = last.Inputs
	} else {
		_ = p.bind(scope) // an input with no value matters only to the command, which does not run
	}
	return scope, nil
}

// blanks is a scope in which a variable with no value is empty. It is for building a pod whose command will not run.
type blanks struct{ tmpl.Scope }

func (b blanks) Lookup(name string) (string, tmpl.State) {
	value, state := b.Scope.Lookup(name)
	if state == tmpl.Absent && b.Children(name) == nil {
		return "", tmpl.Present
	}
	return value, state
}
