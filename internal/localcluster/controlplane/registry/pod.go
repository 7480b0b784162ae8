package registry

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/utils/ptr"
)

var pods = &kind[*corev1.Pod]{
	gvr:         corev1.SchemeGroupVersion.WithResource("pods"),
	example:     &corev1.Pod{},
	exampleList: &corev1.PodList{},
	shortNames:  []string{"po"},
	categories:  []string{"all"},
	setDefaults: setPodDefaults,
	prepareCreate: func(pod *corev1.Pod) {
		pod.Generation = 1
		pod.Status = corev1.PodStatus{Phase: corev1.PodPending}
	},
	prepareUpdate: func(pod, old *corev1.Pod) {
		if !ptr.Equal(pod.Spec.ActiveDeadlineSeconds, old.Spec.ActiveDeadlineSeconds) {
			pod.Generation++
		}
	},
	validate:       validatePod,
	validateUpdate: validatePodUpdate,
	copyStatus:     func(to, from *corev1.Pod) { to.Status = from.Status },
	gracePeriod:    podGracePeriod,
	fields: func(pod *corev1.Pod) fields.Set {
		return fields.Set{
			"spec.nodeName":           pod.Spec.NodeName,
			"spec.restartPolicy":      string(pod.Spec.RestartPolicy),
			"spec.schedulerName":      pod.Spec.SchedulerName,
			"spec.serviceAccountName": pod.Spec.ServiceAccountName,
			"status.phase":            string(pod.Status.Phase),
			"status.podIP":            pod.Status.PodIP,
		}
	},
	columns: []column[*corev1.Pod]{
		nameColumn[*corev1.Pod](),
		{name: "Ready", cell: podReadyCell},
		{name: "Status", cell: podStatusCell},
		{name: "Restarts", cell: podRestartsCell},
		ageColumn[*corev1.Pod](),
		{name: "IP", wide: true, cell: func(pod *corev1.Pod) string { return cmp.Or(pod.Status.PodIP, "<none>") }},
		{name: "Node", wide: true, cell: func(pod *corev1.Pod) string { return cmp.Or(pod.Spec.NodeName, "<none>") }},
	},
}

func finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// podGracePeriod is zero where no node has anything left to stop.
func podGracePeriod(pod *corev1.Pod, requested *int64) int64 {
	if pod.Spec.NodeName == "" || finished(pod) {
		return 0
	}
	period := ptr.Deref(cmp.Or(requested, pod.Spec.TerminationGracePeriodSeconds), 0)
	if period < 0 {
		return 1
	}
	return period
}
