//go:build linux

// Package localrun is what `tiphys run` adds to the local cluster: local files for inputs, stubs, approvals without a
// second shell, and the reuse of a failed run's results. It reads no manifests and prints nothing itself.
package localrun

import (
	"cmp"
	"context"
	"crypto/rand"
	"maps"
	"strings"
	"sync"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/cli/stub"
	"github.com/tiphys-io/tiphys/internal/localcluster/standin"
	"github.com/tiphys-io/tiphys/workflow"
)

// A Plan says which steps are not simply to run.
type Plan struct {
	// Flags win over Files.
	Flags, Files stub.Set
	// Earlier has the results of a failed run, or is nil. Rerun names steps that are to run again in any case.
	Earlier Results
	Rerun   []stub.Target
	// Pull is set if steps run in their own images.
	Pull bool

	// items are set by Library.Check.
	items []*itemRule
}

// Intervenes reports whether any step may be stubbed or reused.
func (p *Plan) Intervenes() bool { return len(p.Flags.Stubs)+len(p.Files.Stubs)+len(p.Earlier) > 0 }

// The marks of the steps that did not run.
const (
	markStubbed = "stubbed"
	markReused  = "reused"
)

// A Decider decides, for each step of one workflow, whether it runs, is stubbed or is reused. It is safe for concurrent use.
type Decider struct {
	// Started is told of each step that runs although the plan Intervenes. If that one had succeeded, again says why.
	Started func(wf *workflow.Workflow, node *workflow.Node, again string)
	// Abort is told of a mistake that only the run could show. It must not block.
	Abort func(error)

	plan  *Plan
	store *Store

	mu      sync.Mutex
	wf      *workflow.Workflow
	updated chan struct{} // closed when wf is replaced
	stubs   *stub.Matcher[stub.Outcome]
	// begun is by node ID.
	begun   map[string]*begun
	lineage lineage
	// items have yet to match a step. Once one cannot, that is the mistake, and no more steps run.
	items   []*itemRule
	mistake error
	// promised has, by key, the artifacts that stubs have left out.
	promised map[string]error
}

// begun is a step that was about to run, and what became of it.
type begun struct {
	*standin.Step
	// token identifies its result. It is new each time that the step really runs.
	token   string
	mark    string
	outcome *standin.Outcome
}

// NewDecider returns one that decides nothing until it is given its workflow.
func NewDecider(plan *Plan) *Decider {
	d := &Decider{
		plan: plan, updated: make(chan struct{}), stubs: stub.NewMatcher(plan.Flags.Stubs, plan.Files.Stubs), begun: map[string]*begun{},
	}
	d.items = plan.items
	d.lineage = lineage{token: d.tokenOf, known: map[string]string{}}
	return d
}

// Begin must come before the controller sees the workflow.
func (d *Decider) Begin(wf *workflow.Workflow, store *Store) { d.wf, d.store = wf, store }

// Update takes the workflow's next state, which must not be changed afterwards.
func (d *Decider) Update(wf *workflow.Workflow) {
	d.mu.Lock()
	defer d.mu.Unlock()
	var err error
	if d.items, err = missingItems(wf, d.items); err != nil {
		d.mistake = err
		d.Abort(err)
	}
	d.wf = wf
	close(d.updated)
	d.updated = make(chan struct{})
}

// latest returns the workflow's state, and a channel that is closed at the next.
func (d *Decider) latest() (*workflow.Workflow, <-chan struct{}) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.wf, d.updated
}

// while returns a context that ends once a condition no longer holds of the workflow.
func (d *Decider) while(parent context.Context, holds func(*workflow.Workflow) bool) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(parent)
	go func() {
		defer cancel()
		for wf, updated := d.latest(); holds(wf) && ctx.Err() == nil; wf, updated = d.latest() {
			select {
			case <-updated:
			case <-ctx.Done():
			}
		}
	}()
	return ctx, cancel
}

// Decide is a standin.Decider.
func (d *Decider) Decide(ctx context.Context, step *standin.Step) *standin.Outcome {
	d.mu.Lock()
	ours, known := step.WorkflowUID == d.wf.UID, d.begun[step.NodeID]
	b := &begun{Step: step, token: rand.Text()}
	if ours && known == nil && !d.plan.Intervenes() {
		d.begun[step.NodeID] = b
	}
	d.mu.Unlock()
	switch {
	case known != nil && ours:
		return known.outcome
	case !ours || !d.plan.Intervenes():
		return nil
	}

	wf, node := d.awaitNode(ctx, step.NodeID)
	if node == nil {
		return nil
	}
	if err := d.choose(ctx, wf, node, b); err != nil && ctx.Err() == nil {
		d.Abort(err)
		b.outcome = &standin.Outcome{Phase: workflow.Error, Message: err.Error()}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.begun[step.NodeID] = b
	return b.outcome
}

// awaitNode returns nil only if ctx ends, since a node is stored before its pod is created.
func (d *Decider) awaitNode(ctx context.Context, id string) (*workflow.Workflow, *workflow.Node) {
	for {
		wf, updated := d.latest()
		if node := wf.Status.Nodes[id]; node != nil {
			return wf, node
		}
		select {
		case <-updated:
		case <-ctx.Done():
			return nil, nil
		}
	}
}

// choose fills in what becomes of a step.
func (d *Decider) choose(ctx context.Context, wf *workflow.Workflow, node *workflow.Node, b *begun) error {
	d.mu.Lock()
	stubbed := d.stubs.For(wf, node)
	result, again := d.reusable(wf, node, b.Digest)
	mistake := d.mistake
	if stubbed == nil {
		mistake = cmp.Or(mistake, d.checkInputs(node))
	}
	d.mu.Unlock()
	if mistake != nil {
		return mistake
	}
	if stubbed == nil && result != nil {
		b.mark, b.token, b.outcome = markReused, result.Token, &result.Outcome
		return nil
	}
	if d.plan.Earlier != nil {
		_, published := d.plan.Earlier[node.Name]
		if err := d.store.clear(ctx, wf, node, b.Outputs, published); err != nil {
			return err
		}
	}
	if stubbed != nil {
		return d.playStub(ctx, wf, node, stubbed, b)
	}
	d.Started(wf, node, again)
	return nil
}

// Marked returns a state of the workflow in which the message of each step that was stubbed or reused says so.
func (d *Decider) Marked(wf *workflow.Workflow) *workflow.Workflow {
	d.mu.Lock()
	defer d.mu.Unlock()
	marked := wf
	for id, b := range d.begun {
		node := wf.Status.Nodes[id]
		if b.mark == "" || node == nil || !node.Phase.Settled() {
			continue
		}
		if marked == wf {
			marked = new(*wf)
			marked.Status.Nodes = maps.Clone(wf.Status.Nodes)
		}
		node = new(*node)
		node.Message = strings.TrimSuffix(b.mark+": "+node.Message, ": ")
		marked.Status.Nodes[id] = node
	}
	return marked
}

// Summary says how many steps were stubbed and reused, or is "" if none was.
func (d *Decider) Summary() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	counts := map[string]int{}
	for _, b := range d.begun {
		counts[b.mark]++
	}
	var parts []string
	for _, mark := range []string{markStubbed, markReused} {
		if counts[mark] > 0 {
			parts = append(parts, display.Count(counts[mark], "step")+" "+mark)
		}
	}
	return strings.Join(parts, ", ")
}
