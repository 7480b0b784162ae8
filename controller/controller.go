// Package controller runs workflows on a Kubernetes API server.
//
// It owns the informers and their event handlers, and wires them to the packages in
// controller/internal, which do the work. Start reading at internal/reconcile.
package controller

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/controller/internal/agentlinks"
	"github.com/tiphys-io/tiphys/controller/internal/archive"
	"github.com/tiphys-io/tiphys/controller/internal/argoguard"
	"github.com/tiphys-io/tiphys/controller/internal/createguard"
	"github.com/tiphys-io/tiphys/controller/internal/databases"
	"github.com/tiphys-io/tiphys/controller/internal/detached"
	"github.com/tiphys-io/tiphys/controller/internal/events"
	"github.com/tiphys-io/tiphys/controller/internal/lease"
	"github.com/tiphys-io/tiphys/controller/internal/lockbroker"
	"github.com/tiphys-io/tiphys/controller/internal/metrics"
	"github.com/tiphys-io/tiphys/controller/internal/noderows"
	"github.com/tiphys-io/tiphys/controller/internal/podcommands"
	"github.com/tiphys-io/tiphys/controller/internal/reconcile"
	"github.com/tiphys-io/tiphys/controller/internal/reconcile/podcontrol"
	"github.com/tiphys-io/tiphys/controller/internal/segments"
	"github.com/tiphys-io/tiphys/controller/internal/settings"
	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/internal/config"
	"github.com/tiphys-io/tiphys/internal/kube/apicall"
	"github.com/tiphys-io/tiphys/internal/kube/argoinstall"
	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/queue"
)

// Controller runs the workflows of a cluster, or of one namespace.
type Controller struct {
	options     Options
	clients     *clients
	informers   *informers
	settings    *settings.Source
	metrics     *metrics.Metrics
	events      *events.Recorder
	elector     *lease.Elector
	workflows   *queue.Queue[cache.ObjectName]
	shares      *reconcile.Shares
	podChanges  podcontrol.Changes
	cleanup     *queue.PodCleanup
	createGuard *createguard.Guard
	commands    *podcommands.Runner
	agents      *agentlinks.Links
	keeper      *detached.Keeper
	segments    *segments.Collector
	databases   *databases.Set
	archiver    *archive.Archiver
	nodeRows    *noderows.Collector
	locks       *lockbroker.Broker
	reconciler  *reconcile.Reconciler

	// handlersSynced report whether each handler has seen the initial list.
	handlersSynced []cache.InformerSynced
	// watchers fill caches. Once those are synced each of preparations is called, and then the
	// loops and the workers start. All run only while the controller leads.
	watchers, preparations, loops []func(ctx context.Context)
	leading, synced               atomic.Bool
	// configured is closed once the config map has been read.
	configured chan struct{}
}

// New returns a controller that has not yet contacted the API server.
func New(cluster *rest.Config, options Options) (*Controller, error) {
	if err := options.check(); err != nil {
		return nil, err
	}
	c := &Controller{options: options, settings: settings.New(options.flags(), options.Log), configured: make(chan struct{})}
	c.metrics = metrics.New(options.Registerer, func() time.Duration { return c.settings.Get().MetricsTTL })
	c.events = events.New(c.settings, c.metrics, options.Log)
	nodeTable := func() *stored.NodeTable { return c.databases.NodeTable() }
	var err error
	if c.clients, err = newClients(apicall.CreatingOnce(cluster), &options, c.metrics.Requests, nodeTable); err != nil {
		return nil, fmt.Errorf("creating API clients: %w", err)
	}
	if err := c.addDatabases(); err != nil {
		return nil, err
	}
	c.elector = &lease.Elector{
		Timing: lease.TimingOf(options.LeaseDuration), Client: c.clients.leases, Fence: c.clients.fence, Log: options.Log,
	}
	c.informers = c.newInformers()
	c.watch(c.informers.workflows, c.informers.pods, c.informers.repositories)
	c.addQueues()
	c.addArchive()
	c.addSegments()
	c.addNodeRows()
	c.addReconciler()
	c.addHandlers()
	c.addHousekeeping()
	c.addArtifactGC()
	c.metrics.Observe(metrics.Observed{
		Workflows: c.informers.workflows.GetStore(), Pods: c.informers.pods.GetStore(), Locks: c.locks.Manager,
		Leading: c.leading.Load, Synced: c.synced.Load, ConfigStale: c.settings.Stale, Active: c.reconciler.Active,
		Databases: c.databases.Up, Log: options.Log,
	})
	return c, nil
}

// Run runs workflows until ctx ends. It returns an error if the config map is
// unusable at the start, when it loses its lease, or when Argo's controller comes back. It may be called once.
func (c *Controller) Run(ctx context.Context) error {
	if c.options.Pod != nil {
		var stop context.CancelFunc
		ctx, stop = c.afterDrain(ctx)
		defer stop()
	}
	return c.whileConfigured(ctx, c.guardAndLead)
}

// whileConfigured calls work once the config map has been read, and follows that until work returns.
func (c *Controller) whileConfigured(ctx context.Context, work func(context.Context) error) error {
	defer c.databases.Close()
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
	if err := c.settings.Load(c.informers.cachedConfigMap()); err != nil {
		return err
	}
	close(c.configured)
	c.databases.Configure()
	running.Go(func() { c.settings.Follow(ctx, c.informers.cachedConfigMap, c.events.WarnOfConfig) })
	return work(ctx)
}

func (c *Controller) guardAndLead(ctx context.Context) error {
	if c.options.Pod != nil {
		c.fitToRole(ctx)
	}
	current := c.settings.Get()
	self := argoguard.Self{
		Namespace: c.options.Namespace, ConfigMap: c.options.ConfigMap, Configured: len(c.informers.cachedConfigMap().Data) > 0,
		Scope: argoinstall.Scope{InstanceID: current.InstanceID, Namespace: c.settings.ManagedNamespace()},
		Lease: current.LeaseName(), Elects: c.options.LeaderElection, Pod: c.options.Pod,
	}
	return c.clients.argo.Run(ctx, self, c.leadOrStandBy, c.clients.fence.Close)
}

func (c *Controller) leadOrStandBy(ctx context.Context) error {
	term := func(ctx context.Context) {
		c.lead(ctx)
		if c.options.Pod != nil {
			c.leave(ctx)
		}
	}
	if !c.options.LeaderElection {
		term(ctx)
		return nil
	}
	return c.elector.Run(ctx, c.options.Namespace, c.settings.Get().LeaseName(), term)
}

// Config waits for the first reading of the config map. It returns nil if ctx ends first.
func (c *Controller) Config(ctx context.Context) *config.Config {
	select {
	case <-c.configured:
		return c.settings.Get()
	case <-ctx.Done():
		return nil
	}
}

// History returns the archived workflows, for the store to serve.
func (c *Controller) History() storeapi.History { return c.databases.Reader() }

// Ready reports whether the controller is working, or standing by for the lease or for Argo's controller to stop.
func (c *Controller) Ready() bool {
	if c.leading.Load() {
		return c.synced.Load()
	}
	return c.elector.SawLeader() || c.clients.argo.Waiting()
}

// lead does the work, and returns once all of it has stopped.
//
// The caches are filled only now, so nothing in them is older than the last leader's last write.
func (c *Controller) lead(ctx context.Context) {
	c.leading.Store(true)
	defer c.synced.Store(false)
	var running sync.WaitGroup
	defer running.Wait()
	defer c.reconciler.Lookups.Entrypoints.Close()
	defer c.commands.Close()
	defer c.agents.Close()
	stopEvents := c.events.Start(c.clients.eventCore)
	defer stopEvents()
	for _, watcher := range c.watchers {
		running.Go(func() { watcher(ctx) })
	}
	if cache.WaitForCacheSync(ctx.Done(), c.handlersSynced...) {
		for _, prepare := range c.preparations {
			prepare(ctx)
		}
		c.synced.Store(true)
		cached := len(c.informers.workflows.GetStore().ListKeys())
		c.options.Log.WithField("workflows", cached).Info("Caches are filled; running workflows")
	}
	// Even if ctx has ended these must run, to shut their queues down.
	for _, loop := range c.loops {
		running.Go(func() { loop(ctx) })
	}
	c.workflows.Run(ctx, c.reconciler.Sync)
}
