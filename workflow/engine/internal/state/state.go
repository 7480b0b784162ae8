// Package state puts together what one step of the engine reads and builds. It decides nothing.
package state

import (
	"time"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/draft"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/locking"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/scope"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/templates"
	"github.com/tiphys-io/tiphys/workflow/engine/plan"
	"github.com/tiphys-io/tiphys/workflow/engine/platform"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
	"github.com/tiphys-io/tiphys/workflow/nodename"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// State is shared by the parts that start, walk and tear down a workflow.
type State struct {
	Settings *platform.Settings
	Facts    *facts.Reader
	Env      *tmpl.Env
	// MaxCreates caps After.Create. Zero means no cap.
	MaxCreates int

	Workflow  *draft.Draft
	Templates *templates.Library
	Values    *scope.Resolver
	Locks     *locking.Ledger

	Before plan.BeforeWrite
	// After has the actions that each walk lists anew. Once has those that only the walk which made a change lists.
	After, Once plan.AfterWrite
}

// New returns the state of a step that has yet to change anything.
func New(wf *workflow.Workflow, reader *facts.Reader, settings *platform.Settings, now time.Time) *State {
	s := &State{Settings: settings, Facts: reader, Env: &tmpl.Env{Now: now}}
	s.ResetWorkflow(wf)
	return s
}

// ResetWorkflow starts again from a stored workflow. The needs and the actions stay.
func (s *State) ResetWorkflow(stored *workflow.Workflow) {
	s.Workflow = draft.New(stored, s.Env.Now)
	s.Values = scope.NewResolver(s.Workflow, scope.Cluster{Workflow: s.Workflow, Facts: s.Facts}, s.Env)
	s.Templates = templates.New(s.Workflow, s.Facts, s.Values.Globals)
	s.Locks = locking.NewLedger(s.Workflow, s.Facts, &s.After)
}

// ResetRequests discards the needs and the actions of a walk that a later change has made stale.
func (s *State) ResetRequests() {
	s.Facts.Needs = facts.Needs{}
	s.After = plan.AfterWrite{}
}

// Fail ends a node, and all inside it, with an error.
func (s *State) Fail(id string, err error) *workflow.Node {
	wf := s.Workflow
	node := wf.Nodes.Get(id)
	wf.Nodes.EndInside(node, workflow.Error, "an enclosing node failed")
	message := s.Values.Explain(err)
	switch {
	case !node.Type.HasPod() || node.Phase != workflow.Pending || node.Synchronization != nil:
	case node.Name == wf.Name:
		message = draft.EntryErrorPrefix + message
	case node.Name == nodename.Exit(wf.Name):
		message = draft.ExitErrorPrefix + message
	}
	return wf.Nodes.Finish(id, workflow.Error, message)
}

// WaitOrFail returns what could make an error go away. If there is nothing, it fails the node.
func (s *State) WaitOrFail(id string, err error) wait.For {
	waits := s.Values.WaitFor(err)
	if !waits.Any() {
		s.Fail(id, err)
	}
	return waits
}
