package controller

import (
	"cmp"
	"context"

	"github.com/sirupsen/logrus"
	"golang.org/x/time/rate"
	policyv1client "k8s.io/client-go/kubernetes/typed/policy/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"

	"github.com/tiphys-io/tiphys/controller/internal/agentlinks"
	"github.com/tiphys-io/tiphys/controller/internal/artifactgc"
	"github.com/tiphys-io/tiphys/controller/internal/createguard"
	"github.com/tiphys-io/tiphys/controller/internal/cron"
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
	"github.com/tiphys-io/tiphys/controller/internal/segments"
	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/controller/internal/taskset"
	"github.com/tiphys-io/tiphys/controller/internal/templates"
	"github.com/tiphys-io/tiphys/queue"
	"github.com/tiphys-io/tiphys/workflow"
)

// addQueues adds the workflow queue, and the queues that clean up after it.
func (c *Controller) addQueues() {
	o := &c.options
	workflows := c.informers.workflows.GetStore()
	owners := owners{cache: workflows, client: c.clients.unlimited.workflows}
	c.shares = reconcile.NewShares()
	c.workflows = queue.New(c.queueConfig("workflow", o.WorkflowWorkers), c.shares.Flow)
	c.createGuard = createguard.New(c.clients.unlimited.core.ConfigMaps(o.Namespace))
	c.agents = agentlinks.New(c.clients.exec, c.workflows.Add)
	c.commands = podcommands.New(c.clients.exec, c.workflows.Add, o.ProgressInterval)
	c.cleanup = queue.NewPodCleanup(queue.PodCleanupConfig{
		Config:    c.backgroundQueue("pod_cleanup"),
		Client:    c.clients.unlimited.core,
		Pods:      c.informers.pods.GetIndexer(),
		Owners:    owners,
		RateLimit: rate.NewLimiter(rate.Limit(cmp.Or(o.PodCleanupQPS, o.QPS)), cmp.Or(o.PodCleanupBurst, o.Burst)),
		Exec:      c.commands.Kill,
		Collected: housekeeping.Collected(workflows),
		Delay:     c.createGuard.Delay,
		SaveLogs:  c.newLogSaver(),
		Released:  func(path queue.Path) { c.metrics.PodsReleased.WithLabelValues(string(path)).Inc() },
	})
	c.keeper = detached.New(detached.Config{
		Config: c.backgroundQueue("detached"), API: c.withOwnRateLimit().config, Owners: owners,
		Namespace: c.settings.ManagedNamespace, Instance: func() string { return c.settings.Get().InstanceID },
	})
	c.watch(c.keeper.Informers()...)
	c.loops = append(c.loops, c.cleanup.Run, c.keeper.Run)
}

// addSegments adds the collector of the segments that hold the nodes of large workflows.
func (c *Controller) addSegments() {
	api := c.withOwnRateLimit()
	c.segments = segments.New(segments.Config{
		Config: c.backgroundQueue("segments"), API: api.config, Client: api.workflows, Resolving: c.readsNodes,
		Namespace: c.settings.ManagedNamespace, Instance: func() string { return c.settings.Get().InstanceID },
		Workflows: c.informers.workflows.GetStore(), NamespaceLimit: c.options.MaxOffloadedMiB << 20,
	})
	c.watch(c.segments.Informer)
	c.loops = append(c.loops, c.segments.Run)
	c.offloadWith(c.clients.workflows)
	handle(c, "segments", c.informers.workflows, func(before, after *stored.Object) {
		c.segments.Check(cache.MetaObjectToName(cmp.Or(after, before)))
	})
}

// offloadWith sets up a client that writes nodes.
func (c *Controller) offloadWith(client *stored.Client) {
	client.MaxSize, client.Admit = c.options.MaxWorkflowSize, c.segments.Admit
}

// watch has informers run while the controller leads.
func (c *Controller) watch(informers ...cache.SharedIndexInformer) {
	for _, informer := range informers {
		c.watchers = append(c.watchers, informer.RunWithContext)
	}
}

func (c *Controller) queueConfig(name string, workers int) queue.Config {
	return queue.Config{
		Name: name, Workers: workers, Log: c.options.Log, Backlog: c.options.Backlog,
		Metrics: c.metrics.Queues, Failing: c.metrics.Queues.Failing.WithLabelValues(name),
	}
}

func (c *Controller) backgroundQueue(name string) queue.Config {
	return c.queueConfig(name, c.options.PodCleanupWorkers)
}

func (c *Controller) addReconciler() {
	c.locks = lockbroker.New(c.clients.unlimited.core, c.settings, c.options.SharedLockNamespaces, c.workflows.Add,
		c.databases.Locks, c.options.Log)
	c.loops = append(c.loops, c.locks.Arbiter.Run)
	c.watchers = append(c.watchers, func(ctx context.Context) { c.locks.Watch(ctx, c.options.Log) })
	c.handlersSynced = append(c.handlersSynced, c.locks.HasSynced)
	lookups := c.newLookups()
	throttle := &podcontrol.Throttle{Settings: c.settings, Wake: c.workflows.Add, WakeAll: func() { c.reconciler.WakeAll() }}
	c.reconciler = &reconcile.Reconciler{
		Client: c.clients.workflows, Workflows: c.informers.workflows.GetStore(), Queue: c.workflows, Shares: c.shares,
		Settings: c.settings, Lookups: lookups, Commands: c.commands, Locks: c.locks, Keeper: c.keeper, Memos: lookups.Memos,
		Segments: c.segments, Archiver: c.archiver, Agents: c.agents,
		Objects:   provision.Objects{Claims: c.clients.core, PDBs: policyv1client.NewForConfigOrDie(c.clients.config)},
		Residents: &reconcile.Residents{Limit: residentPerOffloaded * c.options.MaxOffloadedMiB << 20},
		PodControl: &podcontrol.Service{
			Core: c.clients.core, Client: c.clients.workflows, Cache: c.informers.pods.GetIndexer(), Changes: &c.podChanges,
			Cleanup: c.cleanup, Guard: c.createGuard, Keeper: c.keeper, Throttle: throttle, Metrics: c.metrics,
			Creates:   podcontrol.NewCreateSlots(c.options.WorkflowWorkers),
			Injection: c.options.Injection, TransientErrors: c.options.TransientErrors,
		},
		Events: c.events, Metrics: c.metrics, Clock: clock.RealClock{}, Logger: c.options.Log,
	}
	c.preparations = append(c.preparations, c.restore)
	c.databases.OnRecovery(c.reconciler.WakeAll) // those whose nodes are there have backed off
	c.settings.OnReload(throttle.Reload)
	c.settings.OnReload(c.locks.Configure)
}

func (c *Controller) newLookups() *lookup.Service {
	core := c.clients.core
	resolve := c.options.ResolveEntrypoint
	if resolve == nil {
		resolve = entrypoint.Registry(core)
	}
	library := templates.New(c.clients.config, c.settings.ManagedNamespace)
	c.watch(library.Namespaced, library.Cluster, c.informers.defaults)
	c.handlersSynced = append(c.handlersSynced, c.informers.repositories.HasSynced, c.informers.defaults.HasSynced)
	return &lookup.Service{
		Core: core, Client: c.clients.workflows, Settings: c.settings, Namespace: c.options.Namespace,
		Repositories: lookup.NewRepositories(core, c.informers.repositories.GetIndexer()),
		Baselines:    lookup.NewBaselines(c.informers.workflows.GetIndexer(), c.databases),
		Defaults:     lookup.NewDefaults(core, c.informers.defaults.GetIndexer(), c.settings),
		Templates:    library, Entrypoints: entrypoint.NewCache(resolve), Reports: lookup.Reports{Core: core, Exec: c.clients.exec},
		Memos: memo.New(core.ConfigMaps(c.options.Namespace), c.options.ConfigMap, lookup.RepositoriesMap, createguard.ConfigMap),
		Locks: c.locks, Keeper: c.keeper, Packages: c.options.Store, Enqueue: c.workflows.Add,
		TaskSets:         taskset.Client{REST: core.RESTClient()},
		ConfigMapPlugins: c.options.ExecutorPlugins, WorkflowPlugins: c.options.WorkflowExecutorPlugins,
	}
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

// addHousekeeping adds TTLs, the retention policy and pod GC, and CronWorkflows,
// which must have counted a workflow before it is deleted.
func (c *Controller) addHousekeeping() {
	api := c.withOwnRateLimit()
	podGC := c.addPodGC(api)
	var expiry *housekeeping.Expiry
	crons := c.addCron(func(obj *stored.Object) { expiry.Check(obj) })
	expiry = housekeeping.NewExpiry(housekeeping.ExpiryConfig{
		Config: c.backgroundQueue("workflow_ttl"), Client: api.workflows, Workflows: c.informers.workflows.GetStore(),
		Settings: c.settings.Get, Awaited: crons.Awaits, Deleted: c.reportDeleted,
	})
	c.loops = append(c.loops, expiry.Run)
	c.settings.OnReload(expiry.CheckRetention)
	handle(c, "housekeeping", c.informers.workflows, func(before, after *stored.Object) {
		crons.WorkflowChanged(before, after)
		podGC.WorkflowChanged(before, after)
		if after != nil {
			expiry.Check(after)
		}
	})
}

func (c *Controller) addPodGC(api api) *housekeeping.PodGC {
	pods := c.newPodInformer(workflow.LabelPodGC+","+workflow.LabelCompleted+"=true", housekeeping.TrimPod)
	podGC := housekeeping.NewPodGC(housekeeping.PodGCConfig{
		Config: c.backgroundQueue("pod_gc"), Core: api.core, Client: api.workflows, Pods: pods,
		Workflows: c.informers.workflows.GetStore(), Settings: c.settings.Get, Deleted: c.metrics.PodsCollected.Inc,
	})
	c.watch(pods)
	c.loops = append(c.loops, podGC.Run)
	handle(c, "housekeeping", pods, podGC.PodChanged)
	return podGC
}

func (c *Controller) reportDeleted(obj *stored.Object, reason housekeeping.Reason) {
	c.metrics.WorkflowsDeleted.WithLabelValues(string(reason)).Inc()
	fields := logrus.Fields{"namespace": obj.Namespace, "workflow": obj.Name, "reason": reason}
	c.options.Log.WithFields(fields).Info("Deleted a workflow")
}

const reasonCronHistory housekeeping.Reason = "cron_history"

// addCron runs CronWorkflows. Workflows do not wait for their cache, so a cluster without their CRD still works.
func (c *Controller) addCron(counted func(*stored.Object)) *cron.Runner {
	crons := c.newStoredInformer(workflow.CronResource, byNamespace(),
		"The CronWorkflow CRD is not installed; no schedule runs until it is")
	runner := cron.New(cron.Config{
		Config: c.backgroundQueue("cron_wf"), Client: c.withOwnRateLimit().workflows, Crons: crons,
		Workflows: c.informers.workflows.GetIndexer(), Counted: counted,
		Defaults: c.reconciler.Lookups.Defaults.Cached,
		Metrics:  c.metrics, Events: c.events, Deleted: func(obj *stored.Object) { c.reportDeleted(obj, reasonCronHistory) },
	})
	c.watch(crons)
	c.loops = append(c.loops, runner.Run)
	c.settings.OnReload(runner.CheckAll)
	handle(c, workflow.CronResource, crons, runner.CronChanged)
	handle(c, workflow.CronResource, c.informers.defaults, runner.DefaultsChanged)
	return runner
}

func (c *Controller) addArtifactGC() {
	api := c.withOwnRateLimit()
	c.offloadWith(api.workflows)
	collector := artifactgc.New(artifactgc.Config{
		Config: c.backgroundQueue("artifact_gc"), Core: api.core, Client: api.workflows, Workflows: c.informers.workflows.GetStore(),
		Store: c.options.Store, Settings: c.settings.ForEngine, Clock: clock.RealClock{}, Warn: c.events.Warn,
	})
	c.loops = append(c.loops, collector.Run)
	handle(c, "artifact_gc", c.informers.workflows, collector.WorkflowChanged)
}
