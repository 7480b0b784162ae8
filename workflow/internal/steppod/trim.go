package steppod

import (
	"maps"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/internal/lazymap"
	"github.com/tiphys-io/tiphys/workflow"
)

var (
	keptLabels = []string{
		workflow.LabelWorkflow, workflow.LabelWorkflowUID, workflow.LabelCompleted,
		workflow.LabelOnExit, workflow.LabelInstanceID, workflow.LabelDetached,
	}
	keptAnnotations = []string{
		workflow.AnnotationNodeID, workflow.AnnotationRun, annotationReport, annotationDeadline, annotationLayout,
		workflow.AnnotationShutdown, workflow.AnnotationShutdownTimeout, workflow.AnnotationShutdownOnTimeout,
	}
)

// Trim drops from a pod all that Assess, the engine and pod cleanup do not read,
// for a cache of tens of thousands. It builds new maps and lists, because
// deleting from the old ones would free nothing. Trimming twice changes nothing.
func Trim(pod *corev1.Pod) {
	meta, spec, status := &pod.ObjectMeta, &pod.Spec, &pod.Status
	annotations, l := pick(meta.Annotations, keptAnnotations), layoutOf(pod)
	if isForeign(pod) { // its layout is in the part of its spec that goes
		if text := l.String(); text != "" {
			lazymap.Set(&annotations, annotationLayout, text)
		}
	}
	var podIP string
	if l.Daemon {
		podIP = status.PodIP
	}
	*pod = corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name:                       meta.Name,
			Namespace:                  meta.Namespace,
			UID:                        meta.UID,
			ResourceVersion:            meta.ResourceVersion,
			CreationTimestamp:          meta.CreationTimestamp,
			DeletionTimestamp:          meta.DeletionTimestamp,
			DeletionGracePeriodSeconds: meta.DeletionGracePeriodSeconds,
			Finalizers:                 meta.Finalizers,
			OwnerReferences:            trimOwners(meta.OwnerReferences),
			Labels:                     pick(meta.Labels, keptLabels),
			Annotations:                annotations,
		},
		Spec: corev1.PodSpec{
			NodeName:                      spec.NodeName,
			ActiveDeadlineSeconds:         spec.ActiveDeadlineSeconds,
			TerminationGracePeriodSeconds: spec.TerminationGracePeriodSeconds,
			Resources:                     spec.Resources,
			InitContainers:                trimContainers(spec.InitContainers),
			Containers:                    trimContainers(spec.Containers),
		},
		Status: corev1.PodStatus{
			Phase:                 status.Phase,
			Reason:                status.Reason,
			Message:               status.Message,
			PodIP:                 podIP,
			StartTime:             status.StartTime,
			Conditions:            trimConditions(status.Conditions),
			InitContainerStatuses: trimStatuses(status.InitContainerStatuses, false),
			ContainerStatuses:     trimStatuses(status.ContainerStatuses, l.Daemon),
		},
	}
}

func pick(from map[string]string, keys []string) map[string]string {
	var picked map[string]string
	for _, key := range keys {
		if value, ok := from[key]; ok {
			lazymap.Set(&picked, key, value)
		}
	}
	return picked
}

func trimOwners(owners []metav1.OwnerReference) []metav1.OwnerReference {
	var kept []metav1.OwnerReference
	for _, owner := range owners {
		if owner.Kind == workflow.Kind {
			kept = append(kept, owner)
		}
	}
	return kept
}

// trimContainers keeps only those that name amounts, with limits folded into requests.
func trimContainers(containers []corev1.Container) []corev1.Container {
	var kept []corev1.Container
	for i := range containers {
		if container := &containers[i]; hasAmounts(&container.Resources) {
			requests := corev1.ResourceList{}
			maps.Copy(requests, container.Resources.Limits)
			maps.Copy(requests, container.Resources.Requests)
			kept = append(kept, corev1.Container{Name: container.Name, Resources: corev1.ResourceRequirements{Requests: requests}})
		}
	}
	return kept
}

func trimConditions(conditions []corev1.PodCondition) []corev1.PodCondition {
	for i := range conditions {
		if c := &conditions[i]; isUnschedulable(c) || isNodeGone(*c) {
			return []corev1.PodCondition{{Type: c.Type, Status: c.Status, Reason: c.Reason, Message: c.Message}}
		}
	}
	return nil
}

func trimStatuses(statuses []corev1.ContainerStatus, readiness bool) []corev1.ContainerStatus {
	if len(statuses) == 0 {
		return nil
	}
	kept := make([]corev1.ContainerStatus, len(statuses))
	for i := range statuses {
		kept[i] = corev1.ContainerStatus{Name: statuses[i].Name, State: statuses[i].State, Ready: readiness && statuses[i].Ready}
		if end := kept[i].State.Terminated; end != nil && end.ContainerID != "" {
			trimmed := *end
			trimmed.ContainerID = ""
			kept[i].State.Terminated = &trimmed
		}
	}
	return kept
}
