// Package argoguard keeps the controller from acting while Argo's controller can act on the same workflows, and from
// taking those workflows over with no configuration. It only reads, and never stops or changes Argo.
//
// A Lease is not enough: Argo's Helm chart turns leader election off, and Argo may be in another namespace.
package argoguard

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	appsv1client "k8s.io/client-go/kubernetes/typed/apps/v1"
	authorizationv1client "k8s.io/client-go/kubernetes/typed/authorization/v1"
	coordinationv1client "k8s.io/client-go/kubernetes/typed/coordination/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/internal/kube/argoinstall"
)

const (
	// Config maps, rights and pods without Argo's label are not watched, so they are read again
	// at these intervals: the short one while something is waited for.
	shortInterval = time.Second
	longInterval  = 30 * time.Second
	callTimeout   = time.Minute
)

// Self describes the controller that is guarded.
type Self struct {
	Namespace, ConfigMap string
	// Configured says that the config map exists and has a key.
	Configured bool
	Scope      argoinstall.Scope
	// Lease is the name of its Lease, and Elects whether it uses that.
	Lease  string
	Elects bool
	// Pod is set if it runs in Argo's own Deployment. It then stands where Argo stood among
	// the cluster's other controllers, and looks only at the pods of its own namespace.
	Pod *corev1.Pod
}

type Guard struct {
	log     logrus.FieldLogger
	core    corev1client.CoreV1Interface
	apps    appsv1client.AppsV1Interface
	reviews authorizationv1client.AuthorizationV1Interface
	leases  coordinationv1client.CoordinationV1Interface

	self Self
	// stores hold the Deployments and the pods that are watched.
	stores  []cache.Store
	changed chan struct{}
	// deployments are Argo's. One that was deleted stays until its pods have gone.
	deployments map[types.UID]*appsv1.Deployment

	waiting atomic.Bool
	// yielded maps each namespace that is left to an Argo of its own to that Argo's name.
	yielded atomic.Pointer[map[string]string]
}

// New returns a guard that has not yet contacted the API server. The configuration must be usable.
func New(config *rest.Config, log logrus.FieldLogger) *Guard {
	g := &Guard{
		log: log, changed: make(chan struct{}, 1), deployments: map[types.UID]*appsv1.Deployment{},
		core: corev1client.NewForConfigOrDie(config), apps: appsv1client.NewForConfigOrDie(config),
		reviews: authorizationv1client.NewForConfigOrDie(config), leases: coordinationv1client.NewForConfigOrDie(config),
	}
	g.yielded.Store(&map[string]string{})
	return g
}

// Waiting reports whether the start waits until Argo's controller stops.
func (g *Guard) Waiting() bool { return g.waiting.Load() }

// Run calls work once Argo's controller cannot act. If Argo comes back, Run calls halt, which must stop all calls
// to the API server at once, then ends work's context and returns an error. It may be called once.
func (g *Guard) Run(ctx context.Context, self Self, work func(context.Context) error, halt func()) error {
	g.self = self
	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	if !g.watch(ctx, &running) {
		return nil
	}
	if !self.Configured && self.Pod == nil { // in Argo's Deployment, the flags name the map that Argo read
		if err := g.refuseEmptyConfig(ctx); err != nil {
			return err
		}
	}
	if !g.awaitClear(ctx) {
		return nil
	}
	returned := make(chan error, 1)
	running.Go(func() {
		if rivals := g.awaitReturn(ctx); len(rivals) > 0 {
			returned <- fmt.Errorf("stopped, because Argo's controller can act on the same workflows again: %s",
				strings.Join(rivals, ", "))
			halt()
			stop()
		}
	})
	err := work(ctx)
	if len(returned) > 0 {
		return <-returned
	}
	return err
}

// awaitClear returns false if ctx ends first. A controller that shares our Lease is waited for too: a restart
// of it would otherwise hand its workflows to us before anyone has decided so.
func (g *Guard) awaitClear(ctx context.Context) bool {
	defer g.waiting.Store(false)
	var told []string
	for {
		rivals, err := g.look(ctx, false)
		if len(rivals) == 0 && err == nil {
			return true
		}
		if len(rivals) > 0 && !slices.Equal(rivals, told) {
			told = rivals
			g.waiting.Store(true)
			g.log.WithField("argo", strings.Join(rivals, ", ")).
				Warn("Waiting until Argo's controller is scaled to zero and its pods have gone")
		}
		if !g.pause(ctx, shortInterval) {
			return false
		}
	}
}

// awaitReturn returns the controllers that can act beside us, or none if ctx ends first.
func (g *Guard) awaitReturn(ctx context.Context) []string {
	for failed := false; ; {
		interval := longInterval
		if failed || len(*g.yielded.Load()) > 0 {
			interval = 5 * shortInterval
		}
		if !g.pause(ctx, interval) {
			return nil
		}
		rivals, err := g.look(ctx, g.self.Elects)
		if len(rivals) > 0 {
			return rivals
		}
		failed = err != nil
	}
}

// pause ends early when one of Argo's objects changes. It returns false if ctx has ended.
func (g *Guard) pause(ctx context.Context, limit time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-g.changed:
	case <-time.After(limit):
	}
	return ctx.Err() == nil
}

// untilAnswered repeats a call that fails. It returns false if ctx ends first.
func untilAnswered[T any](ctx context.Context, g *Guard, call func(context.Context) (T, error)) (T, bool) {
	for {
		limited, cancel := context.WithTimeout(ctx, callTimeout)
		answer, err := call(limited)
		cancel()
		g.warnOf(ctx, err)
		if err == nil || !g.pause(ctx, shortInterval) {
			return answer, err == nil
		}
	}
}

func (g *Guard) warnOf(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
		g.log.WithError(err).Warn("Cannot tell whether Argo's controller is there; will retry")
	}
}
