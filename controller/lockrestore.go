package controller

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/tidwall/gjson"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/controller/internal/locks"
	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
)

// forecastTimeout bounds the reads that restoreLocks makes for all workflows together.
// A workflow whose template it could not read joins the queues in its first pass.
const forecastTimeout = 10 * time.Second

// restoreLocks tells the manager of every workflow before the first pass. So no slot that
// is held can be granted, and a free one goes to the first in line, not to the first to ask.
func (r *reconciler) restoreLocks(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, forecastTimeout)
	defer cancel()
	var states []locks.State
	for _, item := range r.workflows.List() {
		if obj := item.(*stored.Object); !obj.Idle() {
			states = append(states, r.locks.scope.confine(r.storedLocks(ctx, obj)))
		}
	}
	r.locks.manager.Settle(states...)
	r.readAwaitedSizes(ctx, states)
}

// readAwaitedSizes reads the semaphores that are awaited inside other locks.
// Without their sizes, the first passes would take a deadlock to be over.
func (r *reconciler) readAwaitedSizes(ctx context.Context, states []locks.State) {
	read := map[string]bool{}
	for _, state := range states {
		for _, claim := range state.Claims {
			if len(claim.Within) == 0 || read[claim.Locks[0]] {
				continue
			}
			read[claim.Locks[0]] = true
			_, _ = r.locks.semaphores.Live(ctx, claim.Locks[0]) // a mutex costs no call, and the watch makes up for a failure
		}
	}
}

// storedLocks is exact about what is held. The claims are a forecast, which the workflow's first pass corrects.
func (r *reconciler) storedLocks(ctx context.Context, obj *stored.Object) (state locks.State) {
	name := cache.MetaObjectToName(obj)
	defer func() { // no worker stands around this, so one workflow could keep the controller from starting
		if cause := recover(); cause != nil {
			r.options.Log.WithField("workflow", name).Errorf("Reading the workflow's locks panicked: %v", cause)
			state = locks.State{Workflow: locks.Workflow{Name: name, UID: obj.UID}, Version: obj.ResourceVersion}
		}
	}()
	obj, err := r.vetted(obj)
	if err != nil { // its passes fail in the same way, so it runs nothing
		return locks.State{Workflow: locks.Workflow{Name: name}}
	}
	phase := workflow.Phase(gjson.GetBytes(obj.Status, "phase").Str)
	starting := phase == "" || phase == workflow.Pending
	if !bytes.Contains(obj.Status, mentionOfLocks) && (!starting || !r.mayQueue(obj)) {
		return locks.State{
			Workflow: locks.Workflow{Name: name, UID: obj.UID, Created: obj.CreationTimestamp.Unix()},
			Version:  obj.ResourceVersion, Running: phase == workflow.Running,
		}
	}
	version := stored.Decode(obj)
	wf := version.Workflow
	if !starting || version.SpecErr != nil {
		return locks.StateOf(wf, wf, waitingNodes(wf))
	}
	result := r.forecastStart(ctx, version)
	return locks.StateOf(wf, result.Workflow, result.Needs.Claims)
}

var mentionOfLocks = []byte(`"synchronization`)

// mayQueue reports, without decoding a workflow, whether it may have to wait for a lock or for a place under a limit.
func (r *reconciler) mayQueue(obj *stored.Object) bool {
	if defaults := r.settings.get().WorkflowDefaults; defaults != nil && defaults.Spec.Synchronization != nil {
		return true
	}
	templateUnread := bytes.Contains(obj.Spec, []byte(`"workflowTemplateRef"`)) &&
		!bytes.Contains(obj.Status, []byte(`"storedWorkflowTemplateSpec"`))
	return templateUnread || r.locks.limited(obj.Namespace) || bytes.Contains(obj.Spec, mentionOfLocks)
}

// forecastStart steps a workflow that has yet to start as far as its claims. It stores and creates nothing.
func (r *reconciler) forecastStart(ctx context.Context, version *stored.Version) engine.Result {
	wf := version.Workflow
	p := &pass{reconciler: r, name: cache.MetaObjectToName(wf), version: version, memory: &memory{uid: wf.UID}}
	p.input = engine.Input{Workflow: wf, Now: r.clock.Now(), Settings: r.settings.forEngine()}
	p.input.Settings.Limited = r.locks.limited(wf.Namespace)
	p.memory.facts.Repository = &engine.Repository{} // a start asks for it before its locks, and they do not depend on it
	for round := 1; ; round++ {
		p.input.Facts = p.memory.facts
		result := p.step()
		if round == maxRounds || result.Workflow.Status.Phase == workflow.Running {
			return result
		}
		result.Needs = engine.Needs{Templates: result.Needs.Templates, ConfigMaps: result.Needs.ConfigMaps, Claims: result.Needs.Claims}
		if len(result.Needs.Claims) > 0 {
			return result
		}
		if learned, _ := p.fetch(ctx, &result); !learned { // the first pass reports the error
			return result
		}
	}
}

// waitingNodes has a claim, oldest first, for the one lock that each waiting node names.
func waitingNodes(wf *workflow.Workflow) []engine.Claim {
	var claims []engine.Claim
	nodes := wf.Status.Nodes
	held := locks.StateOf(wf, wf, nil).Held
	for id, node := range nodes {
		if lock := awaitedLock(node); lock != "" {
			claims = append(claims, engine.Claim{NodeID: id, Locks: []string{lock}, Within: holdersAround(node, nodes, held)})
		}
	}
	slices.SortFunc(claims, func(a, b engine.Claim) int {
		x, y := nodes[a.NodeID], nodes[b.NodeID]
		// By length first, so that the tenth item of a loop comes after the ninth.
		return cmp.Or(x.StartedAt.Compare(y.StartedAt.Time), cmp.Compare(len(x.Name), len(y.Name)), cmp.Compare(x.Name, y.Name))
	})
	return claims
}

// holdersAround lists the templates around a node that hold locks, and last the workflow, which is "".
// With them a deadlock is known before any of its workflows has had a pass.
func holdersAround(node *workflow.Node, nodes workflow.Nodes, held map[string]locks.Holding) (ids []string) {
	for depth := 0; node != nil && depth <= workflow.MaxDepth; depth++ { // an edited status may have a cycle
		if _, holds := held[node.BoundaryID]; holds {
			ids = append(ids, node.BoundaryID)
		}
		node = nodes[node.BoundaryID]
	}
	return ids
}
