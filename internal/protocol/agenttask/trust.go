package agenttask

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

const (
	// CASecret is the Secret, in a workflow's namespace, whose certificates the agent trusts besides the public roots.
	// Its name and its place are Argo's.
	CASecret = "argo-workflows-agent-ca-certificates"
	caDir    = "/etc/ssl/certs/ca-certificates"
	// CAVariable tells the agent where the Secret is.
	CAVariable = "TIPHYS_CA_DIR"
	// CAVolume is the Secret's volume, by the name that a patch written for Argo's agent pod uses.
	CAVolume = CASecret
)

// MountCA mounts the optional CASecret in an agent container, unless one of the container's own mounts overlaps it.
func MountCA(spec *corev1.PodSpec, container *corev1.Container) {
	container.Env = append(slices.Clip(container.Env), corev1.EnvVar{Name: CAVariable, Value: caDir})
	collides := slices.ContainsFunc(container.VolumeMounts, func(m corev1.VolumeMount) bool {
		own := strings.TrimSuffix(m.MountPath, "/") + "/"
		return strings.HasPrefix(caDir+"/", own) || strings.HasPrefix(own, caDir+"/")
	})
	if collides {
		return
	}
	container.VolumeMounts = append(slices.Clip(container.VolumeMounts), corev1.VolumeMount{
		Name: CAVolume, MountPath: caDir, ReadOnly: true,
	})
	if !slices.ContainsFunc(spec.Volumes, func(v corev1.Volume) bool { return v.Name == CAVolume }) {
		source := corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: CASecret, Optional: new(true)}}
		spec.Volumes = append(spec.Volumes, corev1.Volume{Name: CAVolume, VolumeSource: source})
	}
}
