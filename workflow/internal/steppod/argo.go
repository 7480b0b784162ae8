package steppod

import (
	"encoding/json"
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

// Facts about the pods that Argo's controller makes.
const (
	// supervisorContainer does the work of both init and wait in a pod that has neither.
	supervisorContainer = "supervisor"
	// exitSupervisorFailed is main's exit code if the supervisor could not prepare for it.
	exitSupervisorFailed = 65

	argoTemplateVariable = "ARGO_TEMPLATE"
	argoExecutor         = "argoexec"
)

// madeByArgo reports whether Argo's controller made a pod.
func madeByArgo(pod *corev1.Pod) bool {
	return pod.Labels[workflow.LabelWorkflowUID] == "" && pod.Annotations[workflow.AnnotationRun] == "" &&
		pod.Labels[workflow.LabelWorkflow] != ""
}

// argoLayout reads the layout from the spec of a pod that has not been trimmed.
func argoLayout(pod *corev1.Pod) layout {
	var l layout
	var wrapped []string
	for i := range pod.Spec.Containers {
		switch c := &pod.Spec.Containers[i]; {
		case c.Name == waitContainer || c.Name == supervisorContainer:
			l.Saver = c.Name
		case len(c.Command) > 0 && path.Base(c.Command[0]) == argoExecutor:
			wrapped = append(wrapped, c.Name)
		}
	}
	if template := argoTemplate(pod); template == nil {
		// It was too large for the environment. Only the engine heeds readiness, and it knows a daemon.
		l.Daemon = true
		if !slices.Contains(wrapped, workflow.MainContainer) {
			for _, name := range wrapped {
				l.Members = append(l.Members, member{Name: name})
			}
		}
	} else {
		l.Daemon = template.Daemon
		for _, c := range template.ContainerSet.Containers {
			l.Members = append(l.Members, member{Name: c.Name, After: c.Dependencies})
		}
	}
	mains := l.mains()
	l.Sidecars = slices.DeleteFunc(wrapped, func(name string) bool { return slices.Contains(mains, name) })
	return l
}

// templateOutline is the little that is needed of the template in one of Argo's pods.
type templateOutline struct {
	Daemon       bool `json:"daemon"`
	ContainerSet struct {
		Containers []struct {
			Name         string   `json:"name"`
			Dependencies []string `json:"dependencies"`
		} `json:"containers"`
	} `json:"containerSet"`
}

func argoTemplate(pod *corev1.Pod) *templateOutline {
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for _, variable := range container.Env {
			var template templateOutline
			if variable.Name == argoTemplateVariable && json.Unmarshal([]byte(variable.Value), &template) == nil {
				return &template
			}
		}
	}
	return nil
}
