package engine

import (
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/lazymap"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/steppod"
)

const podDeletedMessage = steppod.DeletedMessage

// runPod mirrors a node's pod, or asks for it. An outcome that exists is
// recorded before any halt or timeout is considered, so none is lost to a race.
func (p *pass) runPod(s *templateScope) {
	name := workflow.PodName(&p.wf.ObjectMeta, s.node)
	pod := p.in.Pods[name]
	if pod != nil && !workflow.SameRun(&p.wf.ObjectMeta, pod) {
		pod = nil
	}
	p.addMembers(s)
	if pod != nil && Replaced(s.node, pod) {
		if p.halted(s.call.onExit) {
			p.finish(s.node.ID, p.halt.phase, p.halt.unbornMessage)
		} else if _, expired := p.enforceLimits(s, nil); !expired {
			p.waiting = true
		}
		return
	}
	born := pod != nil || s.node.Phase == workflow.Running || p.in.Facts.Created[name]
	if p.followPod(s, name, pod, born); born {
		p.listUnreported(s)
	}
}

func (p *pass) followPod(s *templateScope, name string, pod *corev1.Pod, born bool) {
	id := s.node.ID
	if p.runStop(s, name, pod) || p.runDrain(s, name, pod) || p.cleaning() && p.cleanup.runByExec(s, born) {
		return
	}
	if pod != nil {
		if known := p.observe(s, pod); !known || p.nodes[id].Phase.Settled() {
			return
		}
	}
	if born && pod == nil && p.in.Facts.Gone[name] && !p.halted(s.call.onExit) {
		p.finish(id, workflow.Error, podDeletedMessage)
		return
	}
	if born && pod == nil && !p.in.Facts.Gone[name] { // absence from a cache proves nothing
		p.needs.Pods = append(p.needs.Pods, name)
		p.waiting = true
		return
	}
	if p.halted(s.call.onExit) && !p.cleanup.spares(id, pod) {
		switch {
		case serving(p.nodes[id]):
			p.cut(id, pod, workflow.Succeeded, "")
		case born:
			p.cut(id, pod, p.halt.phase, p.halt.podMessage)
		default:
			p.finish(id, p.halt.phase, p.halt.unbornMessage)
		}
		return
	}
	if p.retired(s) && !p.halted(s.call.onExit) { // one that the halt has spared is the cleanup's target
		p.cut(id, pod, workflow.Succeeded, "")
		return
	}
	deadline, expired := p.enforceLimits(s, pod)
	switch {
	case expired:
	case serving(p.nodes[id]): // it would be waited for in vain
	case born:
		p.waiting = true
	case !p.suspended():
		p.request(s, name, deadline)
	}
}

// assess reads a pod, and asks for its log if the outcome is in there.
func (p *pass) assess(pod *corev1.Pod) steppod.Outcome {
	var log *steppod.Log
	if fact, ok := p.in.Facts.Logs[pod.Name]; ok {
		log = (*steppod.Log)(&fact)
	}
	result := steppod.Assess(pod, log)
	if result.Overdue != nil && p.due(result.OverdueAt) {
		result = *result.Overdue
	}
	if need := result.NeedsLog; need != nil {
		p.needs.Logs = append(p.needs.Logs, LogNeed{Pod: pod.Name, Container: need.Container, Lines: need.Lines, Growing: need.Growing})
		p.waiting = true
	}
	return result
}

// observe copies a pod's state to its node. It returns false if the pod has ended, and its outputs are being read or it is being replaced.
func (p *pass) observe(s *templateScope, pod *corev1.Pod) bool {
	id, result := s.node.ID, p.assess(pod)
	if p.replace(s, pod, &result) {
		return false
	}
	if pod.Spec.NodeName != s.node.HostNodeName || s.node.RestartingPodUID != "" {
		node := p.edit(id)
		node.HostNodeName, node.RestartingPodUID = pod.Spec.NodeName, ""
	}
	switch {
	case result.NeedsLog != nil:
	case result.Phase.Finished():
		if result.Foreign && !p.completeForeign(id, &result) {
			return false
		}
		if isDaemon(s.template) && result.Phase == workflow.Succeeded {
			result.Phase, result.Message = workflow.Failed, "the daemon exited while it was still needed"
		}
		p.record(s, &result)
	case result.Phase == workflow.Running || s.node.Phase == workflow.Pending:
		p.observeMembers(id, result.Members)
		p.setPhase(id, result.Phase, clip(result.Message))
		p.followProgress(id, pod)
		if result.Ready && isDaemon(s.template) {
			p.markServing(id, result.PodIP)
		}
	}
	return true
}

// request asks for a node's pod to be created.
func (p *pass) request(s *templateScope, name string, deadline time.Time) {
	id := s.node.ID
	refusal, refused := p.in.Facts.CreateErrors[name]
	if refusal.Permanent {
		p.finish(id, workflow.Error, refusal.Message)
		return
	}
	if p.in.MaxCreates > 0 && len(p.create) >= p.in.MaxCreates {
		p.moreCreates, p.waiting = true, true
		return
	}
	pod, err := p.build(s, name, deadline)
	if p.waitForEntrypoint(id, err) {
		return
	}
	if err != nil {
		if !p.mustWait(err) {
			p.fail(id, err)
		}
		return
	}
	if refused {
		p.setPhase(id, workflow.Pending, clip(refusal.Message))
	}
	p.create = append(p.create, pod)
	p.waiting = true
}

func (p *pass) build(s *templateScope, name string, deadline time.Time) (*corev1.Pod, error) {
	if pod := p.built[name]; pod != nil {
		return pod, nil
	}
	c := s.call
	request := p.newRequest(s)
	request.Name, request.OnExit, request.CaptureResult, request.AvoidHosts = name, c.onExit, wantsResult(s), c.avoidHosts()
	request.Admission, request.Deadline = p.in.Facts.Admission.of(name), deadline
	if err := p.planTransfers(request, s); err != nil {
		return nil, err
	}
	if err := p.placeInLifecycle(request, s); err != nil {
		return nil, err
	}
	if c.frame != nil {
		request.Boundary = c.frame.template
	}
	if len(p.in.Facts.Entrypoints) > 0 {
		request.Entrypoints = make(map[string]steppod.Entrypoint, len(p.in.Facts.Entrypoints))
		for image, entrypoint := range p.in.Facts.Entrypoints {
			request.Entrypoints[image] = steppod.Entrypoint(entrypoint)
		}
	}
	if !deadline.IsZero() {
		request.Remaining = deadline.Sub(p.in.Now)
	}
	pod, err := steppod.Build(request)
	if err == nil {
		err = p.in.Settings.Admit(pod.Namespace, &pod.Spec)
	}
	if err != nil {
		return nil, err
	}
	lazymap.Set(&p.built, name, pod)
	return pod, nil
}

func (p *pass) newRequest(s *templateScope) *steppod.Request {
	settings := &p.in.Settings
	return &steppod.Request{
		Workflow: p.wf, Node: s.node, Template: s.template, Scope: s,
		SharedScope: s.sharedScope(), VolumeScope: volumeScope{s},
		MainContainer: settings.MainContainer, Volumes: p.wf.Status.PersistentVolumeClaims,
		Executor: steppod.Executor{
			Image: settings.ExecutorImage, AgentImage: settings.AgentImage, PullPolicy: settings.PullPolicy,
			Defaults: settings.Executor, StoreURL: settings.StoreURL, StoreCA: settings.StoreCA,
		},
	}
}

// wantsResult reports whether a step's outputs.result is to be captured. Whoever finds it in a cache may read it.
func wantsResult(s *templateScope) bool { return s.template.Memoize != nil || readsResult(s) }

// readsResult reports whether anything in this workflow reads a step's outputs.result.
func readsResult(s *templateScope) bool {
	c := s.call
	return c.step != nil && c.frame.layout.wantsResult(c.step.Name) ||
		s.template.Metrics != nil && strings.Contains(marshal(s.template.Metrics), "outputs.result")
}

// avoidHosts are those of the nearest enclosing attempt that has any.
func (c *call) avoidHosts() []string {
	for ; ; c = c.frame.call {
		if c.attempt != nil && len(c.attempt.avoidHosts) > 0 {
			return c.attempt.avoidHosts
		}
		if c.frame == nil {
			return nil
		}
	}
}
