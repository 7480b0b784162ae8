package load

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/benchmarks/internal/rig"
	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/workflow"
)

const (
	argoWaitContainer    = "wait"
	labelOutputsReported = "workflows.argoproj.io/report-outputs-completed"
)

// kubelet stands in for every node, and for the executors. It gives each pod one status write: Succeeded, or
// Running for a pod that is to keep running. A pod that runs for a set time gets both.
type kubelet struct {
	client *rig.Client
	pool   *pool
	logs   *rig.Logs // nil until serveLogs
}

// serveLogs must precede the pods whose outputs are too large for a termination message.
func (k *kubelet) serveLogs(ctx context.Context, cluster rig.Cluster) (err error) {
	k.logs, err = cluster.ServeLogs(ctx, k.client)
	return err
}

func (k *kubelet) admit(j *job, pod *corev1.Pod) {
	if j.oversized {
		return // Its pods stay pending until it is refused.
	}
	pod.ManagedFields = nil // It may wait in a long queue.
	k.report(j, pod, j.keepRunning || j.podTime > 0)
}

func (k *kubelet) report(j *job, pod *corev1.Pod, running bool) {
	end := time.Now().Add(j.podTime)
	k.pool.add(j, func(ctx context.Context) (err error) {
		var updated *corev1.Pod
		if running && !j.keepRunning {
			updated = &corev1.Pod{}
		}
		if running {
			err = k.client.SetPhase(ctx, pod, corev1.PodRunning, updated)
		} else {
			err = k.finish(ctx, j, pod)
		}
		if err != nil {
			return fmt.Errorf("simulated kubelet: pod %s: %w", pod.Name, err)
		}
		if updated != nil {
			time.AfterFunc(time.Until(end), func() { k.report(j, updated, false) })
		}
		return nil
	})
}

// finish reports a pod's success, and its output as the pod's own executor would.
func (k *kubelet) finish(ctx context.Context, j *job, pod *corev1.Pod) (err error) {
	var output, message string
	if node := pod.Annotations[workflow.AnnotationNodeName]; j.outputSize > 0 && !strings.HasSuffix(node, ".onExit") {
		output = outputOf(node, j.outputSize)
	}
	switch {
	case slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool { return c.Name == argoWaitContainer }):
		err = k.createTaskResult(ctx, pod, output)
	case output != "":
		message, err = k.encodeReport(ctx, pod, output)
	}
	if err != nil {
		return err
	}
	return k.client.Succeed(ctx, pod, message)
}

// encodeReport does what Tiphys's executor would, and returns main's termination message.
func (k *kubelet) encodeReport(ctx context.Context, pod *corev1.Pod, output string) (string, error) {
	report := &execapi.Report{Parameters: map[string]string{outputName: output}}
	message, lines := execapi.Encode(report, "", execapi.MessageLimit(len(pod.Spec.InitContainers)+len(pod.Spec.Containers)))
	if len(lines) == 0 {
		return message, nil
	}
	if k.logs == nil {
		return "", fmt.Errorf("an output of %d bytes does not fit the termination message, and no logs are served", len(output))
	}
	return message, k.logs.Write(ctx, pod, workflow.CourierContainer, strings.Join(lines, ""))
}

type taskResult struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Outputs           *workflow.Outputs `json:"outputs,omitempty"`
}

// createTaskResult does what Argo's wait container would: Argo finishes no step without its task result.
func (k *kubelet) createTaskResult(ctx context.Context, pod *corev1.Pod, output string) error {
	result := &taskResult{
		TypeMeta: metav1.TypeMeta{APIVersion: workflow.GroupVersion.String(), Kind: "WorkflowTaskResult"},
		ObjectMeta: metav1.ObjectMeta{
			Name:            pod.Annotations[workflow.AnnotationNodeID],
			Labels:          map[string]string{workflow.LabelWorkflow: pod.Labels[workflow.LabelWorkflow], labelOutputsReported: "true"},
			OwnerReferences: pod.OwnerReferences,
		},
	}
	if output != "" {
		result.Outputs = &workflow.Outputs{Parameters: []workflow.Parameter{
			{Name: outputName, Value: new(workflow.Text(output)), ValueFrom: &workflow.ValueFrom{Path: outputPath}},
		}}
	}
	_, err := k.client.Write(ctx, http.MethodPost, k.client.Path("workflowtaskresults"), result)
	return err
}
