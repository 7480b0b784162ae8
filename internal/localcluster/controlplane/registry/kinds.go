package registry

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
)

var serviceAccounts = &kind[*corev1.ServiceAccount]{
	gvr:         corev1.SchemeGroupVersion.WithResource("serviceaccounts"),
	example:     &corev1.ServiceAccount{},
	exampleList: &corev1.ServiceAccountList{},
	shortNames:  []string{"sa"},
	columns:     []column[*corev1.ServiceAccount]{nameColumn[*corev1.ServiceAccount](), ageColumn[*corev1.ServiceAccount]()},
}

var events = &kind[*corev1.Event]{
	gvr:            corev1.SchemeGroupVersion.WithResource("events"),
	example:        &corev1.Event{},
	exampleList:    &corev1.EventList{},
	shortNames:     []string{"ev"},
	createOnUpdate: true,
	ttl:            time.Hour,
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
	gvr:         corev1.SchemeGroupVersion.WithResource("persistentvolumeclaims"),
	example:     &pvc{},
	exampleList: &corev1.PersistentVolumeClaimList{},
	shortNames:  []string{"pvc"},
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
		nameColumn[*pvc](),
		{name: "Status", cell: func(c *pvc) string { return string(c.Status.Phase) }},
		{name: "Requested", cell: func(c *pvc) string { return c.Spec.Resources.Requests.Storage().String() }},
		ageColumn[*pvc](),
	},
}

var leases = &kind[*coordinationv1.Lease]{
	gvr:            coordinationv1.SchemeGroupVersion.WithResource("leases"),
	example:        &coordinationv1.Lease{},
	exampleList:    &coordinationv1.LeaseList{},
	createOnUpdate: true,
	columns: []column[*coordinationv1.Lease]{
		nameColumn[*coordinationv1.Lease](),
		{name: "Holder", cell: func(l *coordinationv1.Lease) string { return ptr.Deref(l.Spec.HolderIdentity, "") }},
		ageColumn[*coordinationv1.Lease](),
	},
}

type pdb = policyv1.PodDisruptionBudget

var podDisruptionBudgets = &kind[*pdb]{
	gvr:           policyv1.SchemeGroupVersion.WithResource("poddisruptionbudgets"),
	example:       &pdb{},
	exampleList:   &policyv1.PodDisruptionBudgetList{},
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
		nameColumn[*pdb](),
		{name: "Min Available", cell: func(b *pdb) string { return pdbCell(b.Spec.MinAvailable) }},
		{name: "Max Unavailable", cell: func(b *pdb) string { return pdbCell(b.Spec.MaxUnavailable) }},
		ageColumn[*pdb](),
	},
}

func pdbCell(value *intstr.IntOrString) string {
	if value == nil {
		return "N/A"
	}
	return value.String()
}
