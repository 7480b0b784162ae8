package engine

import (
	"strconv"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/draft"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/podnode"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/state"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/teardown"
	"github.com/tiphys-io/tiphys/workflow/engine/plan"
	"github.com/tiphys-io/tiphys/workflow/engine/reference"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// Result is a new state, and what to do before and after it is stored.
type Result struct {
	// Workflow shares whatever did not change with the input.
	Workflow *workflow.Workflow
	Change   Change
	// SpecChanged is set when the spec must be stored too: it has taken on defaults, or its arguments were pinned.
	SpecChanged bool
	// TimedOut is set when the workflow is past its deadline.
	TimedOut bool
	// ChangedNodes has the IDs of the nodes that were added, changed or removed.
	ChangedNodes []string
	// Transitions are the nodes whose phase changed, in order.
	Transitions []Transition

	Before plan.BeforeWrite
	After  plan.AfterWrite

	Needs facts.Needs
	// Wait is what the workflow waits for, and when to call Step again if nothing else happens.
	Wait wait.For
}

// Change says how much a step changed.
type Change int

const (
	// Unchanged means that there is nothing to store.
	Unchanged Change = iota
	// Cosmetic changes only keep people informed, as when a pod starts
	// running. No action depends on them, so storing them can wait.
	Cosmetic
	// Advanced means that work began or ended.
	Advanced
)

func changeOf(wf *draft.Draft) Change {
	switch {
	case wf.Moves() > 0:
		return Advanced
	case wf.Nodes.Changed():
		return Cosmetic
	}
	return Unchanged
}

// Transition is a node's change of phase. From is empty for a new node.
type Transition struct {
	From workflow.Phase
	Node *workflow.Node
}

func transitions(wf *draft.Draft) (changed []Transition) {
	for before, node := range wf.Nodes.Changes() {
		var from workflow.Phase
		if before != nil {
			from = before.Phase
		}
		if node != nil && node.Phase != from {
			changed = append(changed, Transition{From: from, Node: node})
		}
	}
	return changed
}

func resultOf(s *state.State, waits wait.For) Result {
	wf := s.Workflow
	s.Locks.Record()
	if phase := wf.Status.Phase; phase != "" {
		wf.SetLabel(workflow.LabelPhase, string(phase))
		wf.SetLabel(workflow.LabelCompleted, strconv.FormatBool(phase.Finished()))
		teardown.AwaitArchive(s)
	}
	// Its PersistentVolumeClaims hold data, so they stay until its end is stored.
	if wf.Status.Phase.Finished() && !wf.Stored.Status.Phase.Finished() && wf.Spec.PodDisruptionBudget != nil {
		s.Before.Discard = []reference.Object{{Kind: reference.PodDisruptionBudget, Name: wf.Name}}
	}
	releasable, statuses := podnode.Releasable(s)
	s.After.Release = append(releasable, s.After.Release...)
	s.After.Delete = append(s.Once.Delete, s.After.Delete...)
	s.After.Samples = append(s.Once.Samples, s.After.Samples...)

	result := Result{
		Change: changeOf(wf), ChangedNodes: wf.Nodes.ChangedIDs(), Transitions: transitions(wf),
		Before: s.Before, After: s.After, Needs: s.Facts.Needs, Wait: waits.And(statuses),
	}
	result.Workflow, result.SpecChanged = wf.Result()
	if result.Change == Unchanged {
		result.Workflow = wf.Stored
	}
	return result
}
