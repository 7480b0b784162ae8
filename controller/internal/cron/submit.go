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
