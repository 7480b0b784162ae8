package ui

import (
	"context"
	"net/url"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/internal/cli/diagram"
	"github.com/tiphys-io/tiphys/internal/cli/why"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/nodename"
	"github.com/tiphys-io/tiphys/workflow/reason"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// An explanation reads pods and other workflows, which we do not watch, so it is also repeated on a timer.
const (
	minExplainInterval = time.Second
	maxExplainInterval = 10 * time.Second
)

// A workflowChange holds what differs from the messages before it in its stream.
type workflowChange struct {
	// Absent says that there is no such workflow. The stream goes on, since one may be created.
	Absent   bool     `json:"absent,omitempty"`
	Workflow *summary `json:"workflow,omitempty"`
	// Unreadable says why there is no diagram.
	Unreadable string    `json:"unreadable,omitempty"`
	Overview   *overview `json:"overview,omitempty"`
	Steps      []step    `json:"steps,omitempty"`
	Gone       []string  `json:"gone,omitempty"`
}

// A step is a vertex of the diagram, without what only its own panel shows.
type step struct {
	ID     string `json:"id"`
	Parent string `json:"parent,omitempty"`
	// Order is its place in its parent.
	Order   int            `json:"order"`
	After   []string       `json:"after,omitempty"`
	Kind    diagram.Kind   `json:"kind"`
	Label   string         `json:"label"`
	Notes   []string       `json:"notes,omitempty"`
	Hook    bool           `json:"hook,omitempty"`
	Phase   workflow.Phase `json:"phase,omitempty"`
	Message string         `json:"message,omitempty"`
	// Progress is that of a box that is under way. It counts what has no vertex yet, such as items that parallelism holds back.
	Progress string `json:"progress,omitempty"`
	// Timed is set for a suspend step that ends by itself.
	Timed    bool  `json:"timed,omitempty"`
	Started  int64 `json:"started,omitempty"`
	Finished int64 `json:"finished,omitempty"`
}

type explanation struct {
	Why []sentence `json:"why"`
}

type sentence struct {
	Text string `json:"text"`
	Step string `json:"step,omitempty"`
}

// A follower keeps one page up to date with one workflow.
type follower struct {
	out     *stream
	cluster why.Cluster
	// stored is the latest state, and shown the last that was sent. Both are nil while there is no workflow.
	stored                   atomic.Pointer[client.Stored]
	shown                    atomic.Pointer[workflow.Workflow]
	changed, needsExplaining trigger

	steps    map[string]step
	overview *overview
}

func (s *Server) followWorkflow(ctx context.Context, query url.Values, out *stream) error {
	namespace, name, err := namespaceAndName(query)
	if err != nil {
		return err
	}
	f := &follower{out: out, cluster: why.Cluster{Workflows: s.workflows, Core: s.core, Saved: s.downloads()}}
	var again *time.Timer
	f.needsExplaining = out.whenFired(ctx, minExplainInterval, func() {
		if wf := f.shown.Load(); wf != nil {
			f.explain(ctx, wf)
			if !wf.Status.Phase.Finished() {
				again.Reset(maxExplainInterval)
			}
		}
	})
	again = time.AfterFunc(maxExplainInterval, f.needsExplaining.fire)
	defer again.Stop()
	f.changed = out.whenFired(ctx, minSendInterval, func() { f.sendChange(ctx) })
	if query.Get("archived") != "" {
		record, err := s.readWorkflow(ctx, query)
		if err == nil {
			f.stored.Store(record)
			f.changed.fire()
			<-ctx.Done()
		}
		return err
	}
	return s.workflows.In(namespace).Mirror(ctx, name, f.changed.fire, func(stored *client.Stored, deleted bool) {
		if deleted {
			stored = nil
		}
		f.stored.Store(stored)
		f.changed.fire()
	})
}

func (f *follower) sendChange(ctx context.Context) {
	stored := f.stored.Load()
	if stored == nil {
		f.shown.Store(nil)
		f.steps = nil
		f.out.send(workflowChange{Absent: true})
		return
	}
	var change workflowChange
	var vertices []*diagram.Vertex
	wf, err := stored.Decode(ctx)
	if err != nil {
		wf = stored.Summary
		change.Unreadable = err.Error()
	} else {
		vertices = diagram.Live(wf)
	}
	change.Workflow = new(summarize(wf))
	if latest := overviewOf(wf); !reflect.DeepEqual(latest, f.overview) {
		change.Overview, f.overview = latest, latest
	}
	change.Steps, change.Gone = f.diff(wf, vertices)
	f.shown.Store(wf)
	f.out.send(change)
	f.needsExplaining.fire()
}

// diff returns the steps that are new or have changed since the last message, and the IDs of those that are gone.
func (f *follower) diff(wf *workflow.Workflow, vertices []*diagram.Vertex) (changed []step, gone []string) {
	steps := make(map[string]step, len(f.steps))
	sizes := map[*diagram.Vertex]int{}
	diagram.Visit(vertices, func(v, parent *diagram.Vertex) {
		if _, taken := steps[v.ID]; taken {
			return
		}
		s := stepOf(wf, v, parent, sizes[parent])
		steps[s.ID] = s
		sizes[parent]++
		if !reflect.DeepEqual(s, f.steps[s.ID]) {
			changed = append(changed, s)
		}
	})
	for id := range f.steps {
		if _, kept := steps[id]; !kept {
			gone = append(gone, id)
		}
	}
	f.steps = steps
	return changed, gone
}

func stepOf(wf *workflow.Workflow, v, parent *diagram.Vertex, order int) step {
	s := step{ID: v.ID, Order: order, Kind: v.Kind, Label: brief(v.Label), Hook: v.Hook, Phase: v.Phase()}
	if parent != nil {
		s.Parent = parent.ID
	}
	for _, before := range v.After {
		s.After = append(s.After, before.ID)
	}
	for _, note := range v.Notes {
		s.Notes = append(s.Notes, brief(note))
	}
	if node := v.Node; node != nil {
		s.Message = brief(messageOf(wf, node))
		s.Started, s.Finished = unix(node.StartedAt.Time), unix(node.FinishedAt.Time)
		s.Timed = node.Type == workflow.NodeSuspend && wait.OfNode(wf, node) == wait.Timer
		if len(v.Inside) > 0 && !node.Phase.Settled() {
			s.Progress = brief(node.Progress)
		}
		if s.Finished == 0 && wf.Status.Phase.Finished() { // No clock may run on in a workflow that has ended.
			s.Finished = unix(wf.Status.FinishedAt.Time)
		}
	}
	return s
}

// messageOf returns a node's message, with a step's name in place of the ID in "child 'ID' failed".
func messageOf(wf *workflow.Workflow, node *workflow.Node) string {
	if id, ok := reason.FailedChild(node.Message); ok && wf.Status.Nodes[id] != nil {
		return "step " + nodename.Readable(wf.Name, wf.Status.Nodes[id].Name) + " failed"
	}
	return node.Message
}

func (f *follower) explain(ctx context.Context, wf *workflow.Workflow) {
	reasons := []sentence{}
	for _, r := range why.Explain(ctx, f.cluster, wf, time.Now()) {
		next := sentence{Text: r.Text}
		if r.Node != nil {
			next.Step = r.Node.ID
		}
		reasons = append(reasons, next)
	}
	// The page drops an explanation when the run or the phase changes, and must not get it back.
	if shown := f.shown.Load(); ctx.Err() == nil && shown != nil && shown.UID == wf.UID && shown.Status.Phase == wf.Status.Phase {
		f.out.send(explanation{reasons})
	}
}
