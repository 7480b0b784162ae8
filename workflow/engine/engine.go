// Package engine decides what a workflow does next.
//
// Step is a pure function: it reads a workflow and facts about the cluster, and returns a new workflow and
// actions as plain data. It does no I/O, reads no clock and changes nothing but a cache, which no result depends on.
// Its parts are under internal, and docs/architecture.md shows how they fit together.
package engine

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/halt"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/metrics"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/podnode"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/state"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/teardown"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/walk"
	"github.com/tiphys-io/tiphys/workflow/engine/platform"
	"github.com/tiphys-io/tiphys/workflow/internal/steppod"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
	"github.com/tiphys-io/tiphys/workflow/validate"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// Input is all that Step may look at.
type Input struct {
	// Workflow has its nodes expanded.
	Workflow *workflow.Workflow
	// UnknownFields are those of the stored spec that Workflow's type lacks.
	UnknownFields validate.Problems
	// Pods are the workflow's pods that are not yet released, by name.
	Pods  map[string]*corev1.Pod
	Facts facts.Facts
	Now   time.Time

	Settings platform.Settings
	// MaxCreates caps the pods that a result asks for, and in proportion the nodes that it adds. Zero means no cap.
	MaxCreates int
	// TooLarge, if set, names a limit on its size that the workflow has reached, and so ends it.
	// Its steps are stopped, their results are recorded, and its exit handlers run.
	TooLarge string
	// Cache may be nil.
	Cache *Cache
	// ChangedPods spares a step with a cache a look at each pod. It names those
	// that have come, changed or gone since the cache's last step, or is nil.
	ChangedPods sets.Set[string]
}

func (in *Input) newState(kept state.Kept) *state.State {
	s := state.New(in.Workflow, kept, &facts.Reader{Facts: &in.Facts, Pods: in.Pods}, &in.Settings, in.Now)
	s.Budget.MaxCreates = in.MaxCreates
	return s
}

var tooCostlyMessage = "the workflow is too costly: in one pass, its " + tmpl.ErrCostLimit.Error()

// Step advances a workflow until nothing more can move, or until it has done all that one step may and waits for its Turn.
// Short of that, it changes nothing if it is given its own output and the same facts.
func Step(in Input) Result {
	s, walks := in.Cache.resume(&in)
	walker := walk.New(s, walks)
	var progress advanced
	if !s.Workflow.Status.Phase.Finished() || s.Workflow.Deleting() {
		progress = advance(s, walker, &in)
	}
	if progress.outgrown { // without the nodes that it would have added
		in.TooLarge = tooManyNodes
		return Step(in)
	}
	explainReplacement(s.Workflow)
	podnode.SetShutdownConditions(s.Workflow)
	waits := progress.waits.And(teardown.SyncFinalizers(s)).And(walker.Agent.Settle())
	estimate(s)
	if changeOf(s.Workflow) != Unchanged {
		s.Workflow.Summarize()
	}
	metrics.SampleWorkflow(s)
	switch {
	case !s.Env.OverLimit():
		result := resultOf(s, waits)
		result.TimedOut = progress.timedOut
		in.Cache.keep(&in, s, walks, &result)
		return result
	case in.Workflow.Status.Phase.Finished(): // what was decided without the values is worth nothing
		return AbandonCleanup(in, tooCostlyMessage)
	}
	return Abort(in, workflow.Error, tooCostlyMessage)
}

// Abort ends a workflow and each of its unsettled nodes with the given phase and
// message, and runs no exit handler. It is for faults that Step cannot see or cannot survive.
func Abort(in Input, phase workflow.Phase, message string) Result {
	s := in.newState(state.Kept{})
	s.Workflow.Abort(phase, message)
	s.Workflow.Summarize()
	return resultOf(s, wait.For{})
}

// AbortSafely is Abort, with the phase Error, for a workflow that can still be walked. If it has steps that
// shut down safely, this only begins its end, and Step does the rest. A second call waits for nothing.
func AbortSafely(in Input, message string) Result {
	s := in.newState(state.Kept{})
	halt.AbortSafely(s.Workflow, in.Pods, message)
	s.Workflow.Summarize()
	return resultOf(s, wait.For{})
}

// AbandonCleanup is Abort for a workflow that has ended: it gives up the cleanup, if one is due.
func AbandonCleanup(in Input, message string) Result {
	s := in.newState(state.Kept{})
	if teardown.CleanupIsDue(s.Workflow) {
		teardown.Abandon(s, message)
		s.ResetRequests()
		s.Workflow.Summarize()
	}
	return resultOf(s, wait.For{})
}

// EndDeleted returns a workflow as the record of its deletion shows it: Failed, with every node that had yet to end.
func EndDeleted(wf *workflow.Workflow, at time.Time) *workflow.Workflow {
	return Abort(Input{Workflow: wf, Now: at}, workflow.Failed, halt.DeletedMessage).Workflow
}

// TrimPod drops, in place, all of a pod that the engine does not read.
func TrimPod(pod *corev1.Pod) { steppod.Trim(pod) }

// Unschedulable reports whether the scheduler has found no Node for a pod.
func Unschedulable(pod *corev1.Pod) bool { return steppod.Unschedulable(pod) }
