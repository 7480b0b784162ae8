// Package controlplane runs a small Kubernetes control plane inside the process: etcd,
// an API server for the workflow CRDs and the core kinds that workflows use, garbage
// collection and namespace termination. It has no scheduler and runs no pods.
//
// It serves TLS on loopback, to the kubeconfig's token, which may do anything, and to service
// accounts, which RBAC governs.
// The Kubernetes libraries log through klog, whose routing is left to the program.
package controlplane

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane/collector"
	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane/etcdstore"
	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane/identity"
	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane/registry"
)

const startTimeout = 2 * time.Minute

// Options configures a control plane.
type Options struct {
	// Dir holds the data. It is created if missing, and locked until Close.
	Dir string
	// Port is the loopback port to serve on; 0 picks a free one.
	Port int
	// Durable makes writes survive a crash of the machine, at the cost of an fsync each.
	Durable bool
	// SmallMemory keeps memory from growing with the rate and size of writes. A watch cache holds at least the last
	// 100 versions of its kind, decoded, so there is none, and each watcher decodes its own events.
	SmallMemory bool
	// Logs serves pods/log. It may be nil.
	Logs registry.LogSource
	// Exec serves pods/exec. It may be nil.
	Exec registry.CommandRunner
	// AdmitPod is asked before each pod is created, as a validating webhook would be. It may be nil.
	AdmitPod func(context.Context, *corev1.Pod) error
	// DisableGC leaves dependents alone when their owners go, and so never completes a
	// foreground or orphaning deletion.
	DisableGC bool
	// OpenNamespaces gives each service account every right in its own namespace.
	OpenNamespaces bool
	// Restore has objects to start with.
	Restore etcdstore.Dump
}

// ControlPlane is a running control plane.
type ControlPlane struct {
	config     *rest.Config
	kubeconfig string
	authority  *identity.Authority
	etcd       *etcdstore.Etcd

	lock      io.Closer
	stops     []func() // run in reverse
	closeOnce sync.Once
	closeErr  error
}

// Start returns once the CRDs are served and the namespaces default and tiphys exist.
// ctx bounds the start only: the control plane runs until Close.
func Start(ctx context.Context, opts Options) (*ControlPlane, error) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	dir, lock, err := openDataDir(opts.Dir)
	if err != nil {
		return nil, err
	}
	c := &ControlPlane{lock: lock}
	if err := c.start(ctx, dir, opts); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c *ControlPlane) start(ctx context.Context, dir string, opts Options) error {
	etcd, err := etcdstore.Start(ctx, filepath.Join(dir, "etcd"), etcdstore.Options{Durable: opts.Durable, SmallMemory: opts.SmallMemory})
	if err != nil {
		return err
	}
	c.etcd = etcd
	c.stops = append(c.stops, etcd.Close)
	if err := etcd.Restore(ctx, opts.Restore); err != nil {
		return fmt.Errorf("restore the objects: %w", err)
	}

	listener, err := net.Listen("tcp", net.JoinHostPort("127.0.0.1", strconv.Itoa(opts.Port)))
	if err != nil {
		return fmt.Errorf("open the API server's port: %w", err)
	}
	certificate, config, err := newCredentials(listener.Addr())
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	c.config = config
	server, err := newAPIServer(etcd, c.Config(), opts)
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	c.authority = server.authority
	c.stops = append(c.stops, server.serve(listener, *certificate))

	crds, err := bootstrap(ctx, server)
	if err != nil {
		return err
	}
	var collected []metav1.APIResource
	if !opts.DisableGC {
		collected = collectedResources(crds)
	}
	stopCollectors, err := collector.Start(c.Config(), collected)
	if err != nil {
		return fmt.Errorf("set up garbage collection and namespace termination: %w", err)
	}
	c.stops = append(c.stops, stopCollectors)
	c.kubeconfig = KubeconfigIn(dir)
	return writeKubeconfig(c.kubeconfig, c.config, nil)
}

// Config returns a new client configuration with full rights and no rate limit.
func (c *ControlPlane) Config() *rest.Config { return rest.CopyConfig(c.config) }

// Kubeconfig returns the path of a kubeconfig file that only its owner can read. Each
// start rewrites it with new credentials.
func (c *ControlPlane) Kubeconfig() string { return c.kubeconfig }

// Token returns a token of the kubeconfig's user that is valid only for one audience.
func (c *ControlPlane) Token(audience string) (string, error) {
	return c.authority.AdminToken(audience)
}

// Advertise rewrites the kubeconfig with one extension of its cluster, given as JSON.
func (c *ControlPlane) Advertise(name string, value []byte) error {
	extension := &runtime.Unknown{Raw: value, ContentType: runtime.ContentTypeJSON}
	return writeKubeconfig(c.kubeconfig, c.config, map[string]runtime.Object{name: extension})
}

// Dump returns the objects whose paths are wanted, for Options.Restore.
func (c *ControlPlane) Dump(ctx context.Context, wanted func(path string) bool) (etcdstore.Dump, error) {
	return c.etcd.Dump(ctx, wanted)
}

// Close cuts every connection, stops the control plane and unlocks its directory, whose
// data stays. It may be called more than once.
func (c *ControlPlane) Close() error {
	c.closeOnce.Do(func() {
		for _, stop := range slices.Backward(c.stops) {
			stop()
		}
		c.closeErr = c.lock.Close()
	})
	return c.closeErr
}
