package engine

import (
	"fmt"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/halt"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/prepare"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/state"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/takeover"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/teardown"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/walk"
	"github.com/tiphys-io/tiphys/workflow/reason"
	"github.com/tiphys-io/tiphys/workflow/validate"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// advanced is where a workflow stands once nothing more can move.
type advanced struct {
	waits    wait.For
	timedOut bool
	// outgrown is set if the workflow has too many nodes, or is sure to, and has yet to be halted for that.
	outgrown bool
}

var tooManyNodes = fmt.Sprintf("it would have more than %d nodes; split it into several workflows", workflow.MaxNodes)

// advance starts the workflow if it has yet to, and walks it until a walk moves nothing.
// Only that walk's needs and actions count.
func advance(s *state.State, walker *walk.Walker, in *Input) advanced {
	if waits := getReady(s, in.UnknownFields); waits.Any() {
		return advanced{waits: waits}
	}
	wf := s.Workflow
	if in.TooLarge != "" {
		halt.ForSize(wf, in.TooLarge)
	}
	timedOut := false
	for !isOver(s) {
		s.ResetRequests()
		moves := walker.Moves()
		last := walkOnce(s, walker)
		timedOut = timedOut || last.timedOut
		switch nodes := len(wf.Nodes.All()) + s.Backlog.Nodes; {
		case isOver(s):
		case nodes > workflow.MaxNodes && in.TooLarge == "" && halt.MayForSize(wf):
			return advanced{outgrown: true}
		case nodes > workflow.MaxNodes+workflow.MaxExitNodes && halt.Aborting(wf) == nil:
			giveUp(s, reason.TooLarge.Message(tooManyNodes))
		case walker.Moves() != moves:
			s.Values.FailOnMissingGlobals = false
		case last.waits.External():
			return advanced{waits: last.waits, timedOut: timedOut}
		case last.waits.Has(wait.GlobalOutput) && !s.Values.FailOnMissingGlobals:
			s.Values.FailOnMissingGlobals = true
		default:
			giveUp(s, "the workflow cannot go on: no unfinished node waits for a pod, a timer or a person; "+
				"were its spec or status edited?")
		}
	}
	s.ResetRequests()
	return advanced{timedOut: timedOut}
}

// isOver reports whether there is nothing left to walk.
func isOver(s *state.State) bool {
	return s.Workflow.Status.Phase.Finished() && !teardown.CleanupIsDue(s.Workflow)
}

// getReady starts the run, and returns what has to come before a walk.
func getReady(s *state.State, unknownFields validate.Problems) wait.For {
	switch wf := s.Workflow; {
	case wf.Status.Phase.Finished():
	case wf.Status.OffloadNodeStatusVersion != "":
		wf.Abort(workflow.Error, "status.offloadNodeStatusVersion: the nodes are in a database, "+
			"and the controller's config map has no key persistence")
	case wf.Status.Phase != workflow.Running:
		if waits := prepare.Start(s, unknownFields); waits.Any() {
			return waits
		}
	}
	prepare.AbortIfTemplateChanged(s)
	needs := &s.Facts.Needs
	if len(needs.Templates) > 0 {
		return wait.On(wait.Lookup)
	}
	if isOver(s) {
		return wait.For{}
	}
	if !s.Workflow.Starting {
		readArguments(s)
		if len(needs.ConfigMaps) > 0 {
			return wait.On(wait.Lookup)
		}
	}
	takeover.SyncOutputs(s.Workflow, s.Facts)
	if len(needs.TaskResults) > 0 {
		return wait.On(wait.Lookup)
	}
	return wait.For{}
}

// readArguments asks for the ConfigMaps behind the workflow's parameters.
// A walk without them would take a parameter for one that has no value.
func readArguments(s *state.State) {
	for _, parameter := range s.Workflow.Spec.Arguments.Parameters {
		if parameter.Value == nil && parameter.ValueFrom != nil {
			_, _ = s.Values.Globals.Argument(&parameter) // other errors are reported where the value is used
		}
	}
}

// walkOnce walks the workflow's own nodes, and then its cleanup if one is due.
func walkOnce(s *state.State, walker *walk.Walker) (result advanced) {
	wf, cleanup := s.Workflow, teardown.DueCleanup(s)
	if !wf.Status.Phase.Finished() {
		halted, deadline := halt.Of(wf)
		result.timedOut = halted != nil && reason.DeadlineExceeded.Is(halted.Message)
		result.waits = deadline.And(walker.Entrypoint(halted, cleanup.Spare()))
		if wf.Status.Phase.Finished() {
			return result
		}
	}
	if cleanup != nil {
		own := cleanup.Run(walker)
		if own.Has(wait.GlobalOutput) { // a spared target runs until the cleanup is done, so it is no reason to hope for one
			result.waits.Causes = 0
		}
		result.waits = result.waits.And(own)
	}
	if s.Facts.AwaitsValue() {
		result.waits = result.waits.And(wait.On(wait.Lookup))
	}
	return result
}

// giveUp ends the workflow, or if that has ended, its cleanup.
func giveUp(s *state.State, message string) {
	if s.Workflow.Status.Phase.Finished() {
		teardown.Abandon(s, message)
	} else {
		halt.AbortSafely(s.Workflow, s.Facts.Pods, message)
	}
}
