package reconcile

import (
	"bytes"
	"context"
	"time"

	"github.com/tidwall/gjson"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/controller/internal/lockbroker"
	"github.com/tiphys-io/tiphys/controller/internal/locks"
	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
)

// forecastTimeout bounds the reads that RestoreLocks makes for all workflows together.
// A workflow whose template it could not read joins the queues in its first reconcile.
const forecastTimeout = 10 * time.Second

// RestoreLocks rebuilds the lock queues from the cached workflows. It must come before the first Sync.
func (r *Reconciler) RestoreLocks(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, forecastTimeout)
	defer cancel()
	var states []locks.State
	for _, item := range r.Workflows.List() {
		if obj := item.(*stored.Object); !obj.Idle() {
			states = append(states, r.storedLocks(ctx, obj))
		}
	}
	r.Locks.Restore(ctx, states)
}

// storedLocks is exact about what is held. The requests are a forecast, which the workflow's first reconcile corrects.
func (r *Reconciler) storedLocks(ctx context.Context, obj *stored.Object) (restored locks.State) {
	name := cache.MetaObjectToName(obj)
	defer func() { // no worker stands around this, so one workflow could keep the controller from starting
		if cause := recover(); cause != nil {
			r.Logger.WithField("workflow", name).Errorf("Reading the workflow's locks panicked: %v", cause)
			restored = locks.State{Workflow: locks.Workflow{Name: name, UID: obj.UID}, Version: obj.ResourceVersion}
		}
	}()
	var version *stored.Version
	if (obj.AsSubmitted() || obj.Arriving()) && len(obj.Status) > 0 { // a client wrote the status last
		var err error
		if version, err = r.trusted(r.loadOrDecode(ctx, obj)); err != nil { // its reconciles fail in the same way, so it runs nothing
			return locks.State{Workflow: locks.Workflow{Name: name}}
		}
		obj = version.Object
	}
	phase := workflow.Phase(gjson.GetBytes(obj.Status, "phase").Str)
	starting := phase == "" || phase == workflow.Pending
	if !bytes.Contains(obj.Status, mentionOfLocks) && (!starting || !r.mayQueue(obj)) {
		return locks.State{
			Workflow: locks.Workflow{Name: name, UID: obj.UID, Created: obj.CreationTimestamp.Unix()},
			Version:  obj.ResourceVersion, Running: phase == workflow.Running,
		}
	}
	if version == nil {
		version = r.loadOrDecode(ctx, obj)
	}
	wf := version.Workflow
	if !starting || version.SpecErr != nil {
		return locks.StateOf(wf, wf, lockbroker.StoredRequests(wf))
	}
	result := r.forecastStart(ctx, version)
	return locks.StateOf(wf, result.Workflow, result.Needs.Locks)
}

// loadOrDecode makes do without offloaded nodes that cannot be read. The rest of the status says what is held.
func (r *Reconciler) loadOrDecode(ctx context.Context, obj *stored.Object) *stored.Version {
	if version, err := r.Client.Load(ctx, obj, nil); err == nil && version.StatusErr == nil {
		return version
	}
	return stored.Decode(obj)
}

var mentionOfLocks = []byte(`"synchronization`)

// mayQueue reports, without decoding a workflow, whether it may have to wait for a lock or for a place under a limit.
func (r *Reconciler) mayQueue(obj *stored.Object) bool {
	if defaults := r.Lookups.Defaults.Cached(obj.Namespace).Workflow; defaults != nil && bringsLocks(defaults) {
		return true
	}
	if obj.NamesGroup() || bytes.Contains(obj.Spec, []byte(workflow.AnnotationConcurrencyGroup)) {
		return true
	}
	templateUnread := bytes.Contains(obj.Spec, []byte(`"workflowTemplateRef"`)) &&
		!bytes.Contains(obj.Status, []byte(`"storedWorkflowTemplateSpec"`))
	return templateUnread || r.Locks.Limited(obj.Namespace) || bytes.Contains(obj.Spec, mentionOfLocks)
}

func bringsLocks(defaults *workflow.Workflow) bool {
	metadata := defaults.Spec.WorkflowMetadata
	return defaults.Spec.Synchronization != nil || defaults.Annotations[workflow.AnnotationConcurrencyGroup] != "" ||
		metadata != nil && metadata.Annotations[workflow.AnnotationConcurrencyGroup] != ""
}

// forecastStart runs the engine on a workflow that has yet to start as far as its lock requests. It stores and creates nothing.
func (r *Reconciler) forecastStart(ctx context.Context, version *stored.Version) engine.Result {
	wf := version.Workflow
	s := r.begin(cache.MetaObjectToName(wf), &memory{uid: wf.UID})
	s.Version = version
	s.Input = engine.Input{Workflow: wf, Now: r.Clock.Now(), Settings: r.Settings.ForEngine()}
	s.Input.Settings.Limited = r.Locks.Limited(wf.Namespace)
	s.Facts.Repository = &facts.Repository{} // a start asks for it before its locks, and they do not depend on it
	if wf.Status.Phase == "" {
		s.Facts.Defaults = r.Lookups.Defaults.Cached(wf.Namespace)
	}
	for round := 1; ; round++ {
		s.Input.Facts = s.Facts.Facts
		result := s.step()
		if round == MaxRounds || result.Workflow.Status.Phase == workflow.Running || len(result.Needs.Locks) > 0 {
			return result
		}
		result.Needs = facts.Needs{Templates: result.Needs.Templates, ConfigMaps: result.Needs.ConfigMaps}
		if learned, _ := s.lookups.Fetch(ctx, &result); !learned { // the first reconcile reports the error
			return result
		}
	}
}
