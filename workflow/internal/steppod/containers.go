package steppod

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/workflow"
)

// The names of the containers that Tiphys or Argo adds. An init container's cannot be mistaken for one that comes after the step.
var (
	ReservedNames     = []string{initContainer, loadContainer, waitContainer, courierContainer, supervisorContainer}
	ReservedInitNames = []string{initContainer, loadContainer, courierContainer}
)

func (b *builder) addMain() {
	t := b.Template
	b.layout.Daemon = ptr.Deref(t.Daemon, false)
	switch {
	case t.Container != nil:
		b.addMainContainer(workflow.MainContainer, *expand(b, "container", t.Container, b.Scope))
	case t.Script != nil:
		script := expand(b, "script", t.Script, b.Scope)
		main := script.Container
		if t.Script.Source != "" {
			b.stageScript(&main, script.Source)
		}
		b.addMainContainer(workflow.MainContainer, main)
	case t.ContainerSet != nil:
		b.addMembers()
	case t.Kind().Node.HasPod():
		b.addActor()
	default:
		b.failf("the template has nothing that runs in a pod")
	}
}

// addMainContainer lays the container over the controller's defaults for it.
func (b *builder) addMainContainer(name string, container corev1.Container) {
	const field = "the controller's mainContainer setting"
	container.Name = name
	if b.MainContainer != nil {
		patch := encode(container)
		container = *expand(b, field, b.MainContainer, b.sharedScope())
		b.checkField(field, merge(&container, patch))
	}
	b.pod.Spec.Containers = append(b.pod.Spec.Containers, container)
}

func (b *builder) addUserContainers() {
	for i := range b.Template.InitContainers {
		container := b.userContainer(fmt.Sprintf("initContainers[%d]", i), &b.Template.InitContainers[i], ReservedInitNames)
		b.pod.Spec.InitContainers = append(b.pod.Spec.InitContainers, container)
	}
	for i := range b.Template.Sidecars {
		container := b.userContainer(fmt.Sprintf("sidecars[%d]", i), &b.Template.Sidecars[i], ReservedNames)
		b.pod.Spec.Containers = append(b.pod.Spec.Containers, container)
		b.layout.Sidecars = append(b.layout.Sidecars, container.Name)
	}
}

func (b *builder) userContainer(field string, declared *workflow.UserContainer, reserved []string) corev1.Container {
	user := expand(b, field, declared, b.Scope)
	container := user.Container
	b.checkName(field, container.Name, reserved)
	if ptr.Deref(user.MirrorVolumeMounts, false) {
		container.VolumeMounts = mirror(container.VolumeMounts, b.main().VolumeMounts...)
		b.mirrors = append(b.mirrors, container.Name)
	}
	return container
}

func (b *builder) checkName(field, name string, reserved []string) {
	switch {
	case slices.Contains(reserved, name):
		b.failf("%s.name: %q is reserved for the executor", field, name)
	case b.container(name) != nil:
		b.failf("%s.name: the pod has another container called %q", field, name)
	}
}
