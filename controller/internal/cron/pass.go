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
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/schedule"
)

// passTimeout frees a worker from an API call that never returns.
const passTimeout = 2 * time.Minute

// errSuperseded ends a pass whose CronWorkflow has changed or gone. An event is on its way.
var errSuperseded = errors.New("the CronWorkflow has changed")

// pass is one look at one CronWorkflow.
type pass struct {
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
	items, err := r.config.Workflows.ByIndex(byCron, name.String())
	if err != nil {
		return err
	}
	m := r.recall(name)
	p := &pass{Runner: r, name: name, cursor: m.cursor}
	for _, item := range items {
		p.cached = append(p.cached, item.(*stored.Object))
	}
	defer p.letGo()
	if m.latest == nil {
		r.remember(name, memory{})
		return nil
	}
	p.version = stored.DecodeCron(m.latest)
	ctx, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	if err := p.run(ctx); !errors.Is(err, errSuperseded) {
		return err
	}
	return nil
}

func (p *pass) run(ctx context.Context) error {
	if err := p.gather(ctx); err != nil {
		return err
	}
	decision, err := p.decide(ctx, nil)
	if err != nil {
		return err
	}
	var submitErr error
	if slot, claimed := schedule.Claimed(p.version.Cron); claimed {
		var failure *schedule.Failure
		if submitErr = p.submit(ctx, slot); submitErr != nil {
			failure = &schedule.Failure{Message: submitErr.Error(), Permanent: p.hopeless(slot, submitErr)}
		}
		if decision, err = p.decide(ctx, failure); err != nil {
			return err
		}
		if failure != nil && failure.Permanent {
			submitErr = nil
		}
	}
	return errors.Join(submitErr, p.trimHistory(ctx, decision.Surplus))
}

// gather finds the children. Absence from the cache proves nothing, so an active one that it lacks is read live.
func (p *pass) gather(ctx context.Context) error {
	if _, claimed := schedule.Claimed(p.version.Cron); claimed {
		// A workflow may come of this, and another controller may have seen to it since.
		live, err := p.config.Client.GetCron(ctx, p.name)
		switch {
		case apierrors.IsNotFound(err) || err == nil && (live.UID != p.version.Cron.UID || live.DeletionTimestamp != nil):
			return errSuperseded
		case err != nil:
			return fmt.Errorf("reading the CronWorkflow: %w", err)
		}
		p.version = stored.DecodeCron(live)
	}
	cron := p.version.Cron
	for _, obj := range p.cached {
		if p.owns(obj) {
			p.children = append(p.children, childOf(obj))
		}
	}
	for _, entry := range cron.Status.Active {
		if entry.Name == "" || slices.ContainsFunc(p.children, func(c schedule.Child) bool { return c.Name == entry.Name }) {
			continue
		}
		obj, err := p.readChild(ctx, entry.Name)
		if err != nil {
			return err
		}
		// The end of a workflow that belongs to another instance would never be seen.
		if obj != nil && (entry.UID == "" || obj.Labels[workflow.LabelInstanceID] == cron.Labels[workflow.LabelInstanceID]) {
			p.children = append(p.children, childOf(obj))
		}
	}
	return nil
}

// readChild returns nil unless the CronWorkflow owns a workflow of that name. The result does not say whether it has
// ended: were it counted now, the cache would then show it running, and it would be counted again.
func (p *pass) readChild(ctx context.Context, name string) (*stored.Object, error) {
	meta, err := p.config.Client.GetMeta(ctx, cache.NewObjectName(p.name.Namespace, name))
	switch {
	case apierrors.IsNotFound(err):
		return nil, nil
	case err != nil:
		return nil, fmt.Errorf("reading workflow %s: %w", name, err)
	}
	if obj := (&stored.Object{ObjectMeta: *meta}); p.owns(obj) {
		return obj, nil
	}
	return nil, nil
}

func (p *pass) owns(obj *stored.Object) bool {
	_, owner := obj.CronOwner()
	return owner == p.version.Cron.UID
}

func childOf(obj *stored.Object) schedule.Child {
	child := schedule.Child{Name: obj.Name, UID: obj.UID, ResourceVersion: obj.ResourceVersion, Deleting: obj.DeletionTimestamp != nil}
	if summary := obj.Summary; summary != nil {
		child.Phase, child.FinishedAt = summary.Phase, summary.FinishedAt
		if !child.Phase.Finished() { // it is labelled as completed, so it will never say more
			child.Phase = workflow.Error
		}
	}
	return child
}

// decide returns a decision that is stored.
func (p *pass) decide(ctx context.Context, failure *schedule.Failure) (*schedule.Decision, error) {
	before := p.version.Cron
	decision := schedule.Decide(schedule.Input{
		Cron: before, Invalid: p.version.SpecErr, Unknown: p.version.Unknown, Defaults: p.config.Defaults(),
		Children: p.children, Failure: failure, Cursor: p.cursor, Now: time.Now(),
	})
	if decision.Changed {
		next, err := p.config.Client.UpdateCron(ctx, p.version, decision.Cron)
		switch {
		case apierrors.IsConflict(err) || apierrors.IsNotFound(err):
			return nil, errSuperseded
		case err != nil:
			return nil, fmt.Errorf("writing the status: %w", err)
		}
		p.version = next
	}
	p.cursor = decision.Cursor
	p.remember(p.name, memory{latest: p.version.Object, cursor: p.cursor})
	if !decision.Wake.IsZero() {
		p.queue.AddAfter(p.name, time.Until(decision.Wake))
	}
	if !decision.Forbidden.IsZero() {
		p.reportLimited(decision.Cron)
	}
	for _, slots := range decision.Missed {
		p.reportMissed(decision.Cron, slots)
	}
	for _, condition := range decision.Cron.Status.Conditions {
		if condition.Status == metav1.ConditionTrue && !slices.Contains(before.Status.Conditions, condition) {
			p.reportFailed(decision.Cron, condition)
		}
	}
	return &decision, nil
}

// trimHistory comes after the write that counted these workflows.
func (p *pass) trimHistory(ctx context.Context, surplus []schedule.Child) error {
	var errs []error
	for _, obj := range p.cached {
		if !obj.Disposable() || !slices.ContainsFunc(surplus, func(c schedule.Child) bool { return c.UID == obj.UID }) {
			continue
		}
		if deleted, err := p.config.Client.Delete(ctx, obj); err != nil {
			errs = append(errs, fmt.Errorf("deleting workflow %s: %w", obj.Name, err))
		} else if deleted {
			p.config.Deleted(obj)
		}
	}
	return errors.Join(errs...)
}

// letGo wakes whoever was told to wait by Awaits.
func (p *pass) letGo() {
	for _, obj := range p.cached {
		if obj.Disposable() {
			p.config.Counted(obj)
		}
	}
}
