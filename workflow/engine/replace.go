package engine

import (
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/draft"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/state"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

// Replace stops a running workflow for a newer one of its concurrency group. It makes the edit
// that a client's stop makes, and adds a condition that says why. Step does the rest.
func Replace(in Input, group, by string) Result {
	wf := in.newState(state.Kept{}).Workflow
	wf.SetCondition(workflow.ConditionReplaced, reason.Replaced(group, by))
	next, _ := wf.Result()
	next.Spec.Shutdown = workflow.ShutdownStop
	return Result{Workflow: next, Change: Advanced, SpecChanged: true}
}

// explainReplacement gives a workflow that has just ended by Replace the message that names the newer one.
func explainReplacement(wf *draft.Draft) {
	if wf.Stored.Status.Phase != workflow.Running || !reason.Stopped(workflow.ShutdownStop).Is(wf.Status.Message) {
		return
	}
	if replaced := wf.Status.FindCondition(workflow.ConditionReplaced); replaced != nil {
		wf.EditStatus().Message = replaced.Message
	}
}
