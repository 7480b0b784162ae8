package steppod

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/internal/protocol/artifactplugin"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/defaults"
)

var (
	keptLabels = []string{
		workflow.LabelWorkflow, workflow.LabelWorkflowUID, workflow.LabelCompleted,
		workflow.LabelOnExit, workflow.LabelInstanceID, workflow.LabelDetached, workflow.LabelComponent,
	}
	keptAnnotations = []string{
		workflow.AnnotationNodeID, workflow.AnnotationRun, workflow.AnnotationStopAt,
		annotationReport, annotationDeadline, annotationLayout, annotationAgent,
		workflow.AnnotationShutdown, workflow.AnnotationShutdownTimeout, workflow.AnnotationShutdownOnTimeout,
	}
)

// Trim drops from a pod all that Assess, the engine and pod cleanup do not read,
// for a cache of tens of thousands. It builds new maps and lists, because
// deleting from the old ones would free nothing. Trimming twice changes nothing.
func Trim(pod *corev1.Pod) {
	meta, spec, status := &pod.ObjectMeta, &pod.Spec, &pod.Status
	annotations, l := pick(meta.Annotations, keptAnnotations), layoutOf(pod)
	if madeByArgo(pod) { // its layout is in the part of its spec that is dropped
		if text := l.String(); text != "" {
			lazymap.Set(&annotations, annotationLayout, text)
		}
	}
	for key, value := range meta.Annotations {
		if strings.HasPrefix(key, workflow.AnnotationKillCommand) {
			lazymap.Set(&annotations, key, value)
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
			Generation:                 meta.Generation,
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
			ObservedGeneration:    status.ObservedGeneration,
			Phase:                 status.Phase,
			Reason:                status.Reason,
			Message:               status.Message,
			PodIP:                 podIP,
			StartTime:             status.StartTime,
			Conditions:            trimConditions(status),
			InitContainerStatuses: trimStatuses(status.InitContainerStatuses, false),
			ContainerStatuses:     trimStatuses(status.ContainerStatuses, l.Daemon),
		},
	}
}

func pick[M ~map[K]V, K comparable, V any](from M, keys []K) (picked M) {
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

// trimContainers keeps only those that set resources, with limits folded into requests.
func trimContainers(containers []corev1.Container) []corev1.Container {
	var kept []corev1.Container
	for i := range containers {
		if own := &containers[i].Resources; hasResources(own) {
			resources := corev1.ResourceRequirements{Requests: defaults.Union(own.Requests, own.Limits)}
			kept = append(kept, corev1.Container{Name: containers[i].Name, Resources: resources})
		}
	}
	return kept
}

func trimConditions(status *corev1.PodStatus) []corev1.PodCondition {
	terminated := func(s corev1.ContainerStatus) bool { return s.State.Terminated != nil }
	ending := slices.ContainsFunc(status.ContainerStatuses, terminated)
	var kept []corev1.PodCondition
	for _, c := range status.Conditions {
		if isUnschedulable(c) || c.Type == corev1.DisruptionTarget || c.Type == corev1.PodReadyToStartContainers && ending {
			kept = append(kept, c)
		}
	}
	return kept
}

func trimStatuses(statuses []corev1.ContainerStatus, readiness bool) []corev1.ContainerStatus {
	if len(statuses) == 0 {
		return nil
	}
	kept := make([]corev1.ContainerStatus, len(statuses))
	for i := range statuses {
		kept[i] = corev1.ContainerStatus{Name: statuses[i].Name, State: statuses[i].State, Ready: readiness && statuses[i].Ready}
		if statuses[i].LastTerminationState.Terminated != nil { // it shows that the container has run
			kept[i].LastTerminationState.Terminated = &corev1.ContainerStateTerminated{}
		}
		if artifactplugin.In(statuses[i].Name) != "" { // for artifactplugin.Crash
			kept[i].RestartCount, kept[i].LastTerminationState = statuses[i].RestartCount, statuses[i].LastTerminationState
		}
		if end := kept[i].State.Terminated; end != nil && end.ContainerID != "" {
			trimmed := *end
			trimmed.ContainerID = ""
			kept[i].State.Terminated = &trimmed
		}
	}
	return kept
}
