package podnode

import (
	"cmp"
	"fmt"

	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/internal/protocol/agentapi"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/jsontext"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/scope"
	"github.com/tiphys-io/tiphys/workflow/internal/steppod"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
	"github.com/tiphys-io/tiphys/workflow/reason"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// A step is stored as Running before the agent is given it, and the agent pod is replaced only while no HTTP step is Running.
// So no request is sent twice. A plugin is asked the same thing again and again anyway, so its steps move to the next pod.

// maxUnsent is the bytes of steps on their way to the agent beyond which the next one waits.
const maxUnsent = 4 << 20

// agentRules are the rules of a step in the agent pod.
var agentRules = []rule{
	takeAnswer,
	missAgent,
	haltInAgent,
	limitInAgent,
	awaitAgent,
	handOver,
}

// usesAgent reports whether an HTTP or plugin step is the agent pod's to run.
func usesAgent(h *handler) bool {
	_, refused := h.Facts.CreateErrors[h.podName]
	_, mayExist := h.Facts.MayLand[h.podName]
	switch {
	case h.Node.InAgent():
		return true
	case h.created || refused || mayExist || h.Node.RestartingPodUID != "" || reason.IsStopping(h.Node):
		return false
	case h.Cleanup != nil || h.Settings.NoAgentPod || h.Agent.link().Unreachable: // a cleanup's pod has the clones of its Secrets
		return false
	}
	var boundary *workflow.Template
	if frame := h.Caller.Frame; frame != nil {
		boundary = frame.Template
	}
	return len(h.AvoidHosts) == 0 && steppod.FitsAgentPod(&h.Workflow.Spec, h.Template, boundary) && h.Agent.hasSecretsOf(h.Invocation)
}

// takeAnswer decides if the agent has said how the step ended.
func takeAnswer(h *handler) (wait.For, bool) {
	h.State.Env.Varies()
	answer := h.Facts.Agent.Steps[h.id]
	if answer == nil || h.Node.Phase != workflow.Running || !answer.Phase.Finished() {
		return wait.For{}, false
	}
	recordAnswer(h, answer)
	return wait.For{}, true
}

func recordAnswer(h *handler, answer *agentapi.Answer) {
	showProgress(h.Step, answer.Progress)
	outputs := ptr.Deref(answer.Outputs, workflow.Outputs{})
	if h.Node.Type == workflow.NodeHTTP {
		record(h.Step, &steppod.Outcome{
			Phase: answer.Phase, Message: answer.Message, Result: outputs.Result,
			ResultTooLarge: answer.ResultTooLarge, Reported: outputs.Result != nil || answer.ResultTooLarge,
		})
		return
	}
	outputs = *outputs.DeepCopy()
	for _, declared := range h.Template.Outputs.Parameters { // a plugin may also give those that are not declared
		output := scope.NewOutput(&declared, nil, h.Invocation)
		if given := workflow.FindParameter(outputs.Parameters, output.Name); given != nil {
			given.GlobalName = cmp.Or(output.GlobalName, given.GlobalName)
		} else if value, err := h.Values.Parameter(&declared, h.Invocation); err == nil {
			outputs.Parameters = append(outputs.Parameters, scope.NewOutput(&declared, &value, h.Invocation))
		}
	}
	if answer.Outputs != nil || len(outputs.Parameters) > 0 {
		h.Workflow.SetOutputs(h.id, &outputs)
	}
	h.finish(answer.Phase, answer.Message)
}

// missAgent decides for a step that has lost the agent pod, unless it can wait for the next.
func missAgent(h *handler) (wait.For, bool) {
	agent, name := h.Agent, workflow.AgentPodName(h.Workflow.Name)
	running := h.Node.Phase == workflow.Running
	switch {
	case agent.pod == nil && (running || h.Facts.Created[name] && h.Halt == nil) && h.Facts.ConfirmGone(name) != nil:
		return wait.On(wait.Lookup), true
	case agent.pod != nil && !agent.state.Ended:
	case h.Node.MayBeSent() && !agent.state.Idle:
		h.finish(workflow.Error, "the agent pod has ended, and the request may have been sent: "+
			cmp.Or(agent.state.Message, reason.PodDeleted.Message()))
		return wait.For{}, true
	case agent.hasFailed() && h.Workflow.Nodes.Stored(h.id) != nil:
		h.finish(workflow.Error, "the agent pod has failed: "+agent.state.Message)
		return wait.For{}, true
	case running:
		h.Node = h.Workflow.Nodes.Move(h.id, func(node *workflow.Node) { node.Phase, node.Message = workflow.Pending, "" })
	}
	return wait.For{}, false
}

func haltInAgent(h *handler) (wait.For, bool) {
	switch {
	case h.Halt == nil:
		return wait.For{}, false
	case h.Node.Phase == workflow.Running:
		h.finish(h.Halt.Phase, h.Halt.PodMessage)
	default:
		h.finish(h.Halt.Phase, h.Halt.NoPodMessage)
	}
	return wait.For{}, true
}

// limitInAgent also stands in for the kubelet, which enforces activeDeadlineSeconds for a step with a pod of its own.
func limitInAgent(h *handler) (wait.For, bool) {
	waits, expired := h.EnforceLimits(nil)
	if expired || h.Template.ActiveDeadlineSeconds == nil {
		return waits, expired
	}
	seconds, err := scope.Integer("activeDeadlineSeconds", h.Template.ActiveDeadlineSeconds, h.Invocation)
	if err != nil {
		return h.WaitOrFail(h.id, err), true
	}
	deadline := h.Node.StartedAt.Add(tmpl.Seconds(int64(seconds)))
	if h.Workflow.Reached(deadline) {
		h.finish(workflow.Failed, steppod.DeadlineMessage)
		return wait.For{}, true
	}
	return waits.And(wait.Deadline(deadline)), false
}

// awaitAgent decides for a Pending step until the agent can take it.
func awaitAgent(h *handler) (wait.For, bool) {
	if h.Node.Phase != workflow.Pending {
		return wait.For{}, false
	}
	if h.Suspended {
		return wait.On(wait.Person), true
	}
	can, message, err := h.Agent.canTake(h)
	switch {
	case err != nil:
		return h.WaitOrFail(h.id, err), true
	case can:
		return wait.For{}, false
	}
	h.Backlog.Waiting++
	h.Workflow.Nodes.SetPhase(h.id, workflow.Pending, message)
	return wait.On(wait.Pod), true
}

// handOver gives the agent a step that it lacks, and shows what has come of it.
func handOver(h *handler) (wait.For, bool) {
	link := h.Agent.link()
	answer, held := link.Steps[h.id]
	asked := &h.After.Agent
	asked.Wanted = true
	if !held && link.Connected && link.Unsent+asked.Size < maxUnsent {
		step, err := agentStep(h.Invocation)
		if err != nil {
			return h.WaitOrFail(h.id, err), true
		}
		asked.Start = append(asked.Start, step)
		asked.Size += step.Size
		if h.Node.Phase == workflow.Pending {
			h.Workflow.Nodes.Move(h.id, func(node *workflow.Node) { node.Phase, node.Message = workflow.Running, "" })
		}
	}
	message := ""
	switch {
	case link.Err != nil:
		message = cannotReach(link.Err)
	case answer != nil:
		message = answer.Message
		showProgress(h.Step, answer.Progress)
	default:
		h.Backlog.Waiting++
	}
	h.Workflow.Nodes.SetPhase(h.id, h.node().Phase, message)
	return wait.On(wait.Pod), true
}

func agentStep(in *scope.Invocation) (agentapi.Step, error) {
	// A template's other fields are the controller's business, and some have tags that only it can fill in.
	t := in.Template
	part := &workflow.Template{HTTP: t.HTTP}
	if t.HTTP == nil {
		part = &workflow.Template{Name: t.Name, Plugin: t.Plugin, Outputs: t.Outputs, Metadata: t.Metadata}
	}
	part, err := tmpl.ExpandAll(part, in)
	if err != nil {
		return agentapi.Step{}, err
	}
	step := agentapi.Step{ID: in.Node.ID, HTTP: part.HTTP}
	if t.HTTP == nil {
		part.Inputs, part.Annotations = in.Inputs, t.Annotations
		step.Plugin = part
	}
	if step.Size = len(jsontext.Encode(step)); step.Size > agentapi.MaxStep {
		return agentapi.Step{}, fmt.Errorf("with its tags filled in, the step is larger than %d MiB", agentapi.MaxStep>>20)
	}
	return step, nil
}

// followArgosAgent decides for a step that Argo's controller gave to its own agent, which goes on with it.
func followArgosAgent(h *handler) (wait.For, bool) {
	pod := h.Facts.Pods[workflow.ArgoAgentPodName(h.Workflow.Name)]
	if pod == nil {
		return wait.For{}, false
	}
	h.State.Env.Varies()
	h.Facts.Needs.TaskSet = true
	if h.Facts.TaskSet == nil {
		return wait.On(wait.Lookup), true
	}
	switch answer, held := h.Facts.TaskSet.Steps[h.id]; {
	case !held:
		return wait.For{}, false
	case answer != nil && answer.Phase.Finished():
		recordAnswer(h, answer)
		return wait.For{}, true
	case HasEnded(pod):
		h.finish(workflow.Error, "the agent pod that Argo made has ended, and the step may have been started")
		return wait.For{}, true
	}
	return h.follow([]rule{haltInAgent, limitInAgent}).And(wait.On(wait.Pod)), true
}
