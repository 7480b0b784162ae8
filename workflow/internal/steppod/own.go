package steppod

import (
	"cmp"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// executorUser is the user of the executor's and the agent's images.
const executorUser = 65532

// argoCounterparts names the container of Argo's that does the work of one of ours.
var argoCounterparts = map[string]string{loadContainer: initContainer, courierContainer: waitContainer}

// OwnContainers returns the containers of a pod that run the executor's image or the agent's.
func OwnContainers(pod *corev1.Pod) []corev1.Container {
	return slices.DeleteFunc(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers), func(c corev1.Container) bool {
		return len(c.Command) == 0 || c.Command[0] != executorInImage && c.Command[0] != "/"+execapi.AgentExecutable
	})
}

// ownContainer returns a container of ours, as the controller's settings and then podSpecPatch would have it.
func (b *builder) ownContainer(name, image string, resources corev1.ResourceRequirements) corev1.Container {
	container := corev1.Container{Name: name, Image: image, ImagePullPolicy: b.Executor.PullPolicy}
	container.SecurityContext = ownSecurity(b.pod.Spec.SecurityContext)
	// Pod-level resources cover the container, and limits of its own might exceed them.
	if b.pod.Spec.Resources == nil {
		container.Resources = resources
	}
	b.configureOwn(&container)
	return container
}

// configureOwn applies the controller's settings and then podSpecPatch to a container of ours.
func (b *builder) configureOwn(container *corev1.Container) {
	if b.Executor.Defaults != nil {
		b.checkField("the controller's executor setting", patchOwn(container, encode(b.executorSettings(container.Name))))
	}
	b.patchAs(cmp.Or(argoCounterparts[container.Name], container.Name), container)
}

// patchAs applies what podSpecPatch says about one of Argo's containers.
func (b *builder) patchAs(name string, container *corev1.Container) {
	b.checkField("podSpecPatch: container "+strconv.Quote(name), patchOwn(container, b.patches[name]...))
}

// executorSettings returns what the controller's settings say of our containers in this pod. They serve every workflow,
// so a variable whose tags this one cannot fill in stays as written, and a volume that it lacks is not mounted.
func (b *builder) executorSettings(name string) corev1.Container {
	defaults := b.Executor.Defaults
	settings := corev1.Container{
		Name: name, Resources: defaults.Resources, SecurityContext: defaults.SecurityContext, EnvFrom: defaults.EnvFrom,
	}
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
	yieldDefaults(container, defaults)
	return nil
}

// yieldDefaults changes the defaults that a patch contradicts. It edits in place, so the container must come from a merge.
func yieldDefaults(container *corev1.Container, defaults corev1.ResourceRequirements) {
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
		if ptr.Deref(security.Privileged, false) {
			security.AllowPrivilegeEscalation = nil
		}
	}
}
