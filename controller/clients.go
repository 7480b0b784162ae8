package controller

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	coordinationv1client "k8s.io/client-go/kubernetes/typed/coordination/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/flowcontrol"

	"github.com/tiphys-io/tiphys/controller/internal/argoguard"
	"github.com/tiphys-io/tiphys/controller/internal/lease"
	"github.com/tiphys-io/tiphys/controller/internal/metrics"
	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/internal/base/fair"
	"github.com/tiphys-io/tiphys/internal/kube/apicall"
	"github.com/tiphys-io/tiphys/internal/kube/offload"
	"github.com/tiphys-io/tiphys/internal/kube/podexec"
	"github.com/tiphys-io/tiphys/workflow"
)

// eventTimeout is needed because client-go sends events one by one, with a context that never ends.
const eventTimeout = 30 * time.Second

// api is a set of clients that share one rate limit.
type api struct {
	config    *rest.Config
	core      corev1client.CoreV1Interface
	workflows *stored.Client
}

// newAPI takes a configuration that newClients has found usable. A nil limiter means no limit.
func (c *clients) newAPI(base *rest.Config, limiter flowcontrol.RateLimiter) api {
	config := rest.CopyConfig(base)
	config.RateLimiter = limiter
	workflows, err := stored.NewClient(config)
	utilruntime.Must(err)
	workflows.Loads, workflows.Table = c.loads, c.nodeTable
	return api{config: config, core: corev1client.NewForConfigOrDie(config), workflows: workflows}
}

// clients are grouped by rate limit, so that no kind of work can starve another.
type clients struct {
	// The workflow workers share one limiter.
	api
	// unlimited is for the informers, and for the pod-cleanup queue, which limits itself.
	unlimited api
	// Events and the lease each have one caller, which makes one call at a time.
	eventCore corev1client.CoreV1Interface
	leases    coordinationv1client.CoordinationV1Interface
	exec      *podexec.Client
	// secrets has the passwords of databases, which a standby needs too.
	secrets corev1client.SecretInterface
	// All clients of workflows share these two.
	loads     *fair.Slots
	nodeTable func() *stored.NodeTable
	// fence is in front of every client but those of the lease and of the secrets.
	fence *lease.Fence
	// argo has clients of its own, and is in front of the same ones as the fence.
	argo *argoguard.Guard
}

func newClients(base *rest.Config, options *Options, requests *metrics.Requests, nodeTable func() *stored.NodeTable) (*clients, error) {
	unlimited := rest.CopyConfig(base)
	unlimited.QPS = -1
	unlimited.RateLimiter = nil
	unlimited.Timeout = 0
	unlimited.UserAgent = "tiphys-controller"
	unlimited.DisableCompression = true // on a cluster's network it costs more than it saves
	unlimited.ContentType = runtime.ContentTypeProtobuf
	unlimited.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	unlimited.Wrap(apicall.Intercept(requests.Measure))

	leaseAPI := rest.CopyConfig(unlimited)
	leaseAPI.Timeout = lease.TimingOf(options.LeaseDuration).RenewDeadline / 2 // so that one hung call leaves time for another
	// The other clients differ only in their limits, so if this one can be made, so can they.
	leases, err := coordinationv1client.NewForConfig(leaseAPI)
	if err != nil {
		return nil, err
	}
	c := &clients{leases: leases, fence: lease.NewFence(), argo: argoguard.New(rest.CopyConfig(unlimited), options.Log)}
	c.secrets = corev1client.NewForConfigOrDie(rest.CopyConfig(unlimited)).Secrets(options.Namespace)
	c.loads, c.nodeTable = stored.NewLoadSlots(), nodeTable
	unlimited.Wrap(apicall.Intercept(c.argo.Admit))
	unlimited.Wrap(apicall.Intercept(c.fence.Admit))

	eventAPI := rest.CopyConfig(unlimited)
	eventAPI.Timeout = eventTimeout
	c.eventCore = corev1client.NewForConfigOrDie(eventAPI)
	c.api = c.newAPI(unlimited, requests.Limiter(options.QPS, options.Burst))
	c.unlimited = c.newAPI(unlimited, nil)
	c.exec, err = podexec.New(unlimited)
	return c, err
}

// readSecret is a database.Secrets.
func (c *clients) readSecret(ctx context.Context, key corev1.SecretKeySelector) ([]byte, error) {
	secret, err := c.secrets.Get(ctx, key.Name, metav1.GetOptions{})
	if apierrors.IsForbidden(err) {
		return nil, fmt.Errorf("%w; manifests/components/database has that right", err)
	}
	if err != nil {
		return nil, err
	}
	value, exists := secret.Data[key.Key]
	if !exists {
		return nil, errors.New("it has no such key")
	}
	return value, nil
}

// withOwnRateLimit returns clients with a rate limiter that nothing else uses.
func (c *Controller) withOwnRateLimit() api {
	return c.clients.newAPI(c.clients.unlimited.config, c.metrics.Requests.Limiter(c.options.QPS, c.options.Burst))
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

// deletedWorkflow gives the pod-cleanup queue the last version of a workflow, whose segments stay until it has been read.
type deletedWorkflow struct {
	*stored.Object
	client *stored.Client
}

func (d deletedWorkflow) Nodes(ctx context.Context) (workflow.Nodes, error) {
	loaded, err := d.client.Nodes(ctx, d.Object, offload.Loaded{})
	return loaded.Nodes, err
}
