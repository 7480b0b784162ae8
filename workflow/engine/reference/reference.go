// Package reference names the objects that a workflow uses or brings with it.
package reference

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/protocol/agenttask"
)

// Object names an object in the workflow's namespace.
type Object struct {
	Kind Kind
	Name string
}

// Kind is the kind of an Object.
type Kind string

// A cleanup's pod may use the first two kinds. The workflow brings the others with it.
const (
	ConfigMap             Kind = "ConfigMap"
	Secret                Kind = "Secret"
	PersistentVolumeClaim Kind = "PersistentVolumeClaim"
	PodDisruptionBudget   Kind = "PodDisruptionBudget"
)

// Visit calls visit for each place where a pod names a ConfigMap or a Secret.
func Visit(spec *corev1.PodSpec, visit func(kind Kind, name *string)) {
	for i := range spec.ImagePullSecrets {
		visit(Secret, &spec.ImagePullSecrets[i].Name)
	}
	for _, container := range slices.Concat(spec.InitContainers, spec.Containers) {
		for _, variable := range container.Env {
			if from := variable.ValueFrom; from != nil && from.ConfigMapKeyRef != nil {
				visit(ConfigMap, &from.ConfigMapKeyRef.Name)
			} else if from != nil && from.SecretKeyRef != nil {
				visit(Secret, &from.SecretKeyRef.Name)
			}
		}
		for _, from := range container.EnvFrom {
			if from.ConfigMapRef != nil {
				visit(ConfigMap, &from.ConfigMapRef.Name)
			} else if from.SecretRef != nil {
				visit(Secret, &from.SecretRef.Name)
			}
		}
	}
	for _, volume := range spec.Volumes {
		switch {
		case volume.Name == agenttask.CAVolume && volume.Secret != nil && volume.Secret.SecretName == agenttask.CASecret:
			// It is the namespace's rather than the workflow's, and need not exist.
		case volume.ConfigMap != nil:
			visit(ConfigMap, &volume.ConfigMap.Name)
		case volume.Secret != nil:
			visit(Secret, &volume.Secret.SecretName)
		case volume.Projected != nil:
			for _, source := range volume.Projected.Sources {
				if source.ConfigMap != nil {
					visit(ConfigMap, &source.ConfigMap.Name)
				} else if source.Secret != nil {
					visit(Secret, &source.Secret.Name)
				}
			}
		}
	}
}
