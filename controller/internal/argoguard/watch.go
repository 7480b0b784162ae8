package argoguard

import (
	"context"
	"slices"
	"sync"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/controller/internal/informer"
	"github.com/tiphys-io/tiphys/internal/kube/argoinstall"
)

// A source is a kind of object that may run Argo's controller.
type source struct {
	client             cache.Getter
	resource, selector string
	example            runtime.Object
}

func (s source) listWatch(namespace string) *cache.ListWatch {
	return informer.Labelled(s.client, s.resource, namespace, s.selector)
}

func (g *Guard) sources() []source {
	pods := source{client: g.core.RESTClient(), resource: "pods", selector: argoinstall.PodSelector, example: &corev1.Pod{}}
	if g.self.Pod != nil {
		pods.selector = argoinstall.PeerSelector(g.self.Pod)
		return []source{pods}
	}
	return []source{{client: g.apps.RESTClient(), resource: "deployments", example: &appsv1.Deployment{}}, pods}
}

// watch fills the stores, and returns false if ctx ends first.
func (g *Guard) watch(ctx context.Context, running *sync.WaitGroup) bool {
	var synced []cache.DoneChecker
	for _, source := range g.sources() {
		find := func(ctx context.Context) ([]string, error) { return g.readableNamespaces(ctx, source) }
		namespaces, answered := untilAnswered(ctx, g, find)
		if !answered {
			return false
		}
		for _, namespace := range namespaces {
			store, watcher := cache.NewInformerWithOptions(cache.InformerOptions{
				ListerWatcher: informer.Current(source.listWatch(namespace)), ObjectType: source.example,
				Transform: informer.Trimming(trim),
				Handler: cache.ResourceEventHandlerFuncs{
					AddFunc: g.notice, DeleteFunc: g.notice,
					UpdateFunc: func(_, after any) { g.notice(after) },
				},
			})
			g.stores = append(g.stores, store)
			synced = append(synced, watcher.HasSyncedChecker())
			running.Go(func() { watcher.RunWithContext(ctx) })
		}
	}
	return cache.WaitFor(ctx, "", synced...)
}

// readableNamespaces returns the whole cluster if our rights reach that far, and otherwise those of our namespaces that they do.
func (g *Guard) readableNamespaces(ctx context.Context, source source) ([]string, error) {
	if g.self.Pod != nil {
		return []string{g.self.Pod.Namespace}, nil
	}
	var readable []string
	for _, namespace := range slices.Compact([]string{metav1.NamespaceAll, g.self.Namespace, g.self.Scope.Namespace}) {
		_, err := source.listWatch(namespace).ListWithContext(ctx, metav1.ListOptions{Limit: 1})
		switch {
		case apierrors.IsNotFound(err): // the local cluster has no Deployments
			return nil, nil
		case apierrors.IsForbidden(err):
			if namespace == g.self.Namespace {
				g.log.WithError(err).Warnf("Cannot look for Argo's controller among %s; apply this release's manifests for the right",
					source.resource)
			}
		case err != nil:
			return nil, err
		case namespace == metav1.NamespaceAll:
			return []string{namespace}, nil
		default:
			readable = append(readable, namespace)
		}
	}
	return readable, nil
}

// trim keeps only the name of a Deployment that is not Argo's.
func trim(d *appsv1.Deployment) {
	if !runsArgo(d) {
		*d = appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Namespace: d.Namespace, Name: d.Name, ResourceVersion: d.ResourceVersion}}
	}
}

func runsArgo(d *appsv1.Deployment) bool { return argoinstall.Container(&d.Spec.Template.Spec) != nil }

func (g *Guard) notice(item any) {
	if d, ok := item.(*appsv1.Deployment); ok && !runsArgo(d) {
		return
	}
	select {
	case g.changed <- struct{}{}:
	default:
	}
}
