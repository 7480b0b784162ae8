// Package podnode is the handler of a node that runs in a pod. It asks for the pod, mirrors it, and stops it.
// HTTP and plugin steps share the workflow's agent pod, and have rules of their own in agent.go.
package podnode

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/graph"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/halt"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/scope"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/state"
	"github.com/tiphys-io/tiphys/workflow/reason"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// Step is an unsettled node with a pod, and what the nodes around it mean for it.
type Step struct {
	*state.State
	*scope.Invocation

	// Halt is nil unless one applies to this step.
	Halt *halt.Halt
	// Spare names a template whose running pods the halt leaves alone, so that the cleanup can run in one.
	Spare string
	// Cleanup is set if the step is part of one.
	Cleanup *Cleanup

	Suspended, InExitHandler bool
	// DaemonsNotNeeded is set if the Steps or DAG node around the step waits only for its daemons to end.
	DaemonsNotNeeded bool
	// AttemptDeadline is the end of the retry strategy's maxDuration, or zero.
	AttemptDeadline time.Time
	AvoidHosts      []string
	// Built keeps the pods that are to be created from one walk to the next, by name.
	Built map[string]*corev1.Pod
	// Agent is kept from one walk to the next too.
	Agent *AgentPod
}

// handler is a step with its pod.
type handler struct {
	*Step
	id, podName string
	// pod is nil unless the cache, or a live read, has shown it.
	pod *corev1.Pod
	// created is set if the pod exists, or once did.
	created bool
}

// A rule looks at one thing that may be the matter with a step. If that decides what happens now, the later rules are left out.
type rule func(*handler) (waits wait.For, decided bool)

// rules come in this order. An outcome that exists is recorded before any halt or time limit, so none is lost to a race.
var rules = []rule{
	awaitReplacement,
	followStop,
	followShutdown,
	execInTarget,
	observe,
	missPod,
	obeyHalt,
	retireDaemon,
	enforceLimits,
	awaitEnd,
	create,
}

// FindPod returns the name of the step's pod, and the pod if it is in sight.
func (s *Step) FindPod() (name string, pod *corev1.Pod) {
	meta := &s.Workflow.ObjectMeta
	name = workflow.PodName(meta, s.Node)
	if pod = s.Facts.Pods[name]; pod == nil || !workflow.SameRun(meta, pod) {
		return name, nil
	}
	return name, pod
}

// Run moves a step as far as it can go.
func Run(step *Step) wait.For {
	h := &handler{Step: step, id: step.Node.ID}
	h.podName, h.pod = step.FindPod()
	h.created = h.pod != nil || step.Node.Phase == workflow.Running || step.Facts.Created[h.podName]
	replaced := h.pod != nil && step.Node.Replaces(h.pod)
	if step.Node.Type != workflow.NodePod {
		if waits, decided := followArgosAgent(h); decided {
			return waits
		}
		if usesAgent(h) {
			return h.follow(agentRules)
		}
	}
	addContainers(step)
	waits := h.follow(rules)
	if h.created && !replaced {
		listUnreported(step)
	}
	return waits
}

func (h *handler) follow(rules []rule) (waits wait.For) {
	for _, rule := range rules {
		more, decided := rule(h)
		waits = waits.And(more)
		if decided {
			break
		}
	}
	return waits
}

// node returns the step's node as it is now.
func (s *Step) node() *workflow.Node { return s.Workflow.Nodes.Get(s.Node.ID) }

func (s *Step) finish(phase workflow.Phase, message string) *workflow.Node {
	return s.Workflow.Nodes.Finish(s.Node.ID, phase, message)
}

func (s *Step) isDaemon() bool { return ptr.Deref(s.Template.Daemon, false) }

// missPod decides for a step whose pod was created and is not in sight.
func missPod(h *handler) (wait.For, bool) {
	switch {
	case !h.created || h.pod != nil:
		return wait.For{}, false
	case h.Facts.ConfirmGone(h.podName) != nil:
		return wait.On(wait.Lookup), true
	case h.Halt != nil:
		return wait.For{}, false
	}
	h.finish(workflow.Error, reason.PodDeleted.Message())
	return wait.For{}, true
}

func obeyHalt(h *handler) (wait.For, bool) {
	switch node := h.node(); {
	case h.Halt == nil || h.pod != nil && IsSpared(node, h.Spare):
		return wait.For{}, false
	case graph.IsReadyDaemon(node):
		h.stop(h.pod, workflow.Succeeded, "")
	case h.created:
		h.stop(h.pod, h.Halt.Phase, h.Halt.PodMessage)
	default:
		h.finish(h.Halt.Phase, h.Halt.NoPodMessage)
	}
	return wait.For{}, true
}

// retireDaemon stops a daemon that nothing needs any more. One that is no step or task has nobody to serve.
func retireDaemon(h *handler) (wait.For, bool) {
	notNeeded := h.DaemonsNotNeeded
	if h.Caller.Step == nil {
		notNeeded = graph.IsReadyDaemon(h.node())
	}
	if !h.isDaemon() || !notNeeded || h.Halt != nil { // one that the halt has spared is the cleanup's target
		return wait.For{}, false
	}
	h.stop(h.pod, workflow.Succeeded, "")
	return wait.For{}, true
}

func awaitEnd(h *handler) (wait.For, bool) {
	switch {
	case graph.IsReadyDaemon(h.node()): // it never ends by itself
		return wait.For{}, true
	case h.created:
		return wait.On(wait.Pod), true
	}
	return wait.For{}, false
}
