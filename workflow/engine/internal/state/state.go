// Package state puts together what one step of the engine reads and builds, and bounds how much that is.
package state

import (
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/draft"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/graph"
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
	Budget   Budget

	Workflow  *draft.Draft
	Templates *templates.Library
	Values    *scope.Resolver
	Locks     *locking.Ledger
	// RecordedPods is as in Kept, until the pods to release are listed. From then on it is for the next step.
	RecordedPods sets.Set[string]

	Before plan.BeforeWrite
	// After has the actions that each walk lists anew. Once has those that only the walk which made a change lists.
	After, Once plan.AfterWrite
	Backlog     Backlog
}

// Kept is what one step hands on to the next. Each field may be nil, and is then derived from the workflow.
type Kept struct {
	Nodes     *graph.Graph
	Templates *templates.Library
	// RecordedPods names at least all the pods that the stored nodes have no more use for.
	RecordedPods sets.Set[string]
}

// New returns the state of a step that has yet to change anything.
func New(wf *workflow.Workflow, kept Kept, reader *facts.Reader, settings *platform.Settings, now time.Time) *State {
	s := &State{Settings: settings, Facts: reader, Env: &tmpl.Env{Now: now}}
	s.load(wf, kept)
	return s
}

// ResetWorkflow starts again from a stored workflow. The needs and the actions stay.
func (s *State) ResetWorkflow(stored *workflow.Workflow) { s.load(stored, Kept{}) }

func (s *State) load(stored *workflow.Workflow, kept Kept) {
	s.Workflow = draft.New(stored, kept.Nodes, s.Env.Now)
	s.Values = scope.NewResolver(s.Workflow, scope.Cluster{Workflow: s.Workflow, Facts: s.Facts}, s.Env)
	if kept.Templates != nil {
		s.Templates = kept.Templates.For(s.Workflow, s.Facts, s.Values.Globals)
	} else {
		s.Templates = templates.New(s.Workflow, s.Facts, s.Values.Globals)
	}
	s.RecordedPods = kept.RecordedPods
	s.Locks = locking.NewLedger(s.Workflow, s.Facts, &s.After)
}

// Keep returns what the next step can use.
func (s *State) Keep() Kept { return Kept{s.Workflow.Nodes, s.Templates, s.RecordedPods} }

// ResetRequests discards the needs and the actions of a walk that a later change has made stale.
func (s *State) ResetRequests() {
	s.Facts.Needs = facts.Needs{}
	s.After = plan.AfterWrite{}
	s.Backlog = Backlog{}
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
