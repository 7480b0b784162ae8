package node

import (
	"context"
	"encoding/json"
	"errors"
	"io"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

// An Ending is what the node reports of a pod that it does not run. Nothing is pulled, mounted or started for that pod.
type Ending struct {
	// Annotations are set on the pod before it ends.
	Annotations map[string]string
	// Reason and Message are the pod's own. A reason fails it.
	Reason, Message string
	// Containers leaves out those that exit 0 and say nothing.
	Containers map[string]ContainerEnding
	// Lingers keeps the pod running and ready until it is told to stop.
	Lingers bool
}

// ContainerEnding is one container's part of an Ending.
type ContainerEnding struct {
	ExitCode     int32
	Message, Log string
}

// standIn ends the pod without running it, and reports true, if Options.StandIn says so.
func (w *worker) standIn(ctx context.Context) bool {
	if w.node.opts.StandIn == nil {
		return false
	}
	ending := w.node.opts.StandIn(ctx, w.pod.Load())
	if ending == nil {
		return ctx.Err() != nil
	}
	pod := w.bind(ctx)
	if pod == nil {
		return true
	}
	r := &podRun{worker: w, containers: containersOf(pod), startTime: metav1.Now()}
	if ending.Lingers {
		r.linger(ctx, pod)
	}
	if len(ending.Annotations) > 0 {
		patch, _ := json.Marshal(metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{UID: pod.UID, Annotations: ending.Annotations}})
		w.retry(ctx, "annotate the pod", func() error {
			_, err := w.api.Pods(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType, patch, metav1.PatchOptions{})
			return err
		})
	}
	for _, c := range r.containers {
		r.endAs(c, ending.Containers[c.spec.Name])
	}
	r.fail(ending.Reason, ending.Message, 0) // With no reason, this only says that the pod is over.
	w.writeStatus(ctx, r.status())
	return true
}

// linger returns once the pod is deleted or given a new deadline, which is how the controller stops one.
func (r *podRun) linger(ctx context.Context, bound *corev1.Pod) {
	for _, c := range r.containers {
		c.state = corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: r.startTime}}
		c.health = health{started: true, ready: true}
		if c.role == roleInit {
			r.endAs(c, ContainerEnding{})
		}
	}
	r.writeStatus(ctx, r.status())
	for ctx.Err() == nil && !isClosed(r.gone) {
		pod := r.pod.Load()
		if pod.DeletionTimestamp != nil || !ptr.Equal(pod.Spec.ActiveDeadlineSeconds, bound.Spec.ActiveDeadlineSeconds) {
			break
		}
		select {
		case <-r.podChanged:
		case <-r.gone:
		case <-ctx.Done():
		}
	}
}

func (r *podRun) endAs(c *container, ending ContainerEnding) {
	state := corev1.ContainerStateTerminated{
		ExitCode: ending.ExitCode, Reason: "Completed", Message: ending.Message, StartedAt: r.startTime, FinishedAt: metav1.Now(),
	}
	if ending.ExitCode != 0 {
		state.Reason = "Error"
	}
	c.finish(state)
	log, err := r.node.logs.create(r.dir.log(c.spec.Name))
	if err == nil {
		_, err = io.WriteString(&log.stdout, ending.Log)
		err = errors.Join(err, log.close())
	}
	if err != nil {
		r.log.WithError(err).Warnf("The log of container %s is incomplete", c.spec.Name)
	}
}
