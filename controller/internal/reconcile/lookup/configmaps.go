package lookup

import (
	"context"
	"slices"
	"strings"

	"golang.org/x/sync/singleflight"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/lru"

	"github.com/tiphys-io/tiphys/indexes"
	"github.com/tiphys-io/tiphys/internal/kube/apicall"
)

// maxNamespaces bounds what is remembered of namespaces, which may come and go. Forgetting one costs a read.
const maxNamespaces = 4096

// WatchedConfigMaps gives the ConfigMaps of one purpose that a namespace may have for its workflows.
//
// They come from a cache, and so cost a workflow no call. Their absence is no error, so a cache that is behind would go unnoticed.
// It is therefore doubted until a live read has once agreed with it, since a namespace is often set up and used in one go.
type WatchedConfigMaps struct {
	core      corev1client.ConfigMapsGetter
	cache     cache.Indexer
	selection metav1.ListOptions
	// confirmed has the namespaces whose cache a live read has agreed with.
	confirmed *lru.Cache
	reads     singleflight.Group
}

func newWatchedConfigMaps(core corev1client.ConfigMapsGetter, cache cache.Indexer, selection metav1.ListOptions) *WatchedConfigMaps {
	return &WatchedConfigMaps{core: core, cache: cache, selection: selection, confirmed: lru.New(maxNamespaces)}
}

func (w *WatchedConfigMaps) cached(namespace string) []*corev1.ConfigMap {
	return indexes.Find[corev1.ConfigMap](w.cache, cache.NamespaceIndex, namespace)
}

// get returns those with which a workflow is to start. It reads live before it returns any that usable rejects, since they
// may have just been mended. They are shared, and must not be changed. An error says that asking again may help.
func (w *WatchedConfigMaps) get(ctx context.Context, namespace string, usable func([]*corev1.ConfigMap) bool) ([]*corev1.ConfigMap, error) {
	if _, confirmed := w.confirmed.Get(namespace); !confirmed {
		live, err, _ := w.reads.Do(namespace, func() (any, error) { return w.read(ctx, namespace) }) // a burst shares one
		return live.([]*corev1.ConfigMap), err
	}
	if cached := w.cached(namespace); usable(cached) {
		return cached, nil
	}
	return w.read(ctx, namespace)
}

func (w *WatchedConfigMaps) read(ctx context.Context, namespace string) ([]*corev1.ConfigMap, error) {
	var live []*corev1.ConfigMap
	err := apicall.Pages(w.selection, func(options metav1.ListOptions) (string, error) {
		page, err := w.core.ConfigMaps(namespace).List(ctx, options)
		if err != nil {
			return "", err
		}
		for i := range page.Items {
			live = append(live, &page.Items[i])
		}
		return page.Continue, nil
	})
	if apierrors.IsForbidden(err) { // the right has been withdrawn since the cache was filled, and waiting would not bring it back
		return w.cached(namespace), nil
	}
	if err != nil {
		return nil, err
	}
	if versionsOf(live) == versionsOf(w.cached(namespace)) {
		w.confirmed.Add(namespace, nil)
	} else {
		w.confirmed.Remove(namespace)
	}
	return live, nil
}

func versionsOf(configMaps []*corev1.ConfigMap) string {
	versions := make([]string, len(configMaps))
	for i, configMap := range configMaps {
		versions[i] = configMap.ResourceVersion
	}
	slices.Sort(versions)
	return strings.Join(versions, " ")
}
