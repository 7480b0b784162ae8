package steppod

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

const (
	// Every container of a step has this directory, under the names that Argo gives it.
	argoVolume = "var-run-argo"
	argoDir    = "/var/run/argo"
	// argoTempVolume is one more of Argo's that a patch may mount.
	argoTempVolume = "tmp-dir-argo"

	progressPath = argoDir + "/progress"

	// maxTemplateVariable keeps a pod with several init containers well within its size.
	maxTemplateVariable = 64 << 10
)

// addArgoEnvironment gives the step's containers the variables and the directory that they have under Argo.
func (b *builder) addArgoEnvironment() {
	common := []corev1.EnvVar{
		{Name: "ARGO_NODE_ID", Value: b.Node.ID},
		{Name: "ARGO_INCLUDE_SCRIPT_OUTPUT", Value: strconv.FormatBool(b.CaptureResult)},
		{Name: "ARGO_DEADLINE", Value: b.Deadline.UTC().Format(time.RFC3339)},
		{Name: "ARGO_WORKFLOW_NAME", Value: b.Workflow.Name},
		{Name: execapi.ProgressVariable, Value: progressPath},
		{Name: "ARGO_PROGRESS_PATCH_TICK_DURATION", Value: "1m0s"},
		{Name: "ARGO_PROGRESS_FILE_TICK_DURATION", Value: "3s"},
	}
	if grace := b.pod.Spec.TerminationGracePeriodSeconds; grace != nil {
		common = append(common, corev1.EnvVar{Name: "ARGO_TERMINATION_GRACE_PERIOD_SECONDS", Value: fmt.Sprint(*grace)})
	}
	for container := range b.containers {
		if b.mainIsAgent() && container.Name == workflow.MainContainer {
			continue
		}
		addDefaults(container, corev1.EnvVar{Name: "ARGO_CONTAINER_NAME", Value: container.Name})
		addDefaults(container, common...)
		if _, relative := mountOf(container.VolumeMounts, argoDir); relative != "." {
			b.share(container, argoVolume, argoDir)
		}
	}
	if containers := b.pod.Spec.InitContainers; len(containers) > 0 {
		template := b.templateVariable()
		for i := range containers {
			addDefaults(&containers[i], template...)
		}
	}
}

// addDefaults adds the variables that the container does not set itself.
func addDefaults(container *corev1.Container, variables ...corev1.EnvVar) {
	own := container.Env
	container.Env = slices.Grow(slices.Clip(own), len(variables))
	for _, variable := range variables {
		if !slices.ContainsFunc(own, func(v corev1.EnvVar) bool { return v.Name == variable.Name }) {
			container.Env = append(container.Env, variable)
		}
	}
}

// templateVariable describes the step to its init containers. It is left out if it cannot be made.
func (b *builder) templateVariable() []corev1.EnvVar {
	template := *b.Template
	template.Inputs, template.Metrics = workflow.Arguments{}, nil // metrics name values that come later
	expanded, err := tmpl.ExpandAll(&template, b.Scope)
	if err != nil {
		return nil
	}
	expanded.Inputs.Artifacts = b.Inputs
	data, err := json.Marshal(expanded)
	if err != nil || len(data) > maxTemplateVariable {
		return nil
	}
	return []corev1.EnvVar{{Name: argoTemplateVariable, Value: literal(string(data))}}
}

// pauses reports whether a container may ask to be paused for debugging.
func pauses(container *corev1.Container) bool {
	return slices.ContainsFunc(container.Env, func(v corev1.EnvVar) bool {
		return (v.Name == execapi.PauseBefore || v.Name == execapi.PauseAfter) && (v.Value == "true" || v.ValueFrom != nil)
	})
}

// liftDeadlineForPause gives whoever debugs a step the time to do so.
func (b *builder) liftDeadlineForPause() {
	if slices.ContainsFunc(b.layout.mains(), func(name string) bool { return pauses(b.container(name)) }) {
		b.pod.Spec.ActiveDeadlineSeconds = nil
	}
}

// reportsProgress reports whether the step shows any sign of writing to its progress file.
// Whether a program in an image does cannot be told without asking each pod.
func (b *builder) reportsProgress() bool {
	_, annotated := b.pod.Annotations[workflow.AnnotationProgress]
	return annotated || b.anyText(namesProgressFile) || slices.ContainsFunc(b.layout.mains(), func(name string) bool {
		return slices.ContainsFunc(b.container(name).Env, func(v corev1.EnvVar) bool {
			return v.Name != execapi.ProgressVariable && namesProgressFile(v.Value) // every container has that one
		})
	})
}

func namesProgressFile(text string) bool {
	return strings.Contains(text, execapi.ProgressVariable) || strings.Contains(text, progressPath)
}

// ProgressCommand returns the command that prints a step's progress, and the container in which to run it.
// The container is "" unless the step reports any.
func ProgressCommand(pod *corev1.Pod) (container string, command []string) {
	l := layoutOf(pod)
	for _, name := range l.mains() {
		if l.Progress && stateOf(pod, name).Running != nil {
			return name, []string{executorPath, execapi.Progress, progressPath}
		}
	}
	return "", nil
}
