package why

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/tiphys-io/tiphys/workflow"
)

func (e *explanation) pod(ctx context.Context, node *workflow.Node) (*corev1.Pod, error) {
	return e.Core.Pods(e.wf.Namespace).Get(ctx, workflow.PodName(&e.wf.ObjectMeta, node), metav1.GetOptions{})
}

// starting reads the first step's pod, since the node does not say what that pod waits for.
func (e *explanation) starting(ctx context.Context, nodes []*workflow.Node) {
	var detail string
	switch pod, err := e.pod(ctx, nodes[0]); {
	case apierrors.IsNotFound(err):
		detail = "the controller has not created the pod"
	case err != nil:
	case len(pod.Spec.SchedulingGates) > 0:
		detail = "pod " + pod.Name + " is behind the scheduling gate " + pod.Spec.SchedulingGates[0].Name
	case pod.Spec.NodeName == "":
		detail = "no scheduler has placed pod " + pod.Name + " yet"
	default:
		detail = cmp.Or(e.unrecorded(pod), e.warning(ctx, pod), "node "+pod.Spec.NodeName+" is preparing pod "+pod.Name)
	}
	e.sayForHowLong(nodes, "starting", detail)
}

// warning returns the last warning about a pod. A volume that cannot be mounted shows nowhere else.
func (e *explanation) warning(ctx context.Context, pod *corev1.Pod) string {
	selector := fields.Set{"involvedObject.uid": string(pod.UID), "type": corev1.EventTypeWarning}.String()
	events, err := e.Core.Events(pod.Namespace).List(ctx, metav1.ListOptions{FieldSelector: selector})
	if err != nil || len(events.Items) == 0 {
		return ""
	}
	last := slices.MaxFunc(events.Items, func(a, b corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) })
	return last.Reason + with(": ", last.Message)
}

// unrecorded describes a pod that finished so long ago that a running controller would have updated its node.
func (e *explanation) unrecorded(pod *corev1.Pod) string {
	if pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed {
		return ""
	}
	for _, status := range pod.Status.ContainerStatuses {
		if end := status.State.Terminated; end != nil && e.now.Sub(end.FinishedAt.Time) < reactionTime {
			return ""
		}
	}
	return "pod " + pod.Name + " has ended, but no controller has recorded that. Check that one is running"
}

func (e *explanation) running(ctx context.Context, nodes []*workflow.Node) {
	var detail string
	if pod, err := e.pod(ctx, nodes[0]); err == nil {
		detail = e.unrecorded(pod)
	}
	e.sayForHowLong(nodes, "running", detail)
}

func (e *explanation) sayForHowLong(nodes []*workflow.Node, doing, detail string) {
	subject := e.subject(nodes, "has been", "have been")
	e.say(nodes[0], "%s %s for %s%s", subject, doing, e.since(nodes[0].StartedAt.Time), with(": ", detail))
}
