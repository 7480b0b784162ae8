package steppod

import (
	"cmp"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// attachVolumes gives the pod each volume that a container mounts.
func (b *builder) attachVolumes() {
	b.setAsidePluginPatches() // they are no containers, and their volumes are needed only where a plugin is
	if missing := b.attachDeclaredVolumes(); missing != nil {
		b.failf("volume %q is mounted, but neither the template nor the workflow declares it", missing[0])
	}
}

// attachTemplateVolumes adds the rest of the template's own volumes, which a container that is injected
// may mount. It leaves out PersistentVolumeClaims, since an unused one would still tie the pod to a node.
func (b *builder) attachTemplateVolumes() {
	if b.StandIn != nil {
		return
	}
	for i := range b.Template.Volumes {
		volume, err := tmpl.ExpandAll(&b.Template.Volumes[i], b.Scope)
		if err == nil && b.volume(volume.Name) == nil && volume.PersistentVolumeClaim == nil && volume.Ephemeral == nil {
			b.pod.Spec.Volumes = append(b.pod.Spec.Volumes, *volume)
		}
	}
}

// attachDeclaredVolumes attaches what it can and returns the names of the rest.
func (b *builder) attachDeclaredVolumes() (missing []string) {
	for _, name := range b.mountedVolumes() {
		if b.volume(name) != nil {
			continue
		}
		switch declared, scope := b.declaredVolume(name); {
		case declared != nil:
			b.pod.Spec.Volumes = append(b.pod.Spec.Volumes, *expand(b, "volume "+name, declared, scope))
		case name == argoVolume || name == argoTempVolume:
			b.addEmptyDir(name)
		default:
			missing = append(missing, name)
		}
	}
	return missing
}

func (b *builder) mountedVolumes() []string {
	var names []string
	for container := range b.containers {
		for i := range container.VolumeMounts {
			names = append(names, container.VolumeMounts[i].Name)
		}
		for _, device := range container.VolumeDevices {
			names = append(names, device.Name)
		}
	}
	return names
}

// declaredVolume prefers the template's, and returns the scope that expands it. A name
// that this step cannot expand belongs to a volume meant for another.
func (b *builder) declaredVolume(name string) (*corev1.Volume, tmpl.Scope) {
	for _, source := range []struct {
		volumes []corev1.Volume
		scope   tmpl.Scope
	}{{b.Template.Volumes, b.Scope}, {b.Workflow.Spec.Volumes, cmp.Or(b.VolumeScope, b.Scope)}, {b.Volumes, b.Scope}} {
		for i := range source.volumes {
			if expanded, err := tmpl.Expand(source.volumes[i].Name, source.scope); err == nil && expanded == name {
				return &source.volumes[i], source.scope
			}
		}
	}
	return nil, nil
}

// mirror returns own and those of main's mounts whose paths are still free.
func mirror(own []corev1.VolumeMount, main ...corev1.VolumeMount) []corev1.VolumeMount {
	mounts := slices.Clip(own)
	for _, mount := range main {
		if !slices.ContainsFunc(own, func(m corev1.VolumeMount) bool { return m.MountPath == mount.MountPath }) {
			mounts = append(mounts, mount)
		}
	}
	return mounts
}

// mountIn adds a mount to each of the named containers in which its path is free.
func (b *builder) mountIn(names []string, mount corev1.VolumeMount) {
	for container := range b.containers {
		if slices.Contains(names, container.Name) {
			container.VolumeMounts = mirror(container.VolumeMounts, mount)
		}
	}
}

func addMount(container *corev1.Container, mount corev1.VolumeMount) {
	container.VolumeMounts = append(slices.Clip(container.VolumeMounts), mount)
}

// addEmptyDir adds a volume of ours, unless the pod has it already.
func (b *builder) addEmptyDir(name string) {
	if b.volume(name) == nil {
		source := corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}
		b.pod.Spec.Volumes = append(b.pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
	}
}

func (b *builder) volume(name string) *corev1.Volume {
	if i := slices.IndexFunc(b.pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == name }); i >= 0 {
		return &b.pod.Spec.Volumes[i]
	}
	return nil
}

// mountOf returns the innermost of the mounts that holds a path, and the path below it.
func mountOf(mounts []corev1.VolumeMount, file string) (mount *corev1.VolumeMount, relative string) {
	for i := range mounts {
		rest, inside := below(mounts[i].MountPath, file)
		if inside && (mount == nil || rest == "." || relative != "." && len(rest) < len(relative)) {
			mount, relative = &mounts[i], rest
		}
	}
	return mount, relative
}

// below returns file's path from dir, if it is in there. As for a mount, a relative path starts at the root.
func below(dir, file string) (string, bool) {
	dir, file = path.Join("/", dir), path.Join("/", file)
	if dir == file {
		return ".", true
	}
	return strings.CutPrefix(file, strings.TrimSuffix(dir, "/")+"/")
}

// share mounts an empty directory of ours in a container, unless it is there already.
func (b *builder) share(container *corev1.Container, volume, dir string) {
	b.addEmptyDir(volume)
	isThere := func(m corev1.VolumeMount) bool { return m.Name == volume && m.MountPath == dir }
	if !slices.ContainsFunc(container.VolumeMounts, isThere) {
		addMount(container, corev1.VolumeMount{Name: volume, MountPath: dir})
	}
}
