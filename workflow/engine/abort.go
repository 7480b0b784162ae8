package engine

import (
	"maps"
	"slices"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/steppod"
)

// AbortSafely is Abort, with the phase Error, for a workflow that can still be walked. If it has steps that
// shut down safely, this only begins its end, and Step does the rest. A second call waits for nothing.
func AbortSafely(in Input, message string) Result {
	p := newPass(in)
	p.abortSafely(message)
	p.summarize()
	return p.result()
}

// abortSafely stores its cause as a condition, from which each later pass derives a halt.
func (p *pass) abortSafely(message string) {
	if p.in.Workflow.Status.Phase != workflow.Running || p.aborting() != nil || !slices.Contains(p.wf.Finalizers, workflow.ShutdownFinalizer) {
		p.abort(workflow.Error, message)
		return
	}
	p.noteCondition(workflow.ConditionAborting, message)
	// The other steps end unread, as in any abort: their outputs may be what does not fit.
	for _, id := range slices.Sorted(maps.Keys(p.nodes)) {
		node := p.nodes[id]
		if !node.Type.HasPod() || node.Phase.Settled() || p.inCleanup(node) {
			continue
		}
		if pod := p.in.Pods[workflow.PodName(&p.wf.ObjectMeta, node)]; pod != nil && steppod.Shutdown(pod) == nil {
			p.finish(id, workflow.Error, abortedMessage)
		}
	}
}

// aborting returns the halt of an abort that waits for steps to shut down, or nil.
func (p *pass) aborting() *halt {
	cause := p.wf.Status.FindCondition(workflow.ConditionAborting)
	if cause == nil {
		return nil
	}
	return &halt{phase: workflow.Error, message: cause.Message, podMessage: abortedMessage, unbornMessage: abortedMessage, final: true}
}
