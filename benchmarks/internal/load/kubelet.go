package load

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/benchmarks/internal/rig"
	"github.com/tiphys-io/tiphys/workflow"
)

const (
	argoWaitContainer    = "wait"
	labelOutputsReported = "workflows.argoproj.io/report-outputs-completed"
)

// kubelet stands in for every node. It gives each pod one status write: Succeeded, or
// Running for a pod that is to keep running. A pod that runs for a set time gets both.
type kubelet struct {
	client *rig.Client
	pool   *pool
}

func (k *kubelet) admit(j *job, pod *corev1.Pod) {
	k.report(j, pod, j.keepRunning || j.podTime > 0)
}

func (k *kubelet) report(j *job, pod *corev1.Pod, running bool) {
	end := time.Now().Add(j.podTime)
	k.pool.add(j, func(ctx context.Context) error {
		var updated *corev1.Pod
		if running && !j.keepRunning {
			updated = &corev1.Pod{}
		}
		if err := k.setStatus(ctx, pod, running, updated); err != nil {
			return fmt.Errorf("simulated kubelet: pod %s: %w", pod.Name, err)
		}
		if updated != nil {
			time.AfterFunc(time.Until(end), func() { k.report(j, updated, false) })
		}
		return nil
	})
}

func (k *kubelet) setStatus(ctx context.Context, pod *corev1.Pod, running bool, updated *corev1.Pod) error {
	if running {
		return k.client.SetPhase(ctx, pod, corev1.PodRunning, updated)
	}
	if slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == argoWaitContainer }) {
		if err := k.reportResult(ctx, pod); err != nil {
			return err
		}
	}
	return k.client.SetPhase(ctx, pod, corev1.PodSucceeded, updated)
}

// reportResult does what Argo's wait container would: Argo finishes no step without its task result.
func (k *kubelet) reportResult(ctx context.Context, pod *corev1.Pod) error {
	labels := map[string]string{workflow.LabelWorkflow: pod.Labels[workflow.LabelWorkflow], labelOutputsReported: "true"}
	_, err := k.client.Write(ctx, http.MethodPost, k.client.Path("workflowtaskresults"), &metav1.PartialObjectMetadata{
		TypeMeta: metav1.TypeMeta{APIVersion: workflow.GroupVersion.String(), Kind: "WorkflowTaskResult"},
		ObjectMeta: metav1.ObjectMeta{
			Name:            pod.Annotations[workflow.AnnotationNodeID],
			Labels:          labels,
			OwnerReferences: pod.OwnerReferences,
		},
	})
	return err
}
