package collector

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/util/workqueue"

	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane/registry"
)

// settleTime lets creates that were admitted just before a deletion reach storage.
const settleTime = 200 * time.Millisecond

var namespaceResource = corev1.SchemeGroupVersion.WithResource("namespaces")

// namespaces empties deleted namespaces and then removes their finalizer.
type namespaces struct {
	client    metadata.Interface
	discovery discovery.DiscoveryInterface
	queue     workqueue.TypedRateLimitingInterface[string]
}

func (n *namespaces) observe(obj any) {
	if namespace := obj.(*object); awaitsFinalizer(namespace, registry.NamespaceFinalizer) {
		n.queue.AddAfter(namespace.Name, settleTime)
	}
}

func (n *namespaces) terminate(ctx context.Context, name string) error {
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
func (n *namespaces) empty(ctx context.Context, resource schema.GroupVersionResource, namespace string) error {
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
