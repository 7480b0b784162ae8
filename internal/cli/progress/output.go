package progress

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/cli/steplog"
	"github.com/tiphys-io/tiphys/workflow"
)

// FollowOutput returns a follower that prints the output of the steps that are unfinished in wf, behind their names.
func FollowOutput(pods corev1client.PodInterface, wf *workflow.Workflow, console *display.Console) *steplog.Follower {
	wanted := func(pod *corev1.Pod, _ string) bool {
		node, _ := wf.Status.Nodes.Find(wf.Name, pod.Annotations[workflow.AnnotationNodeName])
		return steplog.InCurrentRun(pod, wf) && (node == nil || !node.Phase.Settled())
	}
	var follower *steplog.Follower
	follower = steplog.NewFollower(pods, wf, wanted, func(ctx context.Context, pod *corev1.Pod, container string) {
		name := ContainerName(wf, pod, container)
		prefix := "  " + console.Step(name+" |") + " "
		err := follower.Read(ctx, pod, corev1.PodLogOptions{Container: container, Follow: true}, func(line string) {
			console.Print(prefix + display.Clean(line))
		})
		if err != nil && ctx.Err() == nil && !errors.Is(err, steplog.ErrNotStarted) && !errors.Is(err, steplog.ErrGone) {
			console.Print(console.Mark(workflow.Error) + " " + name + ": some output is missing: " + display.Clean(err.Error()))
		}
	})
	return follower
}

// ContainerName names a container by its step. The result is escaped.
func ContainerName(wf *workflow.Workflow, pod *corev1.Pod, container string) string {
	name := display.StepName(wf.Name, pod.Annotations[workflow.AnnotationNodeName])
	if container != workflow.MainContainer {
		name += "/" + display.Clean(container)
	}
	return name
}
