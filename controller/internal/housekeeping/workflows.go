// Package housekeeping deletes what has served its purpose: completed workflows,
// by their TTL and the retention policy, and released pods, by pod GC.
//
// It keeps no record of its own. All that is still to be done shows in the
// caches, so the first list after a restart queues it again.
package housekeeping

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/internal/base/fair"
	"github.com/tiphys-io/tiphys/internal/config"
	"github.com/tiphys-io/tiphys/queue"
	"github.com/tiphys-io/tiphys/workflow"
)

// callTimeout frees a worker from an API call that never returns.
const callTimeout = 30 * time.Second

// retentionDelay lets a burst of completions share one walk over the cache.
const retentionDelay = 250 * time.Millisecond

// Reason says why a workflow was deleted.
type Reason string

const (
	reasonTTL       Reason = "ttl"
	reasonRetention Reason = "retention"
)

type ExpiryConfig struct {
	queue.Config
	Client    *stored.Client
	Workflows cache.Store
	Settings  func() *config.Config
	// Awaited reports whether something still needs a workflow. That calls Check once it no longer does.
	Awaited func(*stored.Object) bool
	Deleted func(*stored.Object, Reason)
}

// Expiry deletes completed workflows.
type Expiry struct {
	config ExpiryConfig
	tasks  *queue.Queue[expiryTask]
}

// expiryTask names a workflow whose TTL may have run out, or a phase of which there may be too many.
type expiryTask struct {
	workflow cache.ObjectName
	phase    workflow.Phase
}

func (t expiryTask) flow() fair.Flow { return queue.ByNamespace(t.workflow) }

func (t expiryTask) String() string {
	if t.phase != "" {
		return "retention of " + string(t.phase) + " workflows"
	}
	return "TTL of workflow " + t.workflow.String()
}

func NewExpiry(config ExpiryConfig) *Expiry {
	return &Expiry{config: config, tasks: queue.New(config.Config, expiryTask.flow)}
}

func (e *Expiry) Run(ctx context.Context) {
	e.tasks.Run(ctx, func(ctx context.Context, t expiryTask) error {
		if t.phase != "" {
			return e.retain(ctx, t.phase)
		}
		return e.expire(ctx, t)
	})
}

// Check queues whatever may be due for a version of a workflow. An event handler may call it.
func (e *Expiry) Check(obj *stored.Object) {
	if !obj.Disposable() {
		return
	}
	if at := obj.Summary.ExpiresAt; !at.IsZero() {
		e.tasks.AddAfter(expiryTask{workflow: cache.MetaObjectToName(obj)}, time.Until(at))
	}
	e.checkPhase(obj.Summary.Phase)
}

// CheckRetention queues a look at every phase, for when the policy has changed.
func (e *Expiry) CheckRetention() {
	for _, phase := range []workflow.Phase{workflow.Succeeded, workflow.Failed, workflow.Error} {
		e.checkPhase(phase)
	}
}

func (e *Expiry) checkPhase(phase workflow.Phase) {
	if _, limited := e.limit(phase); limited {
		e.tasks.AddAfter(expiryTask{phase: phase}, retentionDelay)
	}
}

func (e *Expiry) expire(ctx context.Context, t expiryTask) error {
	obj := stored.Cached(e.config.Workflows, t.workflow)
	if obj == nil || !obj.Disposable() || obj.Summary.ExpiresAt.IsZero() {
		return nil
	}
	if left := time.Until(obj.Summary.ExpiresAt); left > 0 { // it has been retried or edited
		e.tasks.AddAfter(t, left)
		return nil
	}
	return e.delete(ctx, obj, reasonTTL)
}

// limit returns how many workflows that ended in a phase are kept.
func (e *Expiry) limit(phase workflow.Phase) (count int, limited bool) {
	if policy := e.config.Settings().RetentionPolicy; policy != nil {
		count, limited = map[workflow.Phase]int{
			workflow.Succeeded: policy.Completed, workflow.Failed: policy.Failed, workflow.Error: policy.Errored,
		}[phase]
	}
	return count, limited
}

// retain deletes the workflows that were created first.
func (e *Expiry) retain(ctx context.Context, phase workflow.Phase) error {
	var ended []*stored.Object
	for _, item := range e.config.Workflows.List() {
		if obj := item.(*stored.Object); obj.Disposable() && obj.Summary.Phase == phase {
			ended = append(ended, obj)
		}
	}
	slices.SortFunc(ended, func(a, b *stored.Object) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), a.Summary.FinishedAt.Compare(b.Summary.FinishedAt),
			cmp.Compare(a.Name, b.Name), cmp.Compare(a.Namespace, b.Namespace))
	})
	var errs []error
	for i, obj := range ended {
		// The policy is read each time, so that taking back a mistaken edit stops the deletions.
		if limit, limited := e.limit(phase); !limited || len(ended)-i <= limit || ctx.Err() != nil {
			break
		}
		if err := e.delete(ctx, obj, reasonRetention); err != nil && len(errs) < 3 {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

func (e *Expiry) delete(ctx context.Context, obj *stored.Object, reason Reason) error {
	if e.config.Awaited(obj) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	deleted, err := e.config.Client.Delete(ctx, obj)
	if err != nil {
		return fmt.Errorf("deleting workflow %s: %w", cache.MetaObjectToName(obj), err)
	}
	if deleted {
		e.config.Deleted(obj, reason)
	}
	return nil
}
