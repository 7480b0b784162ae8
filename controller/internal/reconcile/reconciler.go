// Package reconcile moves one workflow on: it gathers the engine's inputs, commits the status that the
// engine returns, and only then acts on it. What to do is the engine's decision.
package reconcile

import (
	"context"
	"time"

	"github.com/sirupsen/logrus"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"

	"github.com/tiphys-io/tiphys/controller/internal/agentlinks"
	"github.com/tiphys-io/tiphys/controller/internal/archive"
	"github.com/tiphys-io/tiphys/controller/internal/detached"
	"github.com/tiphys-io/tiphys/controller/internal/events"
	"github.com/tiphys-io/tiphys/controller/internal/lockbroker"
	"github.com/tiphys-io/tiphys/controller/internal/memo"
	"github.com/tiphys-io/tiphys/controller/internal/metrics"
	"github.com/tiphys-io/tiphys/controller/internal/podcommands"
	"github.com/tiphys-io/tiphys/controller/internal/provision"
	"github.com/tiphys-io/tiphys/controller/internal/reconcile/lookup"
	"github.com/tiphys-io/tiphys/controller/internal/reconcile/podcontrol"
	"github.com/tiphys-io/tiphys/controller/internal/reconcile/state"
	"github.com/tiphys-io/tiphys/controller/internal/segments"
	"github.com/tiphys-io/tiphys/controller/internal/settings"
	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/internal/base/fair"
	"github.com/tiphys-io/tiphys/queue"
	"github.com/tiphys-io/tiphys/workflow"
)

// reconcileTimeout frees a worker from an API call that never returns.
const reconcileTimeout = 2 * time.Minute

// Reconciler is what the reconciles of all workflows share.
type Reconciler struct {
	Client     *stored.Client
	Workflows  cache.Store
	Queue      *queue.Queue[cache.ObjectName]
	Shares     *Shares
	Residents  *Residents
	Settings   *settings.Source
	Lookups    *lookup.Service
	PodControl *podcontrol.Service
	Commands   *podcommands.Runner
	Agents     *agentlinks.Links
	Locks      *lockbroker.Broker
	Keeper     *detached.Keeper
	Segments   *segments.Collector
	Archiver   *archive.Archiver
	Memos      *memo.Caches
	Objects    provision.Objects
	Events     *events.Recorder
	Metrics    *metrics.Metrics
	Clock      clock.PassiveClock
	Logger     logrus.FieldLogger

	memories memories
}

// Sync is the workflow queue's worker function.
func (r *Reconciler) Sync(ctx context.Context, name cache.ObjectName) error {
	arrival := r.Locks.Expected(name) // before the cache is read, which then has that event
	cached := stored.Cached(r.Workflows, name)
	if cached == nil {
		r.forget(name)
		r.Locks.Seen(arrival, false)
		return nil
	}
	if r.Shares.weigh(cached) {
		r.Queue.Add(name)
		return nil
	}
	ctx, cancel := context.WithTimeout(fair.WithFlow(ctx, fair.Flow(name)), reconcileTimeout)
	defer cancel()
	m, replaced := r.memories.get(name, cached.UID)
	if replaced {
		r.withdraw(name)
	}
	s := r.begin(name, m)
	start := r.Clock.Now()
	failed := true // if it panics too
	defer func() {
		if !s.tooSoon {
			r.Locks.Seen(arrival, failed)
		}
	}()
	err := s.run(ctx, cached)
	failed = err != nil
	took := r.Clock.Since(start)
	if took >= slowTime {
		r.Shares.markSlow(name)
	}
	if s.Version != nil {
		r.Metrics.ReconcileTime.Observe(took.Seconds())
		m.reported.podRunning.Store(s.Version.Workflow.Status.FindCondition(workflow.ConditionPodRunning) != nil)
	}
	if !s.Wake.IsZero() {
		r.Queue.AddAfter(name, s.Wake.Sub(r.Clock.Now()))
	}
	return err
}

func (r *Reconciler) begin(name cache.ObjectName, m *memory) *reconciliation {
	shared := &state.Reconcile{Name: name, UID: m.uid, Facts: &m.facts, Logger: r.Logger}
	pods := r.PodControl.Begin(shared, &m.pods, r.Clock)
	return &reconciliation{
		Reconciler: r, Reconcile: shared, memory: m, pods: pods,
		lookups:     r.Lookups.Begin(shared, &m.lookups, pods),
		provisioner: provisioner{Reconciler: r, Reconcile: shared, memory: m},
		reporter:    reporter{Reconcile: shared, reported: &m.reported, events: r.Events, metrics: r.Metrics},
	}
}

func (r *Reconciler) forget(name cache.ObjectName) {
	r.memories.forget(name)
	r.Commands.Sync(name, "", nil)
	r.Agents.Forget(name)
	r.withdraw(name)
}

// withdraw gives back a workflow's locks and its share of memory, and stops its realtime metrics and the queueing of its pods' changes.
func (r *Reconciler) withdraw(name cache.ObjectName) {
	r.PodControl.Changes.Forget(name)
	r.Residents.note(name, 0)
	r.Locks.Forget(name)
	_ = r.Metrics.Custom.SetClocks(name, nil) // with no samples there is none to refuse
}

// WakeAll enqueues every active workflow.
func (r *Reconciler) WakeAll() {
	var names []cache.ObjectName
	r.memories.each(func(name cache.ObjectName, _ *memory) { names = append(names, name) })
	for _, name := range names {
		r.Queue.Add(name)
	}
}

// Active counts the workflows that are remembered.
func (r *Reconciler) Active() (active metrics.ActiveWorkflows) {
	r.memories.each(func(_ cache.ObjectName, m *memory) {
		active.All++
		if m.reported.suspended.Load() {
			active.Suspended++
		}
		if m.reported.podRunning.Load() {
			active.WithRunningPod++
		}
	})
	return active
}
