package reconcile

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tiphys-io/tiphys/controller/internal/reconcile/lookup"
	"github.com/tiphys-io/tiphys/controller/internal/reconcile/podcontrol"
	"github.com/tiphys-io/tiphys/controller/internal/reconcile/state"
	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
	"github.com/tiphys-io/tiphys/workflow/engine/plan"
)

// MaxCreates caps the pods of one reconcile, so that a wide workflow takes turns with the others.
const MaxCreates = 256

// session takes one reconcile through its stages: gather, decide, commit and act.
type session struct {
	*Reconciler
	*state.Reconcile
	memory      *memory
	lookups     *lookup.Session
	pods        *podcontrol.Session
	provisioner provisioner
	reporter    reporter
}

func (s *session) run(ctx context.Context, cached *stored.Object) error {
	m := s.memory
	if m.needsLiveRead {
		if found, err := s.readLive(ctx); !found {
			return err
		}
	}
	obj := m.current(cached)
	switch {
	case obj.Idle() && obj == cached: // its pods are the cleanup queue's now
		s.forget(s.Name)
		return nil
	case obj.Idle() || m.finalizersRemoved:
		s.withdraw(s.Name)
		return nil
	case workflow.IsForceDeleted(obj.Meta()):
		return s.forceDelete(ctx, obj)
	}
	if next := s.notBefore(obj); s.Clock.Now().Before(next) {
		s.WakeAt(next)
		return nil
	}
	obj, err := s.withReusedNodes(ctx, obj)
	if err != nil {
		return err
	}
	if obj, err = s.trusted(obj); err != nil {
		return err
	}
	seen := s.gather(obj)
	if seen == m.done && (m.wake.IsZero() || s.Input.Now.Before(m.wake)) { // the echo of our own write, say
		s.WakeAt(m.wake)
		return nil
	}
	m.done = fingerprint{}
	s.Version = m.decode(obj)
	if s.Version.StatusErr != nil && obj.Completed() {
		return s.finishUnreadableDeletion(ctx, obj)
	}
	if err := s.advance(ctx); err != nil {
		return err
	}
	if !s.Incomplete {
		seen.workflow = s.Version.Object.ResourceVersion
		m.done = seen
		m.wake = s.Wake
	}
	return nil
}

// readLive replaces the version that we have by the live one, and reports whether there is one.
func (s *session) readLive(ctx context.Context) (found bool, err error) {
	obj, err := s.Client.Get(ctx, s.Name)
	switch {
	case apierrors.IsNotFound(err) || err == nil && obj.UID != s.UID:
		return false, nil // an event is on its way
	case err != nil:
		return false, fmt.Errorf("reading the workflow: %w", err)
	}
	s.memory.latest = obj
	s.memory.verified = true
	s.memory.needsLiveRead = false
	return true, nil
}

// retryAfterLiveRead asks for another reconcile at once, which begins with a live read.
func (s *session) retryAfterLiveRead() {
	s.memory.needsLiveRead = true
	s.RetryAt(s.Clock.Now())
}

// notBefore is the earliest time for a reconcile: a large workflow rests, and a new one waits out the config map's initialDelay.
func (s *session) notBefore(obj *stored.Object) time.Time {
	delay := s.Settings.Get().InitialDelay.Duration
	if delay > 0 && obj.Labels[workflow.LabelPhase] == "" && obj.DeletionTimestamp == nil {
		return obj.CreationTimestamp.Add(delay)
	}
	return s.memory.pace.nextReconcile()
}

var fingerprintSeed = maphash.MakeSeed()

// gather fills in the engine's input from the caches.
func (s *session) gather(obj *stored.Object) fingerprint {
	pods := s.pods.Cached()
	s.Input = engine.Input{
		Pods: make(map[string]*corev1.Pod, len(pods)), Now: s.Clock.Now(), MaxCreates: MaxCreates,
		Settings: s.Settings.ForEngine(),
	}
	seen := fingerprint{workflow: obj.ResourceVersion, pods: uint64(s.memory.pods.Unseen()), wakes: s.Locks.Wakes(s.Name)}
	s.Input.Settings.Limited = s.Locks.Limited(s.Name.Namespace) // after Wakes, so that a change in between is not missed
	for _, pod := range pods {
		s.Input.Pods[pod.Name] = pod
		seen.pods += maphash.String(fingerprintSeed, pod.ResourceVersion)
	}
	return seen
}

// advance runs the engine on the gathered inputs, and carries out its result.
func (s *session) advance(ctx context.Context) error {
	s.reporter.suspension()
	s.pods.NoteInherited(s.memory.verified)
	result, lookupErr := s.decide(ctx)
	defer func() {
		s.Locks.Reconciled(s.Version, &result)
		s.reporter.setClocks(&result)
	}()
	prepareErr := s.provisioner.prepareForDeletion(ctx, &result)
	if prepareErr != nil && len(result.Workflow.Finalizers) > len(s.Version.Object.Finalizers) {
		return prepareErr
	}
	return errors.Join(s.apply(ctx, &result), lookupErr, prepareErr)
}

// apply commits a result, unless that can wait, and then acts on whatever is stored.
func (s *session) apply(ctx context.Context, result *engine.Result) error {
	s.WakeAt(result.Wait.Wake)
	deferred := false
	if result.Change != engine.Unchanged {
		othersUnderWay := result.After.MoreCreates || s.memory.pods.Unseen() > 0 || len(s.Input.Pods) > len(result.After.Release)
		if due := s.memory.pace.nextWrite(result, othersUnderWay, s.Input.Now); due.After(s.Input.Now) {
			s.RetryAt(due)
			deferred = true
		} else if written, err := s.commit(ctx, result); !written {
			return err
		}
	}
	create, release := s.pods.Committed(result)
	acts := len(create)+len(release)+len(result.After.Stop)+len(result.After.Exec)+len(result.After.Delete) > 0 ||
		result.After.RemoveFinalizers
	if acts && !s.memory.verified { // after a restart, the last leader may have stored more than our cache shows
		s.retryAfterLiveRead()
		return nil
	}
	s.pods.Release(release)
	s.pods.Stop(result.After.Stop)
	created := s.pods.Create(ctx, create, result.Change == engine.Advanced)
	s.memory.pace.reconciledAt = s.Clock.Now()
	if result.After.MoreCreates && created > 0 { // to the back of the queue, so that others get their turn
		s.memory.pace.reconciledAt = time.Time{}
		s.RetryAt(s.Input.Now)
	}
	s.runCommands(result)
	if deferred {
		return nil
	}
	if err := s.finishDeletion(ctx, result); err != nil {
		return err
	}
	return s.deleteVolumes(ctx)
}

// runCommands starts the commands that the stored status tells of.
func (s *session) runCommands(result *engine.Result) {
	wanted := slices.DeleteFunc(result.After.Exec, func(exec plan.Exec) bool {
		node := s.Version.Workflow.Status.Nodes[exec.NodeID]
		return node == nil || node.Phase != workflow.Running || node.Message == "" && !exec.Poll
	})
	s.Commands.Sync(s.Name, s.UID, wanted)
	s.Incomplete = s.Incomplete || len(wanted) > 0 // a result is no change of any cached input
}
