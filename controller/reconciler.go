package controller

import (
	"cmp"
	"context"

	"golang.org/x/time/rate"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"

	"github.com/tiphys-io/tiphys/controller/internal/createguard"
	"github.com/tiphys-io/tiphys/controller/internal/detached"
	"github.com/tiphys-io/tiphys/controller/internal/entrypoint"
	"github.com/tiphys-io/tiphys/controller/internal/housekeeping"
	"github.com/tiphys-io/tiphys/controller/internal/lockbroker"
	"github.com/tiphys-io/tiphys/controller/internal/memo"
	"github.com/tiphys-io/tiphys/controller/internal/podcommands"
	"github.com/tiphys-io/tiphys/controller/internal/provision"
	"github.com/tiphys-io/tiphys/controller/internal/reconcile"
	"github.com/tiphys-io/tiphys/controller/internal/reconcile/lookup"
	"github.com/tiphys-io/tiphys/controller/internal/reconcile/podcontrol"
	"github.com/tiphys-io/tiphys/controller/internal/templates"
	"github.com/tiphys-io/tiphys/queue"
)

// addQueues adds the workflow queue, and the queues that clean up after it.
func (c *Controller) addQueues() (err error) {
	o := &c.options
	workflows := c.informers.workflows.GetStore()
	owners := owners{cache: workflows, client: c.clients.cleanupWorkflows}
	c.workflows = queue.New[cache.ObjectName](c.queueConfig("workflow", o.WorkflowWorkers))
	c.createGuard = createguard.New(c.clients.cleanupCore.ConfigMaps(o.Namespace))
	c.commands = podcommands.New(c.clients.exec, c.workflows.Add)
	c.cleanup = queue.NewPodCleanup(queue.PodCleanupConfig{
		Config:    c.backgroundQueue("pod_cleanup"),
		Client:    c.clients.cleanupCore,
		Pods:      c.informers.pods.GetIndexer(),
		Owners:    owners,
		RateLimit: rate.NewLimiter(rate.Limit(cmp.Or(o.PodCleanupQPS, o.QPS)), cmp.Or(o.PodCleanupBurst, o.Burst)),
		Exec:      c.commands.Kill,
		Collected: housekeeping.Collected(workflows),
		Delay:     c.createGuard.Delay,
		Released:  func(path queue.Path) { c.metrics.PodsReleased.WithLabelValues(string(path)).Inc() },
	})
	c.keeper, err = detached.New(detached.Config{
		Config: c.backgroundQueue("detached"), API: c.withOwnRateLimit(), Owners: owners,
		Namespace: c.settings.ManagedNamespace, Instance: func() string { return c.settings.Get().InstanceID },
	})
	return err
}

func (c *Controller) queueConfig(name string, workers int) queue.Config {
	return queue.Config{Name: name, Workers: workers, Log: c.options.Log, Metrics: c.metrics.Queues, Backlog: c.options.Backlog}
}

func (c *Controller) backgroundQueue(name string) queue.Config {
	return c.queueConfig(name, c.options.PodCleanupWorkers)
}

func (c *Controller) addReconciler() error {
	c.locks = lockbroker.New(c.clients.cleanupCore, c.settings, c.options.SharedLockNamespaces, c.workflows.Add)
	c.watchers = append(c.watchers, func(ctx context.Context) { c.locks.Watch(ctx, c.options.Log) })
	c.handlersSynced = append(c.handlersSynced, c.locks.HasSynced)
	lookups, err := c.newLookups()
	if err != nil {
		return err
	}
	throttle := &podcontrol.Throttle{Settings: c.settings, WakeAll: func() { c.reconciler.WakeAll() }}
	c.reconciler = &reconcile.Reconciler{
		Client: c.clients.workflows, Workflows: c.informers.workflows.GetStore(), Queue: c.workflows, Settings: c.settings,
		Lookups: lookups, Commands: c.commands, Locks: c.locks, Keeper: c.keeper, Memos: lookups.Memos,
		Objects: provision.Objects{Claims: c.clients.core, PDBs: c.clients.policy},
		PodControl: &podcontrol.Service{
			Core: c.clients.core, Client: c.clients.workflows, Cache: c.informers.pods.GetIndexer(),
			Cleanup: c.cleanup, Guard: c.createGuard, Keeper: c.keeper, Throttle: throttle, Metrics: c.metrics,
			Injection: c.options.Injection, TransientErrors: c.options.TransientErrors,
		},
		Events: c.events, Metrics: c.metrics, Clock: clock.RealClock{}, Logger: c.options.Log,
	}
	c.preparations = append(c.preparations, c.restore)
	c.settings.OnReload(throttle.Reload)
	c.settings.OnReload(c.locks.Configure)
	return nil
}

func (c *Controller) newLookups() (*lookup.Service, error) {
	core := c.clients.core
	resolve := c.options.ResolveEntrypoint
	if resolve == nil {
		resolve = entrypoint.Registry(core)
	}
	library, err := templates.New(c.clients.limitedAPI, c.settings.ManagedNamespace)
	if err != nil {
		return nil, err
	}
	baselines, err := lookup.NewBaselines(c.informers.workflows)
	if err != nil {
		return nil, err
	}
	repositories := c.informers.repositories
	c.watchers = append(c.watchers, library.Watch, repositories.RunWithContext)
	c.handlersSynced = append(c.handlersSynced, repositories.HasSynced)
	return &lookup.Service{
		Core: core, Client: c.clients.workflows, Settings: c.settings, Namespace: c.options.Namespace,
		Repositories: repositories.GetStore(), Baselines: baselines, Templates: library, Entrypoints: entrypoint.NewCache(resolve),
		Memos: memo.New(core.ConfigMaps(c.options.Namespace), c.options.ConfigMap, lookup.RepositoriesMap, createguard.ConfigMap),
		Locks: c.locks, Keeper: c.keeper, Packages: c.options.Store, Enqueue: c.workflows.Add,
	}, nil
}

// restore takes over what the last leader left: its repeated creates, and the lock queues.
func (c *Controller) restore(ctx context.Context) {
	if err := c.createGuard.Load(ctx); err != nil && ctx.Err() == nil {
		c.options.Log.WithError(err).Warnf("Cannot read ConfigMap %s; releasing no pod for %s",
			createguard.ConfigMap, c.createGuard.Window)
	}
	c.locks.Configure()
	c.reconciler.RestoreLocks(ctx)
}
