// Package locklimits watches the objects that set limits: the ConfigMaps of
// semaphores, and the labels of namespaces. It decides nothing and writes nothing.
package locklimits

import (
	"context"
	"strconv"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/controller/internal/informer"
	"github.com/tiphys-io/tiphys/workflow"
)

// follow calls changed with all the objects of a small list, at first and after each change, until ctx ends.
// It calls refused whenever the list is forbidden, and tries again. No two calls overlap.
func follow[T runtime.Object](ctx context.Context, source *cache.ListWatch, example T, changed func([]T), refused func(error)) {
	reporting := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			list, err := source.ListWithContext(ctx, options)
			if apierrors.IsForbidden(err) {
				refused(err)
			}
			return list, err
		},
		WatchFuncWithContext: source.WatchWithContext,
	}
	store := cache.NewUndeltaStore(func(items []any) {
		objects := make([]T, len(items))
		for i, item := range items {
			objects[i] = item.(T)
		}
		changed(objects)
	}, cache.DeletionHandlingMetaNamespaceKeyFunc)
	cache.NewReflector(informer.Current(reporting), example, store, 0).RunWithContext(ctx)
}

// FollowNamespaces reports the limits of all labelled namespaces, at first and after each change, until ctx ends.
// If it may not list namespaces, as in an installation without a cluster role, it reports none and returns.
func FollowNamespaces(
	ctx context.Context, core corev1client.CoreV1Interface, log logrus.FieldLogger, report func(map[string]int),
) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	source := informer.Labelled(core.RESTClient(), "namespaces", "", workflow.LabelParallelismLimit)
	var limits map[string]int
	follow(ctx, source, &corev1.Namespace{}, func(namespaces []*corev1.Namespace) {
		last := limits
		limits = make(map[string]int, len(namespaces))
		for _, namespace := range namespaces {
			value := namespace.Labels[workflow.LabelParallelismLimit]
			if limit, err := strconv.Atoi(value); err == nil {
				limits[namespace.Name] = limit
				continue
			}
			log.WithField("namespace", namespace.Name).
				Warnf("Ignoring the label %s: %q is not a whole number", workflow.LabelParallelismLimit, value)
			if limit, ok := last[namespace.Name]; ok {
				limits[namespace.Name] = limit
			}
		}
		report(limits)
	}, func(error) {
		if limits == nil { // else the right was there, and may come back
			log.Info("Namespaces may not be listed, so their label " + workflow.LabelParallelismLimit + " has no effect")
			report(nil)
			stop()
		}
	})
}
