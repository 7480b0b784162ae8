package locklimits

import (
	"context"
	"strconv"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
)

// LabelParallelism, on a namespace, limits the workflows that run in it. Zero means no limit.
const LabelParallelism = "workflows.argoproj.io/parallelism-limit"

// FollowNamespaces reports the limits of all labelled namespaces, at first and after each change, until ctx ends.
// If it may not list namespaces, as in an installation without a cluster role, it reports none and returns.
func FollowNamespaces(
	ctx context.Context, core corev1client.CoreV1Interface, log logrus.FieldLogger, report func(map[string]int),
) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	source := cache.NewFilteredListWatchFromClient(core.RESTClient(), "namespaces", "", func(o *metav1.ListOptions) {
		o.LabelSelector = LabelParallelism
	})
	var limits map[string]int
	follow(ctx, source, &corev1.Namespace{}, func(namespaces []*corev1.Namespace) {
		last := limits
		limits = make(map[string]int, len(namespaces))
		for _, namespace := range namespaces {
			value := namespace.Labels[LabelParallelism]
			if limit, err := strconv.Atoi(value); err == nil {
				limits[namespace.Name] = limit
				continue
			}
			log.WithField("namespace", namespace.Name).Warnf("Ignoring the label %s: %q is not a whole number", LabelParallelism, value)
			if limit, ok := last[namespace.Name]; ok {
				limits[namespace.Name] = limit
			}
		}
		report(limits)
	}, func(error) {
		if limits == nil { // else the right was there, and may come back
			log.Info("Namespaces may not be listed, so their label " + LabelParallelism + " has no effect")
			report(nil)
			stop()
		}
	})
}
