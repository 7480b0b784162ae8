package cron

import (
	"cmp"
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

// reconciliation is one reconcile of one CronWorkflow.
type reconciliation struct {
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
	if name.Name == "" {
		r.checkNamespace(name.Namespace)
		return nil
	}
	cached := indexes.Find[stored.Object](r.config.Workflows, byCron, name.String())
	m := r.recall(name)
	s := &reconciliation{Runner: r, name: name, cursor: m.cursor, cached: cached}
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

func (r *reconciliation) run(ctx context.Context) error {
	if err := r.gather(ctx); err != nil {
		return err
	}
	decision, err := r.decide(ctx, nil)
	if err != nil {
		return err
	}
	var submitErr error
	if slot, reserved := schedule.Reserved(r.version.Cron); reserved {
		var failure *schedule.Failure
		submitErr = r.submit(ctx, slot)
		if submitErr != nil {
			failure = &schedule.Failure{Message: submitErr.Error(), Permanent: r.givesUp(slot, submitErr)}
		}
		if decision, err = r.decide(ctx, failure); err != nil {
			return err
		}
		if failure != nil && failure.Permanent {
			submitErr = nil
		}
	}
	return errors.Join(submitErr, r.trimHistory(ctx, decision.Surplus))
}

// gather finds the children. Absence from the cache proves nothing, so an active one that it lacks is read live.
func (r *reconciliation) gather(ctx context.Context) error {
	if _, reserved := schedule.Reserved(r.version.Cron); reserved {
		// A workflow may come of this, and another controller may have seen to it since.
		live, err := r.config.Client.GetCron(ctx, r.name)
		switch {
		case apierrors.IsNotFound(err) || err == nil && (live.UID != r.version.Cron.UID || live.DeletionTimestamp != nil):
			return errSuperseded
		case err != nil:
			return fmt.Errorf("reading the CronWorkflow: %w", err)
		}
		r.version = stored.DecodeCron(live)
	}
	cron := r.version.Cron
	for _, obj := range r.cached {
		if r.owns(obj) {
			r.children = append(r.children, childOf(obj))
		}
	}
	for _, entry := range cron.Status.Active {
		if entry.Name == "" || slices.ContainsFunc(r.children, func(c schedule.Child) bool { return c.Name == entry.Name }) {
			continue
		}
		obj, err := r.readChild(ctx, entry.Name)
		if err != nil {
			return err
		}
		// The end of a workflow that belongs to another instance would never be seen.
		if obj != nil && (entry.UID == "" || obj.Labels[workflow.LabelInstanceID] == cron.Labels[workflow.LabelInstanceID]) {
			r.children = append(r.children, childOf(obj))
		}
	}
	return nil
}

// readChild returns nil unless the CronWorkflow owns a workflow of that name. The result does not say whether it has
// ended: were it counted now, the cache would then show it running, and it would be counted again.
func (r *reconciliation) readChild(ctx context.Context, name string) (*stored.Object, error) {
	meta, err := r.config.Client.GetMeta(ctx, cache.NewObjectName(r.name.Namespace, name))
	switch {
	case apierrors.IsNotFound(err):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("reading workflow %s: %w", name, err)
	}
	if obj := (&stored.Object{ObjectMeta: *meta}); r.owns(obj) {
		return obj, nil
	}
	return nil, nil
}

func (r *reconciliation) owns(obj *stored.Object) bool {
	_, owner := obj.CronOwner()
	return owner == r.version.Cron.UID
}

func childOf(obj *stored.Object) schedule.Child {
	child := schedule.Child{
		Name: obj.Name, UID: obj.UID, ResourceVersion: obj.ResourceVersion, Deleting: obj.DeletionTimestamp != nil,
		Backfill: obj.Labels[workflow.LabelBackfill] != "",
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
func (r *reconciliation) decide(ctx context.Context, failure *schedule.Failure) (*schedule.Decision, error) {
	before, defaults := r.version.Cron, r.config.Defaults(r.name.Namespace)
	decision := schedule.Decide(schedule.Input{
		Cron: before, Invalid: cmp.Or(r.version.SpecErr, defaults.Err), Unknown: r.version.Unknown, Defaults: defaults.Workflow,
		Children: r.children, Failure: failure, Cursor: r.cursor, Now: time.Now(),
	})
	if decision.Changed {
		next, err := r.config.Client.UpdateCron(ctx, r.version, decision.Cron)
		switch {
		case apierrors.IsConflict(err) || apierrors.IsNotFound(err):
			return nil, errSuperseded
		case err != nil:
			return nil, fmt.Errorf("writing the status: %w", err)
		}
		r.version = next
	}
	r.cursor = decision.Cursor
	r.remember(r.name, memory{latest: r.version.Object, cursor: r.cursor})
	if !decision.Wake.IsZero() {
		r.queue.AddAfter(r.name, time.Until(decision.Wake))
	}
	if !decision.Forbidden.IsZero() {
		r.reportLimited(decision.Cron)
	}
	for _, slots := range decision.Missed {
		r.reportMissed(decision.Cron, slots)
	}
	for _, condition := range decision.Cron.Status.Conditions {
		if condition.Status == metav1.ConditionTrue && !slices.Contains(before.Status.Conditions, condition) {
			r.reportFailed(decision.Cron, condition)
		}
	}
	return &decision, nil
}

// trimHistory comes after the write that counted these workflows.
func (r *reconciliation) trimHistory(ctx context.Context, surplus []schedule.Child) error {
	var errs []error
	for _, obj := range r.cached {
		if !obj.Disposable() || !slices.ContainsFunc(surplus, func(c schedule.Child) bool { return c.UID == obj.UID }) {
			continue
		}
		if deleted, err := r.config.Client.Delete(ctx, obj); err != nil {
			errs = append(errs, fmt.Errorf("deleting workflow %s: %w", obj.Name, err))
		} else if deleted {
			r.config.Deleted(obj)
		}
	}
	return errors.Join(errs...)
}

// notifyCounted wakes whoever was told to wait by Awaits.
func (r *reconciliation) notifyCounted() {
	for _, obj := range r.cached {
		if obj.Disposable() {
			r.config.Counted(obj)
		}
	}
}

var errNameTaken = errors.New("its name is taken by a workflow that this CronWorkflow does not own")

// submit gives a reserved slot its workflow, and adds that to the children.
func (r *reconciliation) submit(ctx context.Context, slot time.Time) error {
	cron := r.version.Cron
	if cron.Spec.ConcurrencyPolicy == workflow.ConcurrencyReplace {
		if err := r.terminateActive(ctx); err != nil {
			return err
		}
	}
	obj := r.version.NewWorkflow(schedule.Workflow(cron, slot).ObjectMeta)
	name := obj.Name
	switch err := r.config.Client.Create(ctx, obj); {
	case apierrors.IsAlreadyExists(err):
		if obj, err = r.readChild(ctx, name); err != nil {
			return err
		}
		if obj == nil {
			return fmt.Errorf("creating workflow %s: %w", name, errNameTaken)
		}
	case err != nil:
		return fmt.Errorf("creating workflow %s: %w", name, err)
	default:
		r.reportCreated(cron, name)
	}
	r.children = append(r.children, childOf(obj))
	return nil
}

// terminateActive comes before the create, so that the reservation says it is still to be done.
func (r *reconciliation) terminateActive(ctx context.Context) error {
	for _, child := range r.children {
		if child.Phase.Finished() {
			continue
		}
		err := r.config.Client.Terminate(ctx, cache.NewObjectName(r.name.Namespace, child.Name), child.UID)
		switch {
		case err == nil:
			r.reportLimited(r.version.Cron)
		case !apierrors.IsNotFound(err): // not wrapped, as no refusal of this says that the slot's own workflow is at fault
			return errors.New("terminating workflow " + child.Name + ": " + err.Error())
		}
	}
	return nil
}

// givesUp reports whether a slot is to be given up. A retryable
// error, such as a quota's, is retried until the next slot.
func (r *reconciliation) givesUp(slot time.Time, err error) bool {
	if apierrors.IsForbidden(err) {
		next := schedule.Next(r.version.Cron, slot)
		return next.IsZero() || !time.Now().Before(next)
	}
	return errors.Is(err, errNameTaken) || errors.Is(err, stored.ErrTooLarge) || apierrors.IsInvalid(err) ||
		apierrors.IsBadRequest(err)
}
