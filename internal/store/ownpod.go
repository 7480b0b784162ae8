package store

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
)

// The names that the manifests use. An overlay may change them, so the store also looks at its own pod.
var (
	defaultClaims  = []string{"tiphys-store"}
	defaultSecrets = []string{"tiphys-store-tls", "tiphys-store-s3"}
)

// Reserved returns the PersistentVolumeClaims and Secrets, in the controller's namespace,
// that hold the store's content and keys.
func (s *Server) Reserved() (claims, secrets []string) { return s.claims, s.secrets }

// inspectOwnPod finds what is reserved, and has Kubernetes keep the store's volume.
func (s *Server) inspectOwnPod(ctx context.Context, core corev1client.CoreV1Interface, options Options) error {
	if options.Namespace == "" {
		return nil
	}
	s.claims, s.secrets = defaultClaims, defaultSecrets
	if options.Pod == "" {
		return nil
	}
	pod, err := core.Pods(options.Namespace).Get(ctx, options.Pod, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		s.log.WithError(err).
			Warn("The store cannot read its own pod, so it guards only the usual names and cannot retain its volume")
		return nil
	}
	if err != nil {
		return fmt.Errorf("read the store's own pod: %w", err)
	}
	claims, secrets := usedBy(&pod.Spec, options)
	s.claims = slices.Concat(s.claims, claims)
	s.secrets = slices.Concat(s.secrets, secrets)
	for _, claim := range claims {
		if err := RetainVolume(ctx, core, options.Namespace, claim); err != nil {
			s.log.WithError(err).WithField("claim", claim).Warn("The store's volume may be deleted along with its claim")
		}
	}
	return nil
}

// usedBy returns the claims and Secrets through which a pod gets the store's directory, its certificate and its bucket's keys.
func usedBy(spec *corev1.PodSpec, options Options) (claims, secrets []string) {
	for _, container := range spec.Containers {
		for _, volume := range spec.Volumes {
			if claim := volume.PersistentVolumeClaim; claim != nil && mountedOver(&container, volume.Name, options.Dir) {
				claims = append(claims, claim.ClaimName)
			}
			if mountedOver(&container, volume.Name, options.TLSDir) {
				secrets = append(secrets, secretsIn(&volume)...)
			}
		}
		if options.S3.URL == "" {
			continue
		}
		for _, from := range container.EnvFrom {
			if from.SecretRef != nil {
				secrets = append(secrets, from.SecretRef.Name)
			}
		}
		for _, variable := range container.Env {
			if from := variable.ValueFrom; from != nil && from.SecretKeyRef != nil && strings.HasPrefix(variable.Name, "AWS_") {
				secrets = append(secrets, from.SecretKeyRef.Name)
			}
		}
	}
	return claims, secrets
}

// mountedOver reports whether the container mounts the volume at a directory, above it or inside it.
func mountedOver(container *corev1.Container, volume, dir string) bool {
	return dir != "" && slices.ContainsFunc(container.VolumeMounts, func(mount corev1.VolumeMount) bool {
		at, wanted := path.Clean(mount.MountPath)+"/", path.Clean(dir)+"/"
		return mount.Name == volume && (strings.HasPrefix(wanted, at) || strings.HasPrefix(at, wanted))
	})
}

func secretsIn(volume *corev1.Volume) (names []string) {
	if volume.Secret != nil {
		names = append(names, volume.Secret.SecretName)
	}
	if volume.Projected != nil {
		for _, source := range volume.Projected.Sources {
			if source.Secret != nil {
				names = append(names, source.Secret.Name)
			}
		}
	}
	return names
}

// RetainVolume has Kubernetes keep a claim's volume when the claim is deleted, as `kubectl delete -k` does.
func RetainVolume(ctx context.Context, core corev1client.CoreV1Interface, namespace, name string) error {
	claim, err := core.PersistentVolumeClaims(namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	const patch = `{"spec": {"persistentVolumeReclaimPolicy": "Retain"}}`
	volumes := core.PersistentVolumes()
	_, err = volumes.Patch(ctx, claim.Spec.VolumeName, types.MergePatchType, []byte(patch), metav1.PatchOptions{})
	return err
}
