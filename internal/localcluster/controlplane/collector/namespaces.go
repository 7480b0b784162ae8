package collector

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane/registry"
)

// settleTime lets creates that were admitted just before a deletion reach storage.
const settleTime = 200 * time.Millisecond

var namespaceResource = corev1.SchemeGroupVersion.WithResource("namespaces")

// Namespaces empties deleted namespaces and then removes their finalizer.
type Namespaces struct {
	client    metadata.Interface
	discovery discovery.DiscoveryInterface
	informer  cache.SharedIndexInformer
	queue     workqueue.TypedRateLimitingInterface[string]
}

// NewNamespaces returns a collector that does nothing until Run.
func NewNamespaces(config *rest.Config) (*Namespaces, error) {
	n := &Namespaces{}
	var err error
	if n.client, err = metadata.NewForConfig(config); err != nil {
		return nil, err
	}
	if n.discovery, err = discovery.NewDiscoveryClientForConfig(config); err != nil {
		return nil, err
	}
	n.informer = newInformer(n.client, namespaceResource, 0, nil)
	_, err = n.informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    n.observe,
		UpdateFunc: func(_, obj any) { n.observe(obj) },
	})
	if err != nil {
		return nil, err
	}
	n.queue = newQueue[string]()
	return n, nil
}

// Run works until ctx ends.
func (n *Namespaces) Run(ctx context.Context) {
	var running sync.WaitGroup
	running.Go(func() { n.informer.RunWithContext(ctx) })
	work(ctx, n.queue, 4, n.terminate)
	running.Wait()
}

func (n *Namespaces) observe(obj any) {
	if namespace := obj.(*object); awaitsFinalizer(namespace, registry.NamespaceFinalizer) {
		n.queue.AddAfter(namespace.Name, settleTime)
	}
}

func (n *Namespaces) terminate(ctx context.Context, name string) error {
	// Read live: the name may already belong to a new namespace.
	client := n.client.Resource(namespaceResource)
	namespace, err := getIfExists(ctx, client, "", name)
	if err != nil || namespace == nil || !awaitsFinalizer(namespace, registry.NamespaceFinalizer) {
		return err
	}
	lists, err := discovery.ServerPreferredNamespacedResources(n.discovery)
	if err != nil {
		return fmt.Errorf("discover resources: %w", err)
	}
	deletable := discovery.FilteredBy(discovery.SupportsAllVerbs{Verbs: []string{"deletecollection"}}, lists)
	resources, err := discovery.GroupVersionResources(deletable)
	if err != nil {
		return fmt.Errorf("discover resources: %w", err)
	}
	var emptying errgroup.Group
	for resource := range resources {
		emptying.Go(func() error { return n.empty(ctx, resource, name) })
	}
	if err := emptying.Wait(); err != nil {
		return err
	}
	return removeFinalizer(ctx, client, namespace, registry.NamespaceFinalizer)
}

// empty fails while finalizers or grace periods still keep an object from being deleted.
func (n *Namespaces) empty(ctx context.Context, resource schema.GroupVersionResource, namespace string) error {
	client := n.client.Resource(resource).Namespace(namespace)
	if err := client.DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}); err != nil {
		return fmt.Errorf("delete %s in %s: %w", resource.Resource, namespace, err)
	}
	left, err := client.List(ctx, metav1.ListOptions{Limit: 1})
	if err != nil {
		return fmt.Errorf("list %s in %s: %w", resource.Resource, namespace, err)
	}
	if len(left.Items) > 0 {
		return fmt.Errorf("%s remain in %s", resource.Resource, namespace)
	}
	return nil
}
