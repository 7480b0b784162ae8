package engine

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/templates"
	"github.com/tiphys-io/tiphys/workflow/internal/steppod"
)

// These serve whoever stands in for a workflow's pods.

// A Program is what a container of a step's pod runs, as its author wrote it and with its tags filled in.
type Program = steppod.Program

// ProgramOf reads back one of the containers of a pod that Step has asked for.
func ProgramOf(pod *corev1.Pod, container *corev1.Container) Program {
	return steppod.ProgramOf(pod, container)
}

// Getenv looks up the values that a container's spec gives its variables.
func Getenv(container *corev1.Container) func(name string) string { return steppod.Getenv(container) }

// MayRead reports whether a Steps or DAG template of a workflow may read a variable of one of its steps, such as "outputs.result".
func MayRead(wf *workflow.Workflow, template *workflow.Template, step, field string) bool {
	return templates.MayRead(template, wf.EffectiveSpec().Volumes, step, field)
}
