package registry

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
)

// NamespaceFinalizer keeps a deleted namespace until it is empty. Kubernetes keeps it in
// the spec; in the metadata it needs no subresource of its own.
const NamespaceFinalizer = string(corev1.FinalizerKubernetes)

var namespaces = &kind[*corev1.Namespace]{
	gvr:           corev1.SchemeGroupVersion.WithResource("namespaces"),
	example:       &corev1.Namespace{},
	exampleList:   &corev1.NamespaceList{},
	shortNames:    []string{"ns"},
	clusterScoped: true,
	validName:     apivalidation.ValidateNamespaceName,
	// Deriving the phase on every read makes it change in the same write as the deletion.
	setDefaults: func(ns *corev1.Namespace) {
		ns.Status.Phase = corev1.NamespaceActive
		if ns.DeletionTimestamp != nil {
			ns.Status.Phase = corev1.NamespaceTerminating
		}
	},
	prepareCreate: prepareLiveNamespace,
	prepareUpdate: func(ns, old *corev1.Namespace) {
		if old.DeletionTimestamp == nil {
			prepareLiveNamespace(ns)
		}
	},
	fields: func(ns *corev1.Namespace) fields.Set { return fields.Set{"status.phase": string(ns.Status.Phase)} },
	columns: []column[*corev1.Namespace]{
		nameColumn[*corev1.Namespace](),
		{name: "Status", cell: func(ns *corev1.Namespace) string { return string(ns.Status.Phase) }},
		ageColumn[*corev1.Namespace](),
	},
}

func prepareLiveNamespace(ns *corev1.Namespace) {
	metav1.SetMetaDataLabel(&ns.ObjectMeta, corev1.LabelMetadataName, ns.Name)
	if !slices.Contains(ns.Finalizers, NamespaceFinalizer) {
		ns.Finalizers = append(ns.Finalizers, NamespaceFinalizer)
	}
}
