package podnode

import (
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/scope"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/state"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/transfer"
	"github.com/tiphys-io/tiphys/workflow/internal/steppod"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// create asks for the step's pod.
func create(h *handler) (wait.For, bool) {
	refusal, refused := h.Facts.CreateErrors[h.podName]
	switch {
	case h.Suspended:
		return wait.On(wait.Person), true
	case refusal.Permanent:
		h.finish(workflow.Error, refusal.Message)
		return wait.For{}, true
	case !h.MayCreate(h.Built[h.podName] != nil):
		h.After.MoreCreates = true
		h.Backlog.Waiting++
		return wait.On(wait.Pod), true
	}
	pod, err := build(h)
	if err != nil {
		return notBuilt(h, err), true
	}
	if refused {
		h.Workflow.Nodes.SetPhase(h.id, workflow.Pending, refusal.Message)
	}
	grantStore(h)
	h.After.Create = append(h.After.Create, pod)
	return wait.On(wait.Pod), true
}

// notBuilt keeps the node Pending if all that its pod lacks may yet come, as an answer from a registry may.
func notBuilt(h *handler, err error) wait.For {
	if need, ok := errors.AsType[*steppod.NeedEntrypoint](err); ok {
		h.Facts.AskForEntrypoint(facts.EntrypointNeed(*need))
		return wait.On(wait.Lookup)
	}
	failure, ok := errors.AsType[*facts.RegistryUnavailable](err)
	if !ok {
		return h.WaitOrFail(h.id, err)
	}
	const message = "waiting for the registry to give the entrypoint of image %q, as the container has no command: %v"
	h.Workflow.Nodes.SetPhase(h.id, workflow.Pending, fmt.Sprintf(message, failure.Need.Image, failure.Err))
	if !h.Workflow.Reached(failure.RetryAt) {
		return wait.Until(failure.RetryAt)
	}
	h.Facts.AskForEntrypoint(failure.Need)
	return wait.On(wait.Lookup)
}

// conditionBucketIgnored names a bucket that a location gave without an endpoint, and that the repository's has replaced.
const conditionBucketIgnored workflow.ConditionType = "ArtifactBucketIgnored"

func build(h *handler) (*corev1.Pod, error) {
	if pod := h.Built[h.podName]; pod != nil {
		return pod, nil
	}
	cost := h.State.Env.Cost()
	request, warning, err := NewRequest(h.State, h.Invocation)
	if warning != "" && h.Workflow.Status.FindCondition(conditionBucketIgnored) == nil {
		h.Workflow.SetCondition(conditionBucketIgnored, warning)
	}
	if err != nil {
		return nil, err
	}
	request.Name = h.podName
	request.OnExit = h.InExitHandler
	request.AvoidHosts = h.AvoidHosts
	request.CaptureResult = h.Template.Memoize != nil || resultIsRead(h.Invocation) // whoever finds it in a cache may read it
	request.Admission = h.Facts.Admission.For(h.podName)
	request.Deadline = h.deadline()
	if !request.Deadline.IsZero() {
		request.Remaining = request.Deadline.Sub(h.Workflow.Now)
	}
	if frame := h.Caller.Frame; frame != nil {
		request.Boundary = frame.Template
	}
	for image, entrypoint := range h.Facts.Entrypoints {
		lazymap.Set(&request.Entrypoints, image, steppod.Entrypoint(entrypoint))
	}
	if err := fitToCleanup(h.Step, request); err != nil {
		return nil, err
	}
	pod, err := steppod.Build(request)
	if err != nil {
		return nil, err
	}
	if err := h.Settings.SetPluginImages(&pod.Spec); err != nil {
		return nil, err
	}
	if err := h.Settings.AdmitPod(pod.Namespace, &pod.Spec); err != nil {
		return nil, err
	}
	h.Built[h.podName] = pod
	h.ChargePod(cost)
	return pod, nil
}

// NewRequest describes the pod of an invocation, as far as that does not depend on when or why it runs.
// Beside an error, which is about an artifact, it returns the rest of the request.
func NewRequest(s *state.State, in *scope.Invocation) (request *steppod.Request, warning string, err error) {
	wf, settings := s.Workflow.Workflow, s.Settings
	request = &steppod.Request{
		Workflow: wf, Node: in.Node, Template: in.Template,
		// The settings that all steps share may name an input or a label that only some have.
		Scope: in, SharedScope: s.Values.Lenient(in, ""), VolumeScope: scope.Volumes{Invocation: in},
		MainContainer: settings.MainContainer, Volumes: wf.Status.PersistentVolumeClaims,
		Executor: steppod.Executor{
			Image: settings.ExecutorImage, AgentImage: settings.AgentImage, PullPolicy: settings.PullPolicy,
			Defaults: settings.Executor, StoreURL: settings.StoreURL, StoreCA: settings.StoreCA,
		},
	}
	planner := transfer.For(wf, in)
	request.Inputs, err = planner.Inputs()
	if err == nil {
		request.Outputs, request.Logs, err = planner.Outputs()
	}
	return request, planner.Warning, err
}
