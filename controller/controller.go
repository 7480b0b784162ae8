// Package controller runs workflows on a Kubernetes API server.
//
// It owns the informers and the workers. A pass over a workflow gathers the
// engine's inputs, commits the status that the engine returns, and only then
// acts on it. What to do is the engine's decision; letting pods go is the
// pod-cleanup queue's job.
package controller

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"golang.org/x/time/rate"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"
	"k8s.io/utils/lru"

	"github.com/tiphys-io/tiphys/controller/internal/argoguard"
	"github.com/tiphys-io/tiphys/controller/internal/detached"
	"github.com/tiphys-io/tiphys/controller/internal/entrypoint"
	"github.com/tiphys-io/tiphys/controller/internal/execs"
	"github.com/tiphys-io/tiphys/controller/internal/housekeeping"
	"github.com/tiphys-io/tiphys/controller/internal/memo"
	"github.com/tiphys-io/tiphys/controller/internal/owned"
	"github.com/tiphys-io/tiphys/controller/internal/repeats"
	"github.com/tiphys-io/tiphys/controller/internal/templates"
	"github.com/tiphys-io/tiphys/internal/apicall"
	"github.com/tiphys-io/tiphys/internal/argoinstall"
	"github.com/tiphys-io/tiphys/queue"
)

// Controller runs the workflows of a cluster, or of one namespace.
type Controller struct {
	options    Options
	lease      leaseTiming
	clients    *clients
	informers  *informers
	settings   *settings
	metrics    *metrics
	events     *events
	workflows  *queue.Queue[cache.ObjectName]
	cleanup    *queue.PodCleanup
	repeats    *repeats.Guard
	keeper     *detached.Keeper
	reconciler *reconciler

	// handlersSynced report whether each handler has seen the initial list.
	handlersSynced []cache.InformerSynced
	// watchers fill caches. Once those are synced each of preparations is called, and then the
	// services and the workers start. All run only while the controller leads.
	watchers, services []func(ctx context.Context)
	preparations       []func(ctx context.Context)
	// A standby is ready once it has seen a leader, and a leader once its caches are filled.
	sawLeader, leading, synced atomic.Bool
}

// New returns a controller that has not yet contacted the API server.
func New(config *rest.Config, options Options) (*Controller, error) {
	if err := options.check(); err != nil {
		return nil, err
	}
	if options.Registerer != nil {
		options.Registerer = nameKeeper{options.Registerer, map[string]bool{}}
	}
	c := &Controller{options: options, lease: timingOf(options.LeaseDuration), metrics: newMetrics(options.Registerer)}
	c.settings = newSettings(&c.options)
	c.events = newEvents(c.settings)
	c.settings.warn = c.events.configWarning
	var err error
	if c.clients, err = newClients(apicall.CreatingOnce(config), &options, c.metrics.requests); err != nil {
		return nil, fmt.Errorf("creating API clients: %w", err)
	}
	if c.informers, err = c.newInformers(); err != nil {
		return nil, err
	}
	for _, add := range []func() error{
		c.addQueues, c.addReconciler, c.addHandlers, c.addGauges,
		c.addLocks, c.addHousekeeping, c.addArtifactGC,
	} {
		if err := add(); err != nil {
			return nil, err
		}
	}
	return c, nil
}

func (c *Controller) addQueues() (err error) {
	options, clients, informers := &c.options, c.clients, c.informers
	c.workflows = queue.New[cache.ObjectName](c.queueConfig("workflow", options.WorkflowWorkers))
	c.repeats = repeats.New(clients.cleanupCore.ConfigMaps(options.Namespace))
	c.preparations = append(c.preparations, c.loadRepeats)
	c.cleanup = queue.NewPodCleanup(queue.PodCleanupConfig{
		Config:    c.choreQueue("pod_cleanup"),
		Client:    clients.cleanupCore,
		Pods:      informers.pods.GetIndexer(),
		Owners:    owners{cache: informers.workflows.GetStore(), client: clients.cleanupWorkflows},
		Budget:    rate.NewLimiter(rate.Limit(cmp.Or(options.PodCleanupQPS, options.QPS)), cmp.Or(options.PodCleanupBurst, options.Burst)),
		Exec:      killCommand(clients.exec),
		Collected: housekeeping.Collected(informers.workflows.GetStore()),
		Delay:     c.repeats.Delay,
		Released: func(path queue.Path) {
			c.metrics.podsReleased.WithLabelValues(string(path)).Inc()
		},
	})
	c.keeper, err = detached.New(detached.Config{
		Config: c.choreQueue("detached"),
		API:    clients.detachedAPI, Namespace: func() string { return options.ManagedNamespace },
		Instance: func() string { return c.settings.get().InstanceID },
		Owners:   owners{cache: informers.workflows.GetStore(), client: clients.cleanupWorkflows},
	})
	return err
}

func (c *Controller) queueConfig(name string, workers int) queue.Config {
	return queue.Config{Name: name, Workers: workers, Log: c.options.Log, Metrics: c.metrics.queues, Backlog: c.options.Backlog}
}

func (c *Controller) addReconciler() error {
	clients, informers := c.clients, c.informers
	resolve := c.options.ResolveEntrypoint
	if resolve == nil {
		resolve = entrypoint.Registry(clients.core)
	}
	library, err := templates.New(clients.limitedAPI, func() string { return c.options.ManagedNamespace })
	if err != nil {
		return err
	}
	c.watchers = append(c.watchers, library.Watch, informers.repositories.RunWithContext)
	c.handlersSynced = append(c.handlersSynced, informers.repositories.HasSynced)
	c.reconciler = &reconciler{
		options: &c.options, clock: clock.RealClock{}, core: clients.core, client: clients.workflows,
		workflows: informers.workflows.GetIndexer(), pods: informers.pods.GetIndexer(),
		queue: c.workflows, cleanup: c.cleanup, repeats: c.repeats, entrypoints: entrypoint.NewCache(resolve),
		keeper: c.keeper, execs: execs.New(clients.exec, c.workflows.Add), memories: &memories{},
		settings: c.settings, events: c.events, metrics: c.metrics, custom: c.newCustomMetrics(),
		library: library, repositories: informers.repositories.GetStore(), baselines: lru.New(maxBaselines),
		caches: memo.New(clients.core.ConfigMaps(c.options.Namespace), c.options.ConfigMap, repositoriesMap, repeats.ConfigMap),
		owned:  owned.Objects{Claims: clients.core, Budgets: clients.policy},
	}
	c.settings.listeners = append(c.settings.listeners, func() { c.reconciler.podLimiter() })
	return nil
}

// Run runs workflows until ctx ends. It returns an error if the config map is
// unusable at the start, when it loses its lease, or when Argo's controller comes back. It may be called once.
func (c *Controller) Run(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	// The config map comes first, even on a standby: it names the lease, and says what to watch.
	configMap := c.informers.configMap
	running.Go(func() { configMap.RunWithContext(ctx) })
	if !cache.WaitFor(ctx, "", configMap.HasSyncedChecker()) {
		return nil
	}
	if err := c.settings.load(configMap.GetStore()); err != nil {
		return err
	}
	running.Go(func() { c.settings.follow(ctx, configMap.GetStore()) })
	settings := c.settings.get()
	self := argoguard.Self{
		Namespace: c.options.Namespace, ConfigMap: c.options.ConfigMap, Configured: len(onlyConfigMap(configMap.GetStore()).Data) > 0,
		Scope: argoinstall.Scope{InstanceID: settings.InstanceID, Namespace: c.options.ManagedNamespace},
		Lease: settings.LeaseName(), Elects: c.options.LeaderElection,
	}
	return c.clients.argo.Run(ctx, self, c.leadOrStandBy, c.clients.fence.close)
}

func (c *Controller) leadOrStandBy(ctx context.Context) error {
	if !c.options.LeaderElection {
		c.lead(ctx)
		return nil
	}
	return c.elect(ctx)
}

// Ready reports whether the controller is working, or standing by for the lease or for Argo's controller to stop.
func (c *Controller) Ready() bool {
	if c.leading.Load() {
		return c.synced.Load()
	}
	return c.sawLeader.Load() || c.clients.argo.Waiting()
}

// lead does the work, and returns once all of it has stopped.
//
// The caches are filled only now, so nothing in them is older than the last leader's last write.
func (c *Controller) lead(ctx context.Context) {
	c.leading.Store(true)
	defer c.synced.Store(false)
	var running sync.WaitGroup
	defer running.Wait()
	defer c.reconciler.entrypoints.Close()
	defer c.reconciler.execs.Close()
	running.Go(func() { c.keeper.Watch(ctx) })
	defer c.events.start(c.clients.eventCore)()
	running.Go(func() { c.informers.workflows.RunWithContext(ctx) })
	running.Go(func() { c.informers.pods.RunWithContext(ctx) })
	for _, watcher := range c.watchers {
		running.Go(func() { watcher(ctx) })
	}
	if cache.WaitForCacheSync(ctx.Done(), c.handlersSynced...) {
		for _, prepare := range c.preparations {
			prepare(ctx)
		}
		c.synced.Store(true)
		c.options.Log.WithField("workflows", len(c.informers.workflows.GetStore().ListKeys())).Info("Caches are filled; running workflows")
	}
	// Even if ctx has ended these must run, to shut their queues down.
	running.Go(func() { c.cleanup.Run(ctx) })
	running.Go(func() { c.keeper.Run(ctx) })
	for _, service := range c.services {
		running.Go(func() { service(ctx) })
	}
	c.workflows.Run(ctx, c.reconciler.sync)
}
