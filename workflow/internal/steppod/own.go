package steppod

import (
	"encoding/json"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// executorUser is the user of the executor's and the agent's images.
const executorUser = 65532

// The requests are low because a pod holds them for its whole life. The
// limits are there for namespaces whose quota demands some.
var (
	initRequests  = amounts("10m", "16Mi")
	initLimits    = amounts("500m", "128Mi")
	agentRequests = amounts("10m", "32Mi")
	agentLimits   = amounts("1", "512Mi")
	// agentGuaranteed is both request and limit beside a Guaranteed main.
	agentGuaranteed = amounts("500m", "256Mi")
)

func amounts(cpu, memory string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse(memory)}
}

// ownContainer returns a container of ours, as the controller's settings and then podSpecPatch would have it.
func (b *builder) ownContainer(name, image string, resources corev1.ResourceRequirements) (corev1.Container, error) {
	container := corev1.Container{Name: name, Image: image, ImagePullPolicy: b.Executor.PullPolicy, SecurityContext: ownSecurity(b.pod.Spec.SecurityContext)}
	// A pod's budget covers the container, and limits of its own might exceed that.
	if b.pod.Spec.Resources == nil {
		container.Resources = resources
	}
	if defaults := b.Executor.Defaults; defaults != nil && (hasAmounts(&defaults.Resources) || defaults.SecurityContext != nil) {
		patch, err := json.Marshal(corev1.Container{Name: name, Resources: defaults.Resources, SecurityContext: defaults.SecurityContext})
		if err == nil {
			err = patchOwn(&container, patch)
		}
		if err != nil {
			return container, fmt.Errorf("the controller's executor setting: %w", err)
		}
	}
	patched := name
	if name == loadContainer {
		patched = initContainer // it does that container's work in Argo
	}
	if err := patchOwn(&container, b.patches[patched]...); err != nil {
		return container, fmt.Errorf("podSpecPatch: container %q: %w", patched, err)
	}
	return container, nil
}

// guaranteed returns main's amounts if its requests equal its limits. One
// container whose requests are lower would cost the pod its Guaranteed class.
func (b *builder) guaranteed() corev1.ResourceList {
	main, same := b.main().Resources, corev1.ResourceList{}
	for name := range initLimits {
		limit, limited := main.Limits[name]
		if request, requested := main.Requests[name]; !limited || requested && !request.Equal(limit) {
			return nil
		}
		same[name] = limit
	}
	return same
}

func (b *builder) initResources() corev1.ResourceRequirements {
	if same := b.guaranteed(); same != nil { // main's amounts are free: the two never run together
		return corev1.ResourceRequirements{Requests: same, Limits: same}
	}
	return corev1.ResourceRequirements{Requests: initRequests, Limits: initLimits}
}

func (b *builder) agentResources() corev1.ResourceRequirements {
	if b.guaranteed() != nil {
		return corev1.ResourceRequirements{Requests: agentGuaranteed, Limits: agentGuaranteed}
	}
	return corev1.ResourceRequirements{Requests: agentRequests, Limits: agentLimits}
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

func isRoot(user *int64) bool { return user != nil && *user == 0 }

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
	container, err := b.ownContainer(name, b.Executor.AgentImage, resources)
	if defaults := b.Executor.Defaults; defaults != nil {
		container.Env, container.EnvFrom = slices.Clip(defaults.Env), defaults.EnvFrom
	}
	return container, err
}
