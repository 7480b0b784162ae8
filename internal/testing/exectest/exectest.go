// Package exectest lets tests and the simulation read what a pod asks of its executor.
package exectest

import (
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/workflow"
)

// Main returns the container called main or, in a container set that has none, the first that is not one of ours.
func Main(spec *corev1.PodSpec) *corev1.Container {
	at := slices.IndexFunc(spec.Containers, func(c corev1.Container) bool { return c.Name == workflow.MainContainer })
	if at < 0 {
		at = slices.IndexFunc(spec.Containers, func(c corev1.Container) bool { return c.Name != "wait" })
	}
	return &spec.Containers[at]
}

// Wanted parses a container's command, and returns nil unless it is "tiphys-exec run".
func Wanted(command []string) *execapi.Run {
	if len(command) < 2 || path.Base(command[0]) != execapi.Executable || command[1] != "run" {
		return nil
	}
	r, err := execapi.ParseRun(command[2:])
	if err != nil { // the executor would refuse it too
		return nil
	}
	return r
}
