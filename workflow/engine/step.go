// Package engine decides what a workflow does next.
//
// Step is a pure function: it reads a workflow and facts about the world, and
// returns a new workflow and actions as plain data. It does no I/O, reads no
// clock and never changes its input.
//
// A call to a template passes through layers, outermost first: loop (loop.go),
// condition and hooks (invoke.go, hooks.go), admission (admit.go), locks
// (locks.go), memoization (memoize.go) and retry (retry.go). It ends in the
// one handler of its kind: pod.go, suspend.go, steps.go or dag.go.
// Safe shutdown (drain.go) and cleanup on deletion
// (cleanup.go) hold the workflow with finalizers (hold.go).
package engine

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/steppod"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
	"github.com/tiphys-io/tiphys/workflow/validate"
)

// Input is all that Step may look at.
type Input struct {
	// Workflow has its nodes expanded.
	Workflow *workflow.Workflow
	// UnknownFields are those of the stored spec that Workflow's type lacks.
	UnknownFields validate.Problems
	// Pods are the workflow's pods that are not yet released, by name.
	Pods  map[string]*corev1.Pod
	Facts Facts
	Now   time.Time

	Settings Settings
	// MaxCreates caps Result.Create. Zero means no cap.
	MaxCreates int
}

// Step advances a workflow until nothing more can move. Given its own output
// and the same facts, it changes nothing.
func Step(in Input) Result {
	p := newPass(in)
	if !p.wf.Status.Phase.Finished() || p.deleting() {
		p.advance()
	}
	p.hold()
	p.estimate()
	if p.change != Unchanged {
		p.summarize()
	}
	p.measureWorkflow()
	switch {
	case !p.globals.work.Spent():
		return p.result()
	case in.Workflow.Status.Phase.Finished(): // what was decided without the values is worth nothing
		return Abandon(in, tooCostlyMessage)
	}
	return Abort(in, workflow.Error, tooCostlyMessage)
}

var tooCostlyMessage = "the workflow is too costly: in one pass, its " + tmpl.ErrBudget.Error()

// Abort ends a workflow and each of its unfinished nodes with the given phase
// and message, and runs no exit handler. It is for faults that Step cannot see
// or cannot survive.
func Abort(in Input, phase workflow.Phase, message string) Result {
	p := newPass(in)
	p.abort(phase, message)
	p.summarize()
	return p.result()
}

// Abandon is Abort for a workflow that has ended: it gives up the cleanup, if one is due.
func Abandon(in Input, message string) Result {
	p := newPass(in)
	if p.cleanupDue() {
		p.abandonCleanup(message)
		p.summarize()
	}
	return p.result()
}

// TrimPod drops, in place, all of a pod that the engine does not read.
func TrimPod(pod *corev1.Pod) { steppod.Trim(pod) }
