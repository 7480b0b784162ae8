package controller

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/tidwall/gjson"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/controller/internal/locks"
	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
)

// restoreLocks tells the manager of every workflow before the first pass. So no slot that
// is held can be granted, and a free one goes to the first in line, not to the first to ask.
func (r *reconciler) restoreLocks() {
	var states []locks.State
	for _, item := range r.workflows.List() {
		if obj := item.(*stored.Object); !obj.Idle() {
			states = append(states, r.locks.scope.confine(r.storedLocks(obj)))
		}
	}
	r.locks.manager.Settle(states...)
}

// storedLocks is exact about what is held. The claims are a forecast, which the workflow's first pass corrects.
func (r *reconciler) storedLocks(obj *stored.Object) (state locks.State) {
	name := cache.MetaObjectToName(obj)
	defer func() { // no worker stands around this, so one workflow could keep the controller from starting
		if cause := recover(); cause != nil {
			r.options.Log.WithField("workflow", name).Errorf("Reading the workflow's locks panicked: %v", cause)
			state = locks.State{Workflow: locks.Workflow{Name: name, UID: obj.UID}, Version: obj.ResourceVersion}
		}
	}()
	phase := workflow.Phase(gjson.GetBytes(obj.Status, "phase").Str)
	starting, limited := phase == "" || phase == workflow.Pending, r.locks.limited(name.Namespace)
	mention := []byte(`"synchronization`)
	mayClaim := starting && (limited || bytes.Contains(obj.Spec, mention))
	if !mayClaim && !bytes.Contains(obj.Status, mention) {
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
	p := &pass{reconciler: r, name: name, input: engine.Input{Workflow: wf, Now: r.clock.Now(), Settings: r.settings.forEngine()}}
	p.input.Settings.Limited = limited
	p.input.Facts.Repository = &engine.Repository{} // a start asks for it before its locks, and they do not depend on it
	result := p.step()
	return locks.StateOf(wf, result.Workflow, result.Needs.Claims)
}

// waitingNodes has a claim, oldest first, for the one lock that each waiting node names.
func waitingNodes(wf *workflow.Workflow) []engine.Claim {
	var claims []engine.Claim
	nodes := wf.Status.Nodes
	for id, node := range nodes {
		if lock := awaitedLock(node); lock != "" {
			claims = append(claims, engine.Claim{NodeID: id, Locks: []string{lock}})
		}
	}
	slices.SortFunc(claims, func(a, b engine.Claim) int {
		x, y := nodes[a.NodeID], nodes[b.NodeID]
		// By length first, so that the tenth item of a loop comes after the ninth.
		return cmp.Or(x.StartedAt.Compare(y.StartedAt.Time), cmp.Compare(len(x.Name), len(y.Name)), cmp.Compare(x.Name, y.Name))
	})
	return claims
}
