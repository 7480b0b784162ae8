package cron

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/schedule"
)

var errNameTaken = errors.New("its name is taken by a workflow that this CronWorkflow does not own")

// submit gives a claimed slot its workflow, and adds that to the children.
func (p *pass) submit(ctx context.Context, slot time.Time) error {
	cron := p.version.Cron
	if cron.Spec.ConcurrencyPolicy == workflow.ConcurrencyReplace {
		if err := p.terminateActive(ctx); err != nil {
			return err
		}
	}
	obj := p.version.NewWorkflow(schedule.Workflow(cron, slot).ObjectMeta)
	name := obj.Name
	switch err := p.config.Client.Create(ctx, obj); {
	case apierrors.IsAlreadyExists(err):
		if obj, err = p.readChild(ctx, name); err != nil {
			return err
		}
		if obj == nil {
			return fmt.Errorf("creating workflow %s: %w", name, errNameTaken)
		}
	case err != nil:
		return fmt.Errorf("creating workflow %s: %w", name, err)
	default:
		p.reportCreated(cron, name)
	}
	p.children = append(p.children, childOf(obj))
	return nil
}

// terminateActive comes before the create, so that the claim says it is still to be done.
func (p *pass) terminateActive(ctx context.Context) error {
	for _, child := range p.children {
		if child.Phase.Finished() {
			continue
		}
		err := p.config.Client.Terminate(ctx, cache.NewObjectName(p.name.Namespace, child.Name), child.UID)
		switch {
		case err == nil:
			p.reportLimited(p.version.Cron)
		case apierrors.IsNotFound(err):
		default: // not wrapped, as no refusal of this says that the slot's own workflow is at fault
			return errors.New("terminating workflow " + child.Name + ": " + err.Error())
		}
	}
	return nil
}

// hopeless reports whether a slot is to be given up. A refusal that may
// pass, such as a quota's, has until the next slot to do so.
func (p *pass) hopeless(slot time.Time, err error) bool {
	if apierrors.IsForbidden(err) {
		next := schedule.Next(p.version.Cron, slot)
		return next.IsZero() || !time.Now().Before(next)
	}
	return errors.Is(err, errNameTaken) || errors.Is(err, stored.ErrTooLarge) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err)
}
