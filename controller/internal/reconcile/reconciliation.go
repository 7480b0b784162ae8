package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tiphys-io/tiphys/controller/internal/reconcile/lookup"
	"github.com/tiphys-io/tiphys/controller/internal/reconcile/podcontrol"
	"github.com/tiphys-io/tiphys/controller/internal/reconcile/state"
	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
	"github.com/tiphys-io/tiphys/workflow/engine/plan"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// MaxCreates caps the pods of one reconcile, so that a wide workflow takes turns with the others.
const MaxCreates = 256

// reconciliation takes one reconcile through its stages: gather, decide, commit and act.
type reconciliation struct {
	*Reconciler
	*state.Reconcile
	memory      *memory
	lookups     *lookup.Fetcher
	pods        *podcontrol.Pods
	provisioner provisioner
	reporter    reporter
	// tooSoon is set if the reconcile was put off before it looked at the workflow.
	tooSoon bool
}

func (r *reconciliation) run(ctx context.Context, cached *stored.Object) error {
	m := r.memory
	if m.needsLiveRead {
		if found, err := r.readLive(ctx, cached); !found {
			return err
		}
	}
	obj := m.current(cached)
	switch {
	case obj.Idle() && obj == cached: // its pods are the cleanup queue's now
		r.forget(r.Name)
		return nil
	case obj.Idle() || m.finalizersRemoved:
		r.withdraw(r.Name)
		return nil
	case workflow.IsForceDeleted(obj.Meta()):
		return r.forceDelete(ctx, obj)
	}
	if next := r.notBefore(obj); r.Clock.Now().Before(next) {
		r.WakeAt(next)
		r.tooSoon = true
		return nil
	}
	seen := r.gather(obj)
	if seen == m.done && (m.wake.IsZero() || r.Input.Now.Before(m.wake)) { // the echo of our own write, say
		r.WakeAt(m.wake)
		return nil
	}
	m.done = fingerprint{}
	if loaded, err := r.load(ctx, obj); !loaded {
		return err
	}
	if r.Version.StatusErr != nil && obj.Completed() {
		return r.finishUnreadableDeletion(ctx, obj)
	}
	if err := r.advance(ctx); err != nil {
		return err
	}
	if !r.Incomplete {
		seen.workflow = r.Version.Object.ResourceVersion
		m.done = seen
		m.wake = r.Wake
	}
	return nil
}

// readLive replaces the version that we have by the live one, and reports whether there is one to go on with.
func (r *reconciliation) readLive(ctx context.Context, cached *stored.Object) (found bool, err error) {
	obj, err := r.Client.Get(ctx, r.Name)
	switch {
	case apierrors.IsNotFound(err) || err == nil && obj.UID != r.UID:
		return false, nil // an event is on its way
	case err != nil:
		return false, fmt.Errorf("reading the workflow: %w", err)
	case obj.Arriving() && !stored.AtLeast(cached.ResourceVersion, obj.ResourceVersion):
		r.tooSoon = true // only its event says which workflows came to its concurrency group before it
		return false, nil
	}
	r.memory.latest = obj
	r.memory.verified = true
	r.memory.needsLiveRead = false
	return true, nil
}

// retryAfterLiveRead asks for another reconcile at once, which begins with a live read.
func (r *reconciliation) retryAfterLiveRead() {
	r.memory.needsLiveRead = true
	r.RetryAt(r.Clock.Now())
}

// notBefore is the earliest time for a reconcile: a large workflow rests, and a new one waits out the config map's initialDelay.
func (r *reconciliation) notBefore(obj *stored.Object) time.Time {
	delay := r.Settings.Get().InitialDelay.Duration
	if delay > 0 && obj.Labels[workflow.LabelPhase] == "" && obj.DeletionTimestamp == nil {
		return obj.CreationTimestamp.Add(delay)
	}
	return r.memory.pace.nextReconcile()
}

// gather fills in the engine's input from the caches.
func (r *reconciliation) gather(obj *stored.Object) fingerprint {
	pods, hash := r.pods.Gather()
	r.Input = engine.Input{Pods: pods, Now: r.Clock.Now(), MaxCreates: MaxCreates, Settings: r.Settings.ForEngine()}
	seen := fingerprint{workflow: obj.ResourceVersion, pods: hash + uint64(r.memory.pods.Unseen()), wakes: r.Locks.Wakes(r.Name)}
	r.Input.Settings.Limited = r.Locks.Limited(r.Name.Namespace) // after Wakes, so that a change in between is not missed
	return seen
}

// advance runs the engine on the gathered inputs, and carries out its result.
func (r *reconciliation) advance(ctx context.Context) error {
	if err := r.lookups.FetchDefaults(ctx); err != nil {
		return err
	}
	r.reporter.suspension()
	r.pods.NoteInherited(r.memory.verified)
	if goOn, err := r.stopIfReplaced(ctx); !goOn {
		return err
	}
	result, lookupErr := r.decide(ctx)
	defer func() {
		r.Locks.Reconciled(r.Version, &result)
		r.reporter.setClocks(&result)
	}()
	prepareErr := r.provisioner.prepareForDeletion(ctx, &result)
	if prepareErr != nil && len(result.Workflow.Finalizers) > len(r.Version.Object.Finalizers) {
		return prepareErr
	}
	return errors.Join(r.apply(ctx, &result), lookupErr, prepareErr)
}

// apply commits a result, unless that can wait, and then acts on whatever is stored.
func (r *reconciliation) apply(ctx context.Context, result *engine.Result) error {
	r.WakeAt(result.Wait.Wake)
	deferred := false
	if result.Change != engine.Unchanged {
		if due := r.memory.pace.nextWrite(result, r.gainsByWaiting(result), r.Input.Now); due.After(r.Input.Now) {
			r.RetryAt(due)
			deferred = true
		} else if written, err := r.commit(ctx, result); !written {
			return err
		}
	}
	create, release := r.pods.Committed(result)
	if !deferred {
		createAgent, releaseAgents := agentPods(result)
		create, release = append(createAgent, create...), append(release, releaseAgents...)
	}
	acts := len(create)+len(release)+len(result.After.Stop)+len(result.After.Exec)+len(result.After.Delete) > 0 ||
		result.After.RemoveFinalizers || result.After.Agent.Pod != nil
	if acts && !r.memory.verified { // after a restart, the last leader may have stored more than our cache shows
		r.retryAfterLiveRead()
		return nil
	}
	r.syncAgent(result)
	if result.After.Agent.EmptyTaskSet && !deferred {
		r.emptyTaskSet(ctx)
	}
	r.pods.Release(release)
	r.pods.Stop(result.After.Stop)
	created := r.pods.Create(ctx, create, result.Change == engine.Advanced)
	r.memory.pace.reconciledAt = r.Clock.Now()
	if result.After.MoreCreates && created > 0 || result.Wait.Has(wait.Turn) { // to the back of the queue, so that others get theirs
		r.memory.pace.reconciledAt = time.Time{}
		r.RetryAt(r.Input.Now)
	}
	r.runCommands(result)
	if deferred {
		return nil
	}
	if err := r.finishDeletion(ctx, result); err != nil {
		return err
	}
	return r.deleteVolumes(ctx)
}

// gainsByWaiting reports whether other pods are under way, whose outcomes could share a result's write.
// That is worth nothing while a full batch of nodes or of pods waits for the write.
func (r *reconciliation) gainsByWaiting(result *engine.Result) bool {
	if result.Wait.Has(wait.Turn) {
		return false
	}
	if result.After.MoreCreates {
		creatable, _ := r.pods.Committed(result)
		return len(creatable) > 0
	}
	return r.memory.pods.Unseen() > 0 || len(r.Input.Pods) > len(result.After.Release)
}

// runCommands starts the commands that the stored status tells of.
func (r *reconciliation) runCommands(result *engine.Result) {
	wanted := slices.DeleteFunc(result.After.Exec, func(exec plan.Exec) bool {
		node := r.Version.Workflow.Status.Nodes[exec.NodeID]
		return node == nil || node.Phase != workflow.Running || node.Message == "" && !exec.Poll
	})
	r.Commands.Sync(r.Name, r.UID, wanted)
	r.Incomplete = r.Incomplete || len(wanted) > 0 // a result is no change of any cached input
}
