package controller

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	coordinationv1client "k8s.io/client-go/kubernetes/typed/coordination/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	policyv1client "k8s.io/client-go/kubernetes/typed/policy/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/controller/internal/argoguard"
	"github.com/tiphys-io/tiphys/controller/internal/lease"
	"github.com/tiphys-io/tiphys/controller/internal/metrics"
	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/internal/kube/podexec"
)

// eventTimeout is needed because client-go sends events one by one, with a context that never ends.
const eventTimeout = 30 * time.Second

// clients are grouped by rate limit, so that no kind of work can starve another.
type clients struct {
	// The workflow workers share one limiter.
	core       corev1client.CoreV1Interface
	workflows  *stored.Client
	policy     policyv1client.PolicyV1Interface
	limitedAPI *rest.Config
	// The pod-cleanup queue has its own, and the informers need none.
	cleanupCore      corev1client.CoreV1Interface
	cleanupWorkflows *stored.Client
	// Events and the lease each have one caller, which makes one call at a time.
	eventCore corev1client.CoreV1Interface
	leases    coordinationv1client.CoordinationV1Interface
	exec      *podexec.Client
	// unlimitedAPI is copied by each background loop, which adds a limiter of its own.
	unlimitedAPI *rest.Config
	// fence is in front of every client but the lease's.
	fence *lease.Fence
	// argo has clients of its own, and is in front of the same ones as the fence.
	argo *argoguard.Guard
}

func newClients(base *rest.Config, options *Options, requests *metrics.Requests) (*clients, error) {
	unlimited := rest.CopyConfig(base)
	unlimited.QPS = -1
	unlimited.RateLimiter = nil
	unlimited.Timeout = 0
	unlimited.UserAgent = "tiphys-controller"
	unlimited.DisableCompression = true // on a cluster's network it costs more than it saves
	unlimited.ContentType = runtime.ContentTypeProtobuf
	unlimited.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	unlimited.Wrap(requests.Wrap)

	leaseAPI := rest.CopyConfig(unlimited)
	leaseAPI.Timeout = lease.TimingOf(options.LeaseDuration).RenewDeadline / 2 // so that one hung call leaves time for another

	argo, err := argoguard.New(rest.CopyConfig(unlimited), options.Log)
	if err != nil {
		return nil, err
	}
	unlimited.Wrap(argo.Wrap)
	fence := lease.NewFence()
	unlimited.Wrap(fence.Wrap)

	limited := rest.CopyConfig(unlimited)
	limited.RateLimiter = requests.Limiter(options.QPS, options.Burst)

	eventAPI := rest.CopyConfig(unlimited)
	eventAPI.Timeout = eventTimeout

	c := clients{limitedAPI: limited, unlimitedAPI: unlimited, fence: fence, argo: argo}
	var errs [8]error
	c.core, errs[0] = corev1client.NewForConfig(limited)
	c.workflows, errs[1] = stored.NewClient(limited)
	c.cleanupCore, errs[2] = corev1client.NewForConfig(unlimited)
	c.cleanupWorkflows, errs[3] = stored.NewClient(unlimited)
	c.eventCore, errs[4] = corev1client.NewForConfig(eventAPI)
	c.leases, errs[5] = coordinationv1client.NewForConfig(leaseAPI)
	c.exec, errs[6] = podexec.New(unlimited)
	c.policy, errs[7] = policyv1client.NewForConfig(limited)
	return &c, errors.Join(errs[:]...)
}

// withOwnRateLimit returns a client configuration with a rate limiter that nothing else uses.
func (c *Controller) withOwnRateLimit() *rest.Config {
	api := rest.CopyConfig(c.clients.unlimitedAPI)
	api.RateLimiter = c.metrics.Requests.Limiter(c.options.QPS, c.options.Burst)
	return api
}

// owners tells the pod-cleanup queue about workflows.
type owners struct {
	cache  cache.Store
	client *stored.Client
}

func (o owners) Cached(name cache.ObjectName) *metav1.ObjectMeta {
	if obj := stored.Cached(o.cache, name); obj != nil {
		return obj.Meta()
	}
	return nil
}

func (o owners) Live(ctx context.Context, name cache.ObjectName) (*metav1.ObjectMeta, error) {
	meta, err := o.client.GetMeta(ctx, name)
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return meta, err
}
