package engine

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/workflow/internal/steppod"
)

// Reports says whether a pod is one of ours with outputs, which Argo's controller cannot read.
func Reports(pod *corev1.Pod) bool { return steppod.Reports(pod) }

// StepEnded reports whether a pod's step has ended, which the pod itself may not have.
func StepEnded(pod *corev1.Pod) bool {
	outcome := steppod.Assess(pod, nil)
	return outcome.Phase.Finished() || outcome.NeedsLog != nil
}

// PrintCommand has a running courier's container print its report once more.
func PrintCommand() []string { return steppod.PrintCommand() }

// DismissCommand ends a running courier.
func DismissCommand() []string { return steppod.DismissCommand() }
