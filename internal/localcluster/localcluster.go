// Package localcluster runs workflows with no Kubernetes: the embedded control plane, the
// local node, the store and the controller, as one thing inside the process.
//
// The program that imports it is also the executor, the agent and the supervisor of its steps.
package localcluster

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tiphys-io/tiphys/controller"
	_ "github.com/tiphys-io/tiphys/internal/localcluster/asagent"    // This binary stands in for the agent's image,
	_ "github.com/tiphys-io/tiphys/internal/localcluster/asexecutor" // and for the executor's.
	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane"
	"github.com/tiphys-io/tiphys/internal/localcluster/images"
	"github.com/tiphys-io/tiphys/internal/localcluster/node"
	"github.com/tiphys-io/tiphys/internal/localcluster/standin"
	"github.com/tiphys-io/tiphys/internal/store"
)

// The API server reports every request that its client abandons as an unhandled error,
// and each shutdown abandons some. No user can act on those, so they are only warnings.
func init() {
	utilruntime.ErrorHandlers = []utilruntime.ErrorHandler{func(_ context.Context, err error, message string, details ...any) {
		logrus.WithError(err).WithField("details", details).Warn(message)
	}}
}

// Options configures a cluster.
type Options struct {
	// Dir holds all the data, and is hidden from confined steps.
	Dir string
	// Port is the loopback port of the API server; 0 picks a free one.
	Port int
	// Durable makes writes survive a crash of the machine.
	Durable bool
	// Unconfined runs steps as plain processes, for machines where sandbox.Check fails.
	Unconfined bool
	// WholeLogs keeps all that steps print. Otherwise their logs are rotated.
	WholeLogs bool
	// Pull supplies the steps' images. If it is nil, the host's programs stand in for them.
	Pull *images.Store
	// History keeps the records and logs of workflows, for HistoryTTL or with zero for ever.
	History    bool
	HistoryTTL time.Duration
	// Restore, if set, is a directory that Snapshot has filled. A new cluster starts with a copy of what it has.
	Restore string
	// Prepare, if set, is called once the API server and the store answer, before the controller sees any object.
	Prepare func(context.Context, *Cluster) error
	// Decider, if set, may end any step in place of running it. Artifact GC then spares the store, since it may reuse the files.
	Decider standin.Decider
}

// Cluster is a running cluster.
type Cluster struct {
	dir                                      string
	intercepted                              bool
	plane                                    *controlplane.ControlPlane
	store                                    *store.Server
	pull                                     *images.Store
	stopController, stopNode, stopStoreWatch func()
	failed                                   chan error
}

// Start returns once workflows can be submitted. ctx bounds the start only: the
// cluster runs until Close.
func Start(ctx context.Context, opts Options) (*Cluster, error) {
	settings := controller.DefaultOptions()
	settings.SharedLockNamespaces = []string{"*"} // All namespaces belong to one user.
	settings.ExecutorPlugins, settings.WorkflowExecutorPlugins = true, true

	if err := makeRoom(opts.Dir, minFreeDisk); err != nil {
		return nil, err
	}
	local, plane, err := startPlane(ctx, opts, settings)
	if err != nil {
		return nil, err
	}
	packages, err := startStore(ctx, opts, plane)
	if err != nil {
		return nil, errors.Join(err, plane.Close())
	}
	c := &Cluster{dir: opts.Dir, plane: plane, store: packages, pull: opts.Pull, failed: make(chan error, 3)}
	c.intercepted = opts.Decider != nil
	workflows, err := c.newController(opts, settings)
	if err == nil && opts.Prepare != nil {
		err = opts.Prepare(ctx, c)
	}
	if err != nil {
		return nil, errors.Join(err, packages.Close(), plane.Close())
	}
	c.stopStoreWatch = c.background("store", func(ctx context.Context) error {
		select {
		case err := <-packages.Failed():
			return err
		case <-ctx.Done():
			return nil
		}
	})
	c.stopNode = c.background("node", func(ctx context.Context) error { return local.Run(ctx, plane.Config()) })
	c.stopController = c.background("controller", workflows.Run)
	return c, nil
}

// startPlane also returns the node, which has yet to run.
func startPlane(ctx context.Context, opts Options, settings controller.Options) (*node.Node, *controlplane.ControlPlane, error) {
	objects, err := restore(opts.Restore, opts.Dir)
	if err != nil {
		return nil, nil, err
	}
	interceptor := &standin.Interceptor{Decider: opts.Decider}
	local, err := newNode(opts, settings, interceptor)
	if err != nil {
		return nil, nil, err
	}
	planeOptions := controlplane.Options{
		Dir: opts.Dir, Port: opts.Port, Durable: opts.Durable, SmallMemory: true,
		Logs: local, Exec: local, OpenNamespaces: true, Restore: objects,
	}
	if opts.Decider != nil {
		planeOptions.Exec = interceptor.Agents(local)
	}
	plane, err := controlplane.Start(ctx, planeOptions)
	if err != nil {
		return nil, nil, err
	}
	if interceptor.Core, err = corev1client.NewForConfig(plane.Config()); err != nil {
		return nil, nil, errors.Join(err, plane.Close())
	}
	return local, plane, nil
}

// background starts a part, and returns a function that stops it and waits for its end.
func (c *Cluster) background(part string, run func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := run(ctx); err != nil && ctx.Err() == nil {
			c.failed <- fmt.Errorf("the %s stopped: %w", part, err)
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}

// Config returns a new client configuration with full rights.
func (c *Cluster) Config() *rest.Config { return c.plane.Config() }

// Kubeconfig returns the path of a kubeconfig file, which each start rewrites. It has the store's address too.
func (c *Cluster) Kubeconfig() string { return c.plane.Kubeconfig() }

// IsUp reports whether a cluster runs in a directory.
func IsUp(dir string) bool {
	lock, err := controlplane.Lock(dir)
	if err == nil {
		_ = lock.Close() // Nothing was written to it.
	}
	return errors.Is(err, controlplane.ErrInUse)
}

// ConfigIn is Config for the cluster that another process runs in a directory.
func ConfigIn(dir string) (*rest.Config, error) {
	config, err := clientcmd.BuildConfigFromFlags("", controlplane.KubeconfigIn(dir))
	if err != nil {
		return nil, fmt.Errorf("connect to the cluster in %s, which may still be starting: %w", dir, err)
	}
	config.QPS = -1
	return config, nil
}

// Failed delivers the error of a part that stopped by itself.
func (c *Cluster) Failed() <-chan error { return c.failed }

// StopSteps returns when no step's process is left. The API and the logs stay readable.
func (c *Cluster) StopSteps() {
	// The controller stops first, or it would retry the pods that the node kills.
	c.stopController()
	c.stopNode()
}

// Close stops the steps and the cluster, whose data stays. It may be called more than once.
func (c *Cluster) Close() error {
	c.StopSteps()
	c.stopStoreWatch()
	return errors.Join(c.store.Close(), c.plane.Close())
}
