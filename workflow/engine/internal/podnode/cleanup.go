package podnode

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/scope"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/state"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/templates"
	"github.com/tiphys-io/tiphys/workflow/engine/plan"
	"github.com/tiphys-io/tiphys/workflow/internal/annotated"
	"github.com/tiphys-io/tiphys/workflow/internal/steppod"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
	"github.com/tiphys-io/tiphys/workflow/reason"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// Cleanup is how the steps of a deleted workflow's cleanup are to run.
type Cleanup struct {
	annotated.OnDelete
	// Targets are the pods that the halt has spared. If there is one, a step runs as a command inside it.
	Targets []*corev1.Pod
}

// IsSpared reports whether a halt leaves the pod of a node running, given the template to spare, which may be "".
func IsSpared(node *workflow.Node, template string) bool {
	return template != "" && node.TemplateName == template && node.Phase == workflow.Running
}

// execInTarget decides for a step of the cleanup that runs inside another step's pod.
func execInTarget(h *handler) (wait.For, bool) {
	target, begun := reason.RunsInPod.Detail(h.Node.Message)
	if h.Cleanup == nil || !begun && (h.created || len(h.Cleanup.Targets) == 0) {
		return wait.For{}, false
	}
	if !begun {
		target = slices.MinFunc(h.Cleanup.Targets, func(a, b *corev1.Pod) int {
			return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), strings.Compare(a.Name, b.Name))
		}).Name
		h.Workflow.Nodes.Move(h.id, func(node *workflow.Node) {
			node.Phase, node.Message = workflow.Running, reason.RunsInPod.Message(target)
		})
	}
	if result, done := h.Facts.Execs[h.id]; done {
		recordExec(h.Step, target, result)
		return wait.For{}, true
	}
	if h.Facts.Pods[target] == nil { // its name is from the status, where anyone can write any pod's
		if h.Facts.ConfirmGone(target) == nil {
			recordExec(h.Step, target, facts.ExecResult{Err: errors.New("the workflow has no such pod")})
			return wait.For{}, true
		}
		waits, _ := h.EnforceLimits(nil)
		return waits.And(wait.On(wait.Lookup)), true
	}
	command, source, err := commandOf(h.Invocation)
	if err != nil {
		return h.WaitOrFail(h.id, err), true
	}
	waits, expired := h.EnforceLimits(nil)
	if !expired {
		h.After.Exec = append(h.After.Exec,
			plan.Exec{Key: h.id, NodeID: h.id, Pod: target, Container: h.Cleanup.Container, Command: command, Stdin: source})
	}
	return waits.And(wait.On(wait.Pod)), true
}

func recordExec(s *Step, target string, result facts.ExecResult) {
	if result.Err != nil {
		s.Fail(s.Node.ID, fmt.Errorf("cannot run the command in pod %s: %w", target, result.Err))
		return
	}
	s.Workflow.SetOutputs(s.Node.ID, &workflow.Outputs{ExitCode: new(strconv.Itoa(result.ExitCode))})
	if result.ExitCode == 0 {
		s.finish(workflow.Succeeded, "ran in pod "+target)
		return
	}
	message := fmt.Sprintf("exit code %d in pod %s: %s", result.ExitCode, target, strings.TrimSpace(result.Stderr))
	s.finish(workflow.Failed, strings.ToValidUTF8(strings.TrimSuffix(message, ": "), ""))
}

// commandOf returns what a container or script template runs, with no kubelet to escape it for.
func commandOf(in *scope.Invocation) (command []string, source string, err error) {
	container := in.Template.Container
	if script := in.Template.Script; script != nil {
		container = &script.Container
		source, err = tmpl.Expand(script.Source, in)
		if err != nil {
			return nil, "", fmt.Errorf("script.source: %w", err)
		}
	}
	if container == nil || len(container.Command) == 0 {
		return nil, "", errors.New("a cleanup that runs in another pod needs a container or script with a command")
	}
	for _, written := range slices.Concat(container.Command, container.Args) {
		word, err := tmpl.Expand(written, in)
		if err != nil {
			return nil, "", fmt.Errorf("command: %w", err)
		}
		command = append(command, word)
	}
	return command, source, nil
}

// fitToCleanup leaves the owner reference off the pods that a cleanup depends on,
// and makes a cleanup's pod stand in for a target that has ended.
func fitToCleanup(s *Step, request *steppod.Request) error {
	if s.Cleanup == nil {
		annotations := s.Workflow.Annotations
		target, _, _ := strings.Cut(annotations[workflow.AnnotationOnDeleteTarget], "/")
		if target != "" && target == s.Node.TemplateName && annotated.WantsCleanup(annotations) {
			request.Detached = workflow.DetachedTarget
		}
		return nil
	}
	request.Detached = workflow.DetachedForCleanup
	if !s.Cleanup.Exec {
		return nil
	}
	command, source, err := commandOf(s.Invocation)
	if err != nil {
		return err
	}
	target, err := InvokeTarget(s.State, s.Cleanup.Target, s.Node)
	if err != nil {
		return fmt.Errorf("%s: %w", workflow.AnnotationOnDeleteTarget, err)
	}
	request.Template, request.Scope = target.Template, scope.Blanks{Scope: target}
	request.StandIn = &steppod.StandIn{Container: s.Cleanup.Container, Command: command, Source: source}
	return nil
}

// InvokeTarget gives a cleanup's target template the inputs that it last ran with, or else the workflow's arguments.
func InvokeTarget(s *state.State, name string, node *workflow.Node) (*scope.Invocation, error) {
	template, _, err := s.Templates.Resolve(templates.Own, templates.Target{Name: name})
	if err != nil {
		return nil, err
	}
	var last *workflow.Node
	for _, ran := range s.Workflow.Nodes.All() {
		if ran.Type != workflow.NodePod || ran.TemplateName != name || s.Workflow.InCleanup(ran) {
			continue
		}
		if last == nil || cmp.Or(ran.StartedAt.Compare(last.StartedAt.Time), strings.Compare(ran.Name, last.Name)) > 0 {
			last = ran
		}
	}
	in := s.Values.Invoke(&scope.Caller{Scope: s.Values.Globals}, template, templates.Own, node)
	in.Inputs = workflow.Arguments{}
	if last != nil {
		in.Inputs = ptr.Deref(last.Inputs, workflow.Arguments{})
	} else {
		_, _ = in.Bind() // an input with no value matters only to the command, which does not run
	}
	return in, nil
}
