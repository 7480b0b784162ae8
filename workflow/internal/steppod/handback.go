package steppod

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/workflow"
)

// Reports says whether a pod is one of ours with outputs, which Argo's controller cannot read.
func Reports(pod *corev1.Pod) bool {
	return !madeByArgo(pod) && (pod.Annotations[annotationReport] != "" || layoutOf(pod).Saver != "")
}

// PrintCommand has a running courier's container print its report once more.
func PrintCommand() []string {
	request := execapi.Courier{Peers: executorDir, Name: courierContainer + "-reader", From: workflow.MainContainer, Print: true}
	return append([]string{executorInImage}, request.Args()...)
}

// DismissCommand ends a running courier.
func DismissCommand() []string {
	return append([]string{executorInImage}, execapi.Courier{Peers: executorDir, Dismiss: true}.Args()...)
}
