package engine

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/agent/task"
)

// Reference names an object in the workflow's namespace.
type Reference struct {
	Kind ReferenceKind
	Name string
}

// ReferenceKind is the kind of object that a Reference names.
type ReferenceKind string

// A cleanup's pod may use the first two kinds. The workflow brings the others with it.
const (
	KindConfigMap ReferenceKind = "ConfigMap"
	KindSecret    ReferenceKind = "Secret"
	KindVolume    ReferenceKind = "PersistentVolumeClaim"
	KindBudget    ReferenceKind = "PodDisruptionBudget"
)

// VisitReferences calls visit for each place where a pod names a ConfigMap or a Secret.
func VisitReferences(spec *corev1.PodSpec, visit func(kind ReferenceKind, name *string)) {
	for i := range spec.ImagePullSecrets {
		visit(KindSecret, &spec.ImagePullSecrets[i].Name)
	}
	for _, container := range slices.Concat(spec.InitContainers, spec.Containers) {
		for _, variable := range container.Env {
			if from := variable.ValueFrom; from != nil && from.ConfigMapKeyRef != nil {
				visit(KindConfigMap, &from.ConfigMapKeyRef.Name)
			} else if from != nil && from.SecretKeyRef != nil {
				visit(KindSecret, &from.SecretKeyRef.Name)
			}
		}
		for _, from := range container.EnvFrom {
			if from.ConfigMapRef != nil {
				visit(KindConfigMap, &from.ConfigMapRef.Name)
			} else if from.SecretRef != nil {
				visit(KindSecret, &from.SecretRef.Name)
			}
		}
	}
	for _, volume := range spec.Volumes {
		switch {
		case volume.Name == task.CAVolume && volume.Secret != nil && volume.Secret.SecretName == task.CASecret:
			// It is the namespace's rather than the workflow's, and need not exist.
		case volume.ConfigMap != nil:
			visit(KindConfigMap, &volume.ConfigMap.Name)
		case volume.Secret != nil:
			visit(KindSecret, &volume.Secret.SecretName)
		case volume.Projected != nil:
			for _, source := range volume.Projected.Sources {
				if source.ConfigMap != nil {
					visit(KindConfigMap, &source.ConfigMap.Name)
				} else if source.Secret != nil {
					visit(KindSecret, &source.Secret.Name)
				}
			}
		}
	}
}
