package cron

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/indexes"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/schedule"
)

// reconcileTimeout frees a worker from an API call that never returns.
const reconcileTimeout = 2 * time.Minute

// errSuperseded ends a reconcile whose CronWorkflow has changed or gone. An event is on its way.
var errSuperseded = errors.New("the CronWorkflow has changed")

// session is one reconcile of one CronWorkflow.
type session struct {
	*Runner
	name cache.ObjectName
	// version is what is stored, as far as we know.
	version *stored.CronVersion
	cursor  schedule.Cursor
	// cached are the workflows that name it as their owner, and children those that are its own, cached or not.
	cached   []*stored.Object
	children []schedule.Child
}

func (r *Runner) sync(ctx context.Context, name cache.ObjectName) error {
	cached := indexes.Find[stored.Object](r.config.Workflows, byCron, name.String())
	m := r.recall(name)
	s := &session{Runner: r, name: name, cursor: m.cursor, cached: cached}
	defer s.notifyCounted()
	if m.latest == nil {
		r.remember(name, memory{})
		return nil
	}
	s.version = stored.DecodeCron(m.latest)
	ctx, cancel := context.WithTimeout(ctx, reconcileTimeout)
	defer cancel()
	if err := s.run(ctx); !errors.Is(err, errSuperseded) {
		return err
	}
	return nil
}

func (s *session) run(ctx context.Context) error {
	if err := s.gather(ctx); err != nil {
		return err
	}
	decision, err := s.decide(ctx, nil)
	if err != nil {
		return err
	}
	var submitErr error
	if slot, reserved := schedule.Reserved(s.version.Cron); reserved {
		var failure *schedule.Failure
		submitErr = s.submit(ctx, slot)
		if submitErr != nil {
			failure = &schedule.Failure{Message: submitErr.Error(), Permanent: s.givesUp(slot, submitErr)}
		}
		if decision, err = s.decide(ctx, failure); err != nil {
			return err
		}
		if failure != nil && failure.Permanent {
			submitErr = nil
		}
	}
	return errors.Join(submitErr, s.trimHistory(ctx, decision.Surplus))
}

// gather finds the children. Absence from the cache proves nothing, so an active one that it lacks is read live.
func (s *session) gather(ctx context.Context) error {
	if _, reserved := schedule.Reserved(s.version.Cron); reserved {
		// A workflow may come of this, and another controller may have seen to it since.
		live, err := s.config.Client.GetCron(ctx, s.name)
		switch {
		case apierrors.IsNotFound(err) || err == nil && (live.UID != s.version.Cron.UID || live.DeletionTimestamp != nil):
			return errSuperseded
		case err != nil:
			return fmt.Errorf("reading the CronWorkflow: %w", err)
		}
		s.version = stored.DecodeCron(live)
	}
	cron := s.version.Cron
	for _, obj := range s.cached {
		if s.owns(obj) {
			s.children = append(s.children, childOf(obj))
		}
	}
	for _, entry := range cron.Status.Active {
		if entry.Name == "" || slices.ContainsFunc(s.children, func(c schedule.Child) bool { return c.Name == entry.Name }) {
			continue
		}
		obj, err := s.readChild(ctx, entry.Name)
		if err != nil {
			return err
		}
		// The end of a workflow that belongs to another instance would never be seen.
		if obj != nil && (entry.UID == "" || obj.Labels[workflow.LabelInstanceID] == cron.Labels[workflow.LabelInstanceID]) {
			s.children = append(s.children, childOf(obj))
		}
	}
	return nil
}

// readChild returns nil unless the CronWorkflow owns a workflow of that name. The result does not say whether it has
// ended: were it counted now, the cache would then show it running, and it would be counted again.
func (s *session) readChild(ctx context.Context, name string) (*stored.Object, error) {
	meta, err := s.config.Client.GetMeta(ctx, cache.NewObjectName(s.name.Namespace, name))
	switch {
	case apierrors.IsNotFound(err):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("reading workflow %s: %w", name, err)
	}
	if obj := (&stored.Object{ObjectMeta: *meta}); s.owns(obj) {
		return obj, nil
	}
	return nil, nil
}

func (s *session) owns(obj *stored.Object) bool {
	_, owner := obj.CronOwner()
	return owner == s.version.Cron.UID
}

func childOf(obj *stored.Object) schedule.Child {
	child := schedule.Child{
		Name: obj.Name, UID: obj.UID, ResourceVersion: obj.ResourceVersion, Deleting: obj.DeletionTimestamp != nil,
	}
	if summary := obj.Summary; summary != nil {
		child.Phase = summary.Phase
		child.FinishedAt = summary.FinishedAt
		if !child.Phase.Finished() { // it is labelled as completed, so it will never say more
			child.Phase = workflow.Error
		}
	}
	return child
}

// decide returns a decision that is stored.
func (s *session) decide(ctx context.Context, failure *schedule.Failure) (*schedule.Decision, error) {
	before := s.version.Cron
	decision := schedule.Decide(schedule.Input{
		Cron: before, Invalid: s.version.SpecErr, Unknown: s.version.Unknown, Defaults: s.config.Defaults(),
		Children: s.children, Failure: failure, Cursor: s.cursor, Now: time.Now(),
	})
	if decision.Changed {
		next, err := s.config.Client.UpdateCron(ctx, s.version, decision.Cron)
		switch {
		case apierrors.IsConflict(err) || apierrors.IsNotFound(err):
			return nil, errSuperseded
		case err != nil:
			return nil, fmt.Errorf("writing the status: %w", err)
		}
		s.version = next
	}
	s.cursor = decision.Cursor
	s.remember(s.name, memory{latest: s.version.Object, cursor: s.cursor})
	if !decision.Wake.IsZero() {
		s.queue.AddAfter(s.name, time.Until(decision.Wake))
	}
	if !decision.Forbidden.IsZero() {
		s.reportLimited(decision.Cron)
	}
	for _, slots := range decision.Missed {
		s.reportMissed(decision.Cron, slots)
	}
	for _, condition := range decision.Cron.Status.Conditions {
		if condition.Status == metav1.ConditionTrue && !slices.Contains(before.Status.Conditions, condition) {
			s.reportFailed(decision.Cron, condition)
		}
	}
	return &decision, nil
}

// trimHistory comes after the write that counted these workflows.
func (s *session) trimHistory(ctx context.Context, surplus []schedule.Child) error {
	var errs []error
	for _, obj := range s.cached {
		if !obj.Disposable() || !slices.ContainsFunc(surplus, func(c schedule.Child) bool { return c.UID == obj.UID }) {
			continue
		}
		if deleted, err := s.config.Client.Delete(ctx, obj); err != nil {
			errs = append(errs, fmt.Errorf("deleting workflow %s: %w", obj.Name, err))
		} else if deleted {
			s.config.Deleted(obj)
		}
	}
	return errors.Join(errs...)
}

// notifyCounted wakes whoever was told to wait by Awaits.
func (s *session) notifyCounted() {
	for _, obj := range s.cached {
		if obj.Disposable() {
			s.config.Counted(obj)
		}
	}
}

var errNameTaken = errors.New("its name is taken by a workflow that this CronWorkflow does not own")

// submit gives a reserved slot its workflow, and adds that to the children.
func (s *session) submit(ctx context.Context, slot time.Time) error {
	cron := s.version.Cron
	if cron.Spec.ConcurrencyPolicy == workflow.ConcurrencyReplace {
		if err := s.terminateActive(ctx); err != nil {
			return err
		}
	}
	obj := s.version.NewWorkflow(schedule.Workflow(cron, slot).ObjectMeta)
	name := obj.Name
	switch err := s.config.Client.Create(ctx, obj); {
	case apierrors.IsAlreadyExists(err):
		if obj, err = s.readChild(ctx, name); err != nil {
			return err
		}
		if obj == nil {
			return fmt.Errorf("creating workflow %s: %w", name, errNameTaken)
		}
	case err != nil:
		return fmt.Errorf("creating workflow %s: %w", name, err)
	default:
		s.reportCreated(cron, name)
	}
	s.children = append(s.children, childOf(obj))
	return nil
}

// terminateActive comes before the create, so that the reservation says it is still to be done.
func (s *session) terminateActive(ctx context.Context) error {
	for _, child := range s.children {
		if child.Phase.Finished() {
			continue
		}
		err := s.config.Client.Terminate(ctx, cache.NewObjectName(s.name.Namespace, child.Name), child.UID)
		switch {
		case err == nil:
			s.reportLimited(s.version.Cron)
		case apierrors.IsNotFound(err):
		default: // not wrapped, as no refusal of this says that the slot's own workflow is at fault
			return errors.New("terminating workflow " + child.Name + ": " + err.Error())
		}
	}
	return nil
}

// givesUp reports whether a slot is to be given up. A retryable
// error, such as a quota's, is retried until the next slot.
func (s *session) givesUp(slot time.Time, err error) bool {
	if apierrors.IsForbidden(err) {
		next := schedule.Next(s.version.Cron, slot)
		return next.IsZero() || !time.Now().Before(next)
	}
	return errors.Is(err, errNameTaken) || errors.Is(err, stored.ErrTooLarge) || apierrors.IsInvalid(err) ||
		apierrors.IsBadRequest(err)
}
