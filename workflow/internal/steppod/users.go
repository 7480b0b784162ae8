package steppod

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// rootCapabilities let the loader write on any volume, and act as the step's user. The baseline standard allows them.
var rootCapabilities = []corev1.Capability{"DAC_OVERRIDE", "FOWNER", "SETUID"}

// userOf returns nil if the image decides.
func userOf(pod *corev1.PodSecurityContext, container *corev1.Container) *int64 {
	return cmp.Or(securityOf(container).RunAsUser, cmp.Or(pod, &corev1.PodSecurityContext{}).RunAsUser)
}

func isRoot(user *int64) bool          { return user != nil && *user == 0 }
func isOtherThanRoot(user *int64) bool { return user != nil && *user != 0 }

func securityOf(container *corev1.Container) *corev1.SecurityContext {
	return cmp.Or(container.SecurityContext, &corev1.SecurityContext{})
}

func (b *builder) podSecurity() *corev1.PodSecurityContext {
	return cmp.Or(b.pod.Spec.SecurityContext, &corev1.PodSecurityContext{})
}

func (b *builder) mustNotBeRoot(container *corev1.Container) bool {
	return ptr.Deref(cmp.Or(securityOf(container).RunAsNonRoot, b.podSecurity().RunAsNonRoot), false)
}

// mayBeRoot reports whether a container runs as root, or leaves that to its image.
func (b *builder) mayBeRoot(container *corev1.Container) bool {
	return !b.mustNotBeRoot(container) && !isOtherThanRoot(userOf(b.pod.Spec.SecurityContext, container))
}

// restricted reports whether all of the pod's containers have what the restricted Pod Security Standard asks of one.
func (b *builder) restricted() bool {
	for container := range b.containers {
		own := securityOf(container)
		dropsAll := own.Capabilities != nil && slices.Contains(own.Capabilities.Drop, "ALL")
		filtered := cmp.Or(own.SeccompProfile, b.podSecurity().SeccompProfile) != nil
		if !b.mustNotBeRoot(container) || ptr.Deref(own.AllowPrivilegeEscalation, true) || !dropsAll || !filtered {
			return false
		}
	}
	return true
}

// inputsOwner returns the user of the containers that are given the inputs, if they agree, and otherwise the pod's.
// It is nil if none is named.
func (b *builder) inputsOwner() *int64 {
	pod := b.podSecurity()
	owner := userOf(pod, b.main())
	for container := range b.containers {
		reads := slices.Contains(b.layout.mains(), container.Name) || slices.Contains(b.mirrors, container.Name)
		if reads && !ptr.Equal(userOf(pod, container), owner) {
			return pod.RunAsUser
		}
	}
	return owner
}

// loaderWantsRoot reports whether the inputs are to be root's, or may go where only root can write.
// It never makes root the loader of a pod that is restricted, or that Argo would load as another user.
func (b *builder) loaderWantsRoot(owner *int64, outsideEmptyDir bool) bool {
	pod := b.podSecurity()
	switch {
	case b.Admission.RefusesRoot || b.restricted():
		return false
	case isRoot(owner):
		return true
	case isOtherThanRoot(pod.RunAsUser) || ptr.Deref(pod.RunAsNonRoot, false):
		return false
	}
	for container := range b.containers {
		if owner == nil && b.mayBeRoot(container) {
			return true
		}
	}
	return outsideEmptyDir
}

// chooseLoaderUser makes the loader the inputs' owner, or root. What the controller's settings or a patch say of its user stands.
// It returns the user that a root loader is to act as wherever it can, if any.
func (b *builder) chooseLoaderUser(loader *corev1.Container, outsideEmptyDir bool) (actAs *int64) {
	configured := corev1.Container{Name: loadContainer}
	b.configureOwn(&configured)
	chosen, security, owner := securityOf(&configured), securityOf(loader), b.inputsOwner()
	loader.SecurityContext = security
	if isOtherThanRoot(owner) {
		actAs = owner
	}
	switch {
	case isOtherThanRoot(chosen.RunAsUser):
		return nil
	case isRoot(chosen.RunAsUser):
	case ptr.Deref(chosen.RunAsNonRoot, false) || !b.loaderWantsRoot(owner, outsideEmptyDir):
		security.RunAsUser = cmp.Or(actAs, security.RunAsUser)
		return nil
	}
	security.RunAsUser, security.RunAsNonRoot = new(int64(0)), new(false)
	if chosen.Capabilities == nil {
		security.Capabilities = &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}, Add: rootCapabilities}
	}
	return actAs
}
