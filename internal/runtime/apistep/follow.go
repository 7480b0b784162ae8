package apistep

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/internal/kube/apicall"
)

const (
	// pollInterval is for a service account that may get an object and not watch it.
	pollInterval = 5 * time.Second
	// watchSeconds bounds the harm of a watch that has silently stopped delivering.
	watchSeconds = 600
)

// A waitCondition says whether a wait is over, and then whether it failed. It is given nil once the object is gone.
type waitCondition func(*object) (done bool, err error)

// follow calls evaluate with each state of an object until the wait is over. It retries through any outage.
func (s *session) follow(ctx context.Context, t *target, evaluate waitCondition) error {
	f := follower{session: s, target: t, evaluate: evaluate, polling: s.flags.Subresource == "scale"}
	delay := newBackoff()
	for {
		began := time.Now()
		done, err := f.watchOnce(ctx)
		switch {
		case done:
			return err
		case ctx.Err() != nil:
			return context.Cause(ctx)
		// A server that has just started, or a token that is being renewed, can give Unauthorized.
		case err != nil && !apicall.Retryable(err) && !apierrors.IsUnauthorized(err):
			return err
		case err != nil:
			s.logf("still waiting for %s: %v", t, err)
		}
		if time.Since(began) > time.Minute {
			delay = newBackoff()
		}
		pause := delay()
		if f.polling && err == nil {
			pause = min(pause, pollInterval)
		}
		sleep(ctx, pause) // The next watchOnce notices if ctx has ended.
	}
}

type follower struct {
	*session
	target   *target
	evaluate waitCondition
	// polling is set where a watch cannot be used: it is forbidden, or would deliver another kind of object.
	polling bool
}

// watchOnce reads the object and follows it for the length of one watch. The watch is opened first, so
// that no change can fall between the two, and this needs no right to list.
func (f *follower) watchOnce(ctx context.Context) (done bool, _ error) {
	changes, err := f.watch(ctx)
	if err != nil {
		return false, err
	}
	defer changes.Stop()
	current, err := f.read(ctx, f.target)
	if apierrors.IsNotFound(err) {
		return f.evaluate(nil)
	}
	if err != nil {
		return false, err
	}
	if done, err := f.evaluate(current); done {
		return true, err
	}
	for event := range changes.ResultChan() {
		obj, ok := event.Object.(*object)
		if event.Type == watch.Error || !ok {
			break // The next call reads again, and returns the error if it persists.
		}
		order, err := resourceversion.CompareResourceVersion(obj.GetResourceVersion(), current.GetResourceVersion())
		if err == nil && order <= 0 {
			continue
		}
		if event.Type == watch.Deleted {
			obj = nil
		}
		if done, err := f.evaluate(obj); done {
			return true, err
		}
	}
	return false, nil
}

func (f *follower) watch(ctx context.Context) (watch.Interface, error) {
	if !f.polling {
		changes, err := f.target.api.Watch(ctx, metav1.ListOptions{
			FieldSelector:  fields.OneTermEqualSelector("metadata.name", f.target.name).String(),
			TimeoutSeconds: ptr.To[int64](watchSeconds),
		})
		if !apierrors.IsForbidden(err) && !apierrors.IsMethodNotSupported(err) {
			return changes, err
		}
		f.logf("reading %s every %s, since it cannot be watched: %v", f.target, pollInterval, err)
		f.polling = true
	}
	return watch.NewEmptyWatch(), nil
}
