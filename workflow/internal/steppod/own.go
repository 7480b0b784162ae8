package steppod

import (
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// executorUser is the user of the executor's and the agent's images.
const executorUser = 65532

// OwnContainers returns the containers of a pod that run the executor's image or the agent's.
func OwnContainers(pod *corev1.Pod) []corev1.Container {
	return slices.DeleteFunc(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers), func(c corev1.Container) bool {
		return len(c.Command) == 0 || c.Command[0] != "/"+execapi.Executable && c.Command[0] != "/"+execapi.AgentExecutable
	})
}

// ownContainer returns a container of ours, as the controller's settings and then podSpecPatch would have it.
func (b *builder) ownContainer(name, image string, resources corev1.ResourceRequirements) (corev1.Container, error) {
	container := corev1.Container{
		Name: name, Image: image, ImagePullPolicy: b.Executor.PullPolicy, SecurityContext: ownSecurity(b.pod.Spec.SecurityContext),
	}
	// A pod's budget covers the container, and limits of its own might exceed that.
	if b.pod.Spec.Resources == nil {
		container.Resources = resources
	}
	err := b.configureOwn(&container)
	return container, err
}

// configureOwn applies the controller's settings and then podSpecPatch to a container of ours.
func (b *builder) configureOwn(container *corev1.Container) error {
	if b.Executor.Defaults != nil {
		patch, err := json.Marshal(b.executorSettings(container.Name))
		if err == nil {
			err = patchOwn(container, patch)
		}
		if err != nil {
			return fmt.Errorf("the controller's executor setting: %w", err)
		}
	}
	patched := container.Name
	switch patched { // to the container that does its work in Argo
	case loadContainer:
		patched = initContainer
	case courierContainer:
		patched = waitContainer
	}
	if err := patchOwn(container, b.patches[patched]...); err != nil {
		return fmt.Errorf("podSpecPatch: container %q: %w", patched, err)
	}
	return nil
}

// executorSettings returns what the controller's settings say of our containers in this pod. They serve every workflow,
// so a variable whose tags this one cannot fill in stays as written, and a volume that it lacks is not mounted.
func (b *builder) executorSettings(name string) corev1.Container {
	defaults := b.Executor.Defaults
	settings := corev1.Container{Name: name, Resources: defaults.Resources, SecurityContext: defaults.SecurityContext, EnvFrom: defaults.EnvFrom}
	for _, variable := range defaults.Env {
		if expanded, err := tmpl.ExpandAll(&variable, b.sharedScope()); err == nil {
			variable = *expanded
		}
		settings.Env = append(settings.Env, variable)
	}
	settings.VolumeMounts = slices.DeleteFunc(slices.Clone(defaults.VolumeMounts), func(m corev1.VolumeMount) bool {
		declared, _ := b.declaredVolume(m.Name)
		return declared == nil && b.volume(m.Name) == nil
	})
	return settings
}

// ownSecurity meets the restricted Pod Security Standard. It names a user only
// to escape a pod that runs as root, since some clusters assign users themselves.
func ownSecurity(pod *corev1.PodSecurityContext) *corev1.SecurityContext {
	security := &corev1.SecurityContext{
		RunAsNonRoot:             new(true),
		AllowPrivilegeEscalation: new(false),
		ReadOnlyRootFilesystem:   new(true),
		Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
	}
	if pod == nil || pod.SeccompProfile == nil {
		security.SeccompProfile = &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault}
	}
	if pod != nil && isRoot(pod.RunAsUser) {
		security.RunAsUser = new(int64(executorUser))
	}
	return security
}

// patchOwn applies patches to a container of ours. Their author did not know our
// defaults, so a default that contradicts them gives way.
func patchOwn(container *corev1.Container, patches ...[]byte) error {
	if len(patches) == 0 {
		return nil
	}
	defaults := container.Resources
	for _, patch := range patches {
		if err := merge(container, patch); err != nil {
			return err
		}
	}
	giveWay(container, defaults)
	return nil
}

// giveWay edits a container that a merge has made the builder's own.
func giveWay(container *corev1.Container, defaults corev1.ResourceRequirements) {
	requests, limits := container.Resources.Requests, container.Resources.Limits
	for name, request := range requests {
		switch limit, limited := limits[name]; {
		case !limited || request.Cmp(limit) <= 0:
		case request.Equal(defaults.Requests[name]):
			requests[name] = limit
		case limit.Equal(defaults.Limits[name]):
			limits[name] = request
		}
	}
	if security := container.SecurityContext; security != nil {
		if isRoot(security.RunAsUser) {
			security.RunAsNonRoot = new(false)
		}
		if security.Privileged != nil && *security.Privileged {
			security.AllowPrivilegeEscalation = nil
		}
	}
}

// agentBase returns a container of the agent's, with no task yet.
func (b *builder) agentBase(name string, resources corev1.ResourceRequirements) (corev1.Container, error) {
	return b.ownContainer(name, b.Executor.AgentImage, resources)
}
