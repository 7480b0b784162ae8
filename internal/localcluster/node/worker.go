package node

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/utils/ptr"
)

const (
	minRetryDelay = 20 * time.Millisecond
	maxRetryDelay = 5 * time.Second
)

// A worker manages one pod, identified by its UID, from creation to removal.
type worker struct {
	node *Node
	api  typedcorev1.CoreV1Interface
	dir  podDir
	log  *logrus.Entry

	pod               atomic.Pointer[corev1.Pod] // The informer's latest; never modified.
	podChanged        chan struct{}
	dependencyChanged chan struct{}
	gone              chan struct{} // Closed when the pod has left the API server.
	processes         sync.Map      // The *sandbox.Process of each container that runs, by name.
}

func newWorker(n *Node, client kubernetes.Interface, pod *corev1.Pod) *worker {
	w := &worker{
		node:              n,
		api:               client.CoreV1(),
		dir:               n.podDir(pod.UID),
		log:               logrus.WithFields(logrus.Fields{"namespace": pod.Namespace, "pod": pod.Name}),
		podChanged:        make(chan struct{}, 1),
		dependencyChanged: make(chan struct{}, 1),
		gone:              make(chan struct{}),
	}
	w.pod.Store(pod)
	return w
}

func (w *worker) run(ctx context.Context) {
	switch pod := w.pod.Load(); {
	case isFinished(pod.Status.Phase):
	case w.dir.hasStarted() || pod.Status.Phase == corev1.PodRunning:
		w.writeStatus(ctx, interruptedStatus(pod))
	case w.standIn(ctx):
	case w.acquireSlot(ctx):
		if pod := w.bind(ctx); pod != nil {
			newPodRun(w, pod).run(ctx)
		}
		<-w.node.slots
	}
	remove(w.dir.runtime())
	w.awaitRemoval(ctx)
}

// acquireSlot waits for room on the node. It returns false if the pod is not to run after all.
func (w *worker) acquireSlot(ctx context.Context) bool {
	for {
		pod, slots := w.pod.Load(), w.node.slots
		switch {
		case isOnOtherNode(pod), isFinished(pod.Status.Phase):
			return false
		case pod.DeletionTimestamp != nil:
			// A controller may have a finalizer on it, and be waiting for a final phase.
			w.writeStatus(ctx, corev1.PodStatus{Phase: corev1.PodFailed})
			return false
		case len(pod.Spec.SchedulingGates) > 0:
			slots = nil
		}
		select {
		case slots <- struct{}{}:
			return true
		case <-w.podChanged:
		case <-w.gone:
			return false
		case <-ctx.Done():
			return false
		}
	}
}

// bind assigns the pod to this node and returns it as stored, or nil if it is no longer ours.
func (w *worker) bind(ctx context.Context) *corev1.Pod {
	var bound *corev1.Pod
	w.retry(ctx, "bind the pod", func() (err error) {
		switch pod := w.pod.Load(); pod.Spec.NodeName {
		case nodeName:
			bound = pod
		case "":
			pod, err = w.patch(ctx, "spec", map[string]string{"nodeName": nodeName})
			if err == nil {
				bound = pod
			}
		}
		return err
	})
	return bound
}

// awaitRemoval completes a graceful deletion, and removes the pod's files once the pod is gone.
func (w *worker) awaitRemoval(ctx context.Context) {
	for {
		if pod := w.pod.Load(); pod.Spec.NodeName == nodeName && ptr.Deref(pod.DeletionGracePeriodSeconds, 0) > 0 {
			w.retry(ctx, "delete the pod", func() error {
				return w.api.Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{
					GracePeriodSeconds: ptr.To[int64](0),
					Preconditions:      metav1.NewUIDPreconditions(string(pod.UID)),
				})
			})
		}
		select {
		case <-w.podChanged:
		case <-w.gone:
			remove(string(w.dir))
			return
		case <-ctx.Done():
			return
		}
	}
}

func (w *worker) writeStatus(ctx context.Context, status corev1.PodStatus) {
	w.retry(ctx, "write the pod's status", func() error {
		_, err := w.patch(ctx, "status", &status, "status")
		return err
	})
}

// patch merges value into the pod's spec or status. A UID cannot change, so naming it makes the patch fail on
// a later pod of the same name.
func (w *worker) patch(ctx context.Context, field string, value any, subresources ...string) (*corev1.Pod, error) {
	pod := w.pod.Load()
	data, err := json.Marshal(map[string]any{"metadata": map[string]types.UID{"uid": pod.UID}, field: value})
	if err != nil {
		return nil, fmt.Errorf("encode the patch: %w", err)
	}
	return w.api.Pods(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType, data, metav1.PatchOptions{}, subresources...)
}

// retry repeats a write until it succeeds, the pod is gone or ctx ends.
func (w *worker) retry(ctx context.Context, what string, write func() error) {
	for delay := minRetryDelay; ; delay = min(2*delay, maxRetryDelay) {
		err := write()
		if err == nil || apierrors.IsNotFound(err) || errors.Is(err, context.Canceled) {
			return
		}
		select {
		case <-time.After(delay):
			w.log.WithError(err).Warnf("Cannot %s; trying again", what)
		case <-w.gone:
			return
		case <-ctx.Done():
			return
		}
	}
}
