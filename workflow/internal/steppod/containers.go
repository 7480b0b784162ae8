package steppod

import (
	"encoding/json"
	"errors"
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

func (b *builder) addMain() error {
	t := b.Template
	b.layout.Daemon = ptr.Deref(t.Daemon, false)
	var main corev1.Container
	switch {
	case t.Container != nil:
		container, err := expand("container", t.Container, b.Scope)
		if err != nil {
			return err
		}
		main = *container
	case t.Script != nil:
		script, err := expand("script", t.Script, b.Scope)
		if err != nil {
			return err
		}
		main = script.Container
		if t.Script.Source != "" {
			main.Args = append(slices.Clip(main.Args), scriptPath)
			b.files = append(b.files, stagedFile{container: workflow.MainContainer, name: scriptFile, content: script.Source})
		}
	case t.ContainerSet != nil:
		return b.addMembers()
	case t.Kind().Node.HasPod():
		return b.addActor()
	default:
		return errors.New("the template has nothing that runs in a pod")
	}
	main.Name = workflow.MainContainer
	return b.addMainContainer(main)
}

// addMainContainer lays the container over the controller's defaults for it.
func (b *builder) addMainContainer(container corev1.Container) error {
	if b.MainContainer != nil {
		defaults, err := expand("the controller's mainContainer setting", b.MainContainer, b.sharedScope())
		if err != nil {
			return err
		}
		patch, err := json.Marshal(container)
		if err != nil {
			return err
		}
		container = *defaults
		if err := merge(&container, patch); err != nil {
			return fmt.Errorf("the controller's mainContainer setting: %w", err)
		}
	}
	b.pod.Spec.Containers = append(b.pod.Spec.Containers, container)
	return nil
}

func (b *builder) addUserContainers() error {
	for i := range b.Template.InitContainers {
		container, err := b.userContainer(fmt.Sprintf("initContainers[%d]", i), &b.Template.InitContainers[i], ReservedInitNames)
		if err != nil {
			return err
		}
		b.pod.Spec.InitContainers = append(b.pod.Spec.InitContainers, container)
	}
	for i := range b.Template.Sidecars {
		container, err := b.userContainer(fmt.Sprintf("sidecars[%d]", i), &b.Template.Sidecars[i], ReservedNames)
		if err != nil {
			return err
		}
		b.pod.Spec.Containers = append(b.pod.Spec.Containers, container)
		b.layout.Sidecars = append(b.layout.Sidecars, container.Name)
	}
	return nil
}

func (b *builder) userContainer(field string, declared *workflow.UserContainer, reserved []string) (corev1.Container, error) {
	user, err := expand(field, declared, b.Scope)
	if err != nil {
		return corev1.Container{}, err
	}
	container := user.Container
	if ptr.Deref(user.MirrorVolumeMounts, false) {
		container.VolumeMounts = mirror(container.VolumeMounts, b.main().VolumeMounts)
		b.mirrors = append(b.mirrors, container.Name)
	}
	return container, b.checkName(field, container.Name, reserved)
}

func (b *builder) checkName(field, name string, reserved []string) error {
	switch {
	case slices.Contains(reserved, name):
		return fmt.Errorf("%s.name: %q is reserved for the executor", field, name)
	case b.container(name) != nil:
		return fmt.Errorf("%s.name: the pod has another container called %q", field, name)
	}
	return nil
}
