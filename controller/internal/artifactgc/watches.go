package artifactgc

import (
	"context"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/queue"
)

// rewatchDelay follows a watch that broke.
const rewatchDelay = 5 * time.Second

// awaited is a pod whose end or removal calls for another reconcile.
type awaited struct {
	name string
	// since is a recent resource version, as of which the reconcile knew the pod.
	since string
	ended func(*corev1.Pod) bool
}

// watches follow single pods. The pods that matter here have left the controller's
// cache or never enter it, and a cluster that collects nothing pays for no watch.
type watches struct {
	core    corev1client.PodsGetter
	names   *queue.Queue[cache.ObjectName]
	running sync.WaitGroup

	mu      sync.Mutex
	cancels map[cache.ObjectName]context.CancelFunc
}

func named(pod string) metav1.ListOptions {
	return metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", pod).String()}
}

// start enqueues the workflow when one of the pods ends or goes.
func (w *watches) start(ctx context.Context, workflow cache.ObjectName, pods []awaited) {
	if len(pods) == 0 {
		return
	}
	ctx, cancel := context.WithCancel(ctx)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.cancels[workflow] = cancel
	for _, pod := range pods {
		w.running.Go(func() {
			if w.follow(ctx, workflow.Namespace, pod) {
				w.names.Add(workflow)
			} else if ctx.Err() == nil {
				w.names.AddAfter(workflow, rewatchDelay)
			}
		})
	}
}

func (w *watches) stop(workflow cache.ObjectName) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if cancel := w.cancels[workflow]; cancel != nil {
		cancel()
		delete(w.cancels, workflow)
	}
}

// follow reports whether it saw the pod end or go.
func (w *watches) follow(ctx context.Context, namespace string, pod awaited) bool {
	options := named(pod.name)
	options.ResourceVersion = pod.since
	watcher, err := w.core.Pods(namespace).Watch(ctx, options)
	if err != nil {
		return false // the next reconcile meets the cause too, and reports it
	}
	defer watcher.Stop()
	for event := range watcher.ResultChan() {
		current, isPod := event.Object.(*corev1.Pod)
		if !isPod || event.Type == watch.Deleted || pod.ended(current) {
			return isPod
		}
	}
	return false
}
