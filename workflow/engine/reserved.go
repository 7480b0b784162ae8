package engine

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// storePort is the name of the port to which the store's Service sends, in any pod that has its label.
const storePort = "tiphys-store"

// Admit refuses a pod that would have the controller's own rights, or the store's content, keys or callers.
func (s *Settings) Admit(namespace string, spec *corev1.PodSpec) error {
	account := cmp.Or(spec.ServiceAccountName, spec.DeprecatedServiceAccount)
	if account != "" && s.OwnAccount == (types.NamespacedName{Namespace: namespace, Name: account}) {
		return fmt.Errorf("the service account %q is the controller's, which no workflow may use", account)
	}
	if namespace != s.OwnAccount.Namespace {
		return nil
	}
	var err error
	VisitReferences(spec, func(kind ReferenceKind, name *string) {
		err = cmp.Or(err, s.admitReference(namespace, Reference{kind, *name}))
	})
	for i := range spec.Volumes {
		err = cmp.Or(err, s.admitVolume(namespace, &spec.Volumes[i]))
	}
	for _, container := range slices.Concat(spec.InitContainers, spec.Containers) {
		if slices.ContainsFunc(container.Ports, func(port corev1.ContainerPort) bool { return port.Name == storePort }) {
			err = cmp.Or(err, fmt.Errorf("the port name %q is the built-in store's, which no workflow may use", storePort))
		}
	}
	return err
}

func (s *Settings) admitVolume(namespace string, volume *corev1.Volume) error {
	switch {
	case volume.PersistentVolumeClaim != nil:
		return s.admitReference(namespace, Reference{KindVolume, volume.PersistentVolumeClaim.ClaimName})
	case volume.Ephemeral != nil && volume.Ephemeral.VolumeClaimTemplate != nil:
		return s.admitClaim(namespace, &volume.Ephemeral.VolumeClaimTemplate.Spec)
	case volume.CSI != nil && volume.CSI.NodePublishSecretRef != nil:
		return s.admitReference(namespace, Reference{KindSecret, volume.CSI.NodePublishSecretRef.Name})
	}
	return nil
}

// admitClaim refuses a claim that would be a copy of the store's volume.
func (s *Settings) admitClaim(namespace string, spec *corev1.PersistentVolumeClaimSpec) error {
	var err error
	if source := spec.DataSource; source != nil {
		err = s.admitReference(namespace, Reference{ReferenceKind(source.Kind), source.Name})
	}
	if source := spec.DataSourceRef; source != nil {
		if source.Namespace != nil {
			namespace = cmp.Or(*source.Namespace, namespace)
		}
		err = cmp.Or(err, s.admitReference(namespace, Reference{ReferenceKind(source.Kind), source.Name}))
	}
	return err
}

func (s *Settings) admitReference(namespace string, object Reference) error {
	reserved := object.Kind == KindVolume && slices.Contains(s.StoreClaims, object.Name) ||
		object.Kind == KindSecret && slices.Contains(s.StoreSecrets, object.Name)
	if reserved && namespace == s.OwnAccount.Namespace {
		return fmt.Errorf("the %s %q is the built-in store's, which no workflow may use", object.Kind, object.Name)
	}
	return nil
}
