package registry

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

var serviceAccounts = &kind[*corev1.ServiceAccount]{
	gvr:        corev1.SchemeGroupVersion.WithResource("serviceaccounts"),
	shortNames: []string{"sa"},
}

var events = &kind[*corev1.Event]{
	gvr:            corev1.SchemeGroupVersion.WithResource("events"),
	shortNames:     []string{"ev"},
	createOnUpdate: true,
	ttl:            time.Hour,
	noNameAndAge:   true,
	validName:      pathSegmentName,
	fields: func(e *corev1.Event) fields.Set {
		return fields.Set{
			"involvedObject.apiVersion":      e.InvolvedObject.APIVersion,
			"involvedObject.fieldPath":       e.InvolvedObject.FieldPath,
			"involvedObject.kind":            e.InvolvedObject.Kind,
			"involvedObject.name":            e.InvolvedObject.Name,
			"involvedObject.namespace":       e.InvolvedObject.Namespace,
			"involvedObject.resourceVersion": e.InvolvedObject.ResourceVersion,
			"involvedObject.uid":             string(e.InvolvedObject.UID),
			"reason":                         e.Reason,
			"reportingComponent":             e.ReportingController,
			"source":                         cmp.Or(e.Source.Component, e.ReportingController),
			"type":                           e.Type,
		}
	},
	columns: []column[*corev1.Event]{
		{name: "Last Seen", cell: func(e *corev1.Event) string { return age(cmp.Or(e.LastTimestamp, e.CreationTimestamp)) }},
		{name: "Type", cell: func(e *corev1.Event) string { return e.Type }},
		{name: "Reason", cell: func(e *corev1.Event) string { return e.Reason }},
		{name: "Object", cell: func(e *corev1.Event) string {
			return strings.ToLower(e.InvolvedObject.Kind) + "/" + e.InvolvedObject.Name
		}},
		{name: "Message", cell: func(e *corev1.Event) string { return strings.TrimSpace(e.Message) }},
		{name: "Count", wide: true, cell: func(e *corev1.Event) string { return strconv.Itoa(int(max(e.Count, 1))) }},
	},
}

type pvc = corev1.PersistentVolumeClaim

var volumeClaims = &kind[*pvc]{
	gvr:        corev1.SchemeGroupVersion.WithResource("persistentvolumeclaims"),
	shortNames: []string{"pvc"},
	setDefaults: func(c *pvc) {
		c.Spec.VolumeMode = cmp.Or(c.Spec.VolumeMode, ptr.To(corev1.PersistentVolumeFilesystem))
	},
	// The node makes a directory for any claim, so there is nothing to wait for.
	prepareCreate: func(c *pvc) {
		c.Status = corev1.PersistentVolumeClaimStatus{
			Phase: corev1.ClaimBound, AccessModes: c.Spec.AccessModes, Capacity: c.Spec.Resources.Requests,
		}
	},
	copyStatus: func(to, from *pvc) { to.Status = from.Status },
	validate: func(c *pvc) (errs field.ErrorList) {
		if len(c.Spec.AccessModes) == 0 {
			errs = append(errs, field.Required(field.NewPath("spec", "accessModes"), "at least 1 access mode is required"))
		}
		if c.Spec.Resources.Requests.Storage().Sign() <= 0 {
			errs = append(errs,
				field.Required(field.NewPath("spec", "resources", "requests", "storage"), "must be greater than zero"))
		}
		return errs
	},
	columns: []column[*pvc]{
		{name: "Status", cell: func(c *pvc) string { return string(c.Status.Phase) }},
		{name: "Requested", cell: func(c *pvc) string { return c.Spec.Resources.Requests.Storage().String() }},
	},
}

var leases = &kind[*coordinationv1.Lease]{
	gvr:            coordinationv1.SchemeGroupVersion.WithResource("leases"),
	createOnUpdate: true,
	columns: []column[*coordinationv1.Lease]{
		{name: "Holder", cell: func(l *coordinationv1.Lease) string { return ptr.Deref(l.Spec.HolderIdentity, "") }},
	},
}

type pdb = policyv1.PodDisruptionBudget

var podDisruptionBudgets = &kind[*pdb]{
	gvr:           policyv1.SchemeGroupVersion.WithResource("poddisruptionbudgets"),
	shortNames:    []string{"pdb"},
	prepareCreate: func(b *pdb) { b.Status = policyv1.PodDisruptionBudgetStatus{} },
	copyStatus:    func(to, from *pdb) { to.Status = from.Status },
	validate: func(b *pdb) field.ErrorList {
		if b.Spec.MinAvailable != nil && b.Spec.MaxUnavailable != nil {
			return field.ErrorList{field.Forbidden(field.NewPath("spec"), "minAvailable and maxUnavailable cannot be both set")}
		}
		return nil
	},
	columns: []column[*pdb]{
		{name: "Min Available", cell: func(b *pdb) string { return pdbCell(b.Spec.MinAvailable) }},
		{name: "Max Unavailable", cell: func(b *pdb) string { return pdbCell(b.Spec.MaxUnavailable) }},
	},
}

func pdbCell(value *intstr.IntOrString) string {
	if value == nil {
		return "N/A"
	}
	return value.String()
}

// NamespaceFinalizer keeps a deleted namespace until it is empty. Kubernetes keeps it in
// the spec; in the metadata it needs no subresource of its own.
const NamespaceFinalizer = string(corev1.FinalizerKubernetes)

var namespaces = &kind[*corev1.Namespace]{
	gvr:           corev1.SchemeGroupVersion.WithResource("namespaces"),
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
		{name: "Status", cell: func(ns *corev1.Namespace) string { return string(ns.Status.Phase) }},
	},
}

func prepareLiveNamespace(ns *corev1.Namespace) {
	metav1.SetMetaDataLabel(&ns.ObjectMeta, corev1.LabelMetadataName, ns.Name)
	if !slices.Contains(ns.Finalizers, NamespaceFinalizer) {
		ns.Finalizers = append(ns.Finalizers, NamespaceFinalizer)
	}
}

var roles = &kind[*rbacv1.Role]{
	gvr:       rbacv1.SchemeGroupVersion.WithResource("roles"),
	validName: pathSegmentName,
}

var clusterRoles = &kind[*rbacv1.ClusterRole]{
	gvr:           rbacv1.SchemeGroupVersion.WithResource("clusterroles"),
	clusterScoped: true,
	validName:     pathSegmentName,
}

var roleBindings = &kind[*rbacv1.RoleBinding]{
	gvr:       rbacv1.SchemeGroupVersion.WithResource("rolebindings"),
	validName: pathSegmentName,
	validate:  func(b *rbacv1.RoleBinding) field.ErrorList { return validateRoleRef(b.RoleRef, "Role", "ClusterRole") },
}

var clusterRoleBindings = &kind[*rbacv1.ClusterRoleBinding]{
	gvr:           rbacv1.SchemeGroupVersion.WithResource("clusterrolebindings"),
	clusterScoped: true,
	validName:     pathSegmentName,
	validate:      func(b *rbacv1.ClusterRoleBinding) field.ErrorList { return validateRoleRef(b.RoleRef, "ClusterRole") },
}

func pathSegmentName(name string, _ bool) []string { return content.IsPathSegmentName(name) }

func validateRoleRef(ref rbacv1.RoleRef, kinds ...string) (errs field.ErrorList) {
	path := field.NewPath("roleRef")
	if !slices.Contains(kinds, ref.Kind) {
		errs = append(errs, field.NotSupported(path.Child("kind"), ref.Kind, kinds))
	}
	if ref.Name == "" {
		errs = append(errs, field.Required(path.Child("name"), ""))
	}
	return append(errs, invalid(path.Child("name"), ref.Name, content.IsPathSegmentName(ref.Name))...)
}
