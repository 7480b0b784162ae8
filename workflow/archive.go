package workflow

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ArchiveFinalizer keeps a workflow from its start until its record is in the archive.
const ArchiveFinalizer = tiphysPrefix + "archive"

// LabelArchiving says whether a workflow is in the archive that Argo's server reads.
// That server hides one that is Archived, and shows its record instead. So the built-in history sets no label.
const LabelArchiving = argoPrefix + "workflow-archiving-status"

// The values of LabelArchiving. Only the record itself is Persisted.
const (
	ArchivingPending   = "Pending"
	ArchivingArchived  = "Archived"
	ArchivingPersisted = "Persisted"
)

// AnnotationRetriedFrom has the UIDs of the archived workflows whose steps this one has kept, the latest first, with commas.
const AnnotationRetriedFrom = tiphysPrefix + "retried-from"

// AwaitsArchive reports whether deleting a workflow would lose a record that it is to have.
func AwaitsArchive(meta *metav1.ObjectMeta) bool {
	return meta.Labels[LabelArchiving] == ArchivingPending || slices.Contains(meta.Finalizers, ArchiveFinalizer)
}

// RetriedFrom returns the UIDs in AnnotationRetriedFrom.
func RetriedFrom(meta *metav1.ObjectMeta) []string {
	return strings.FieldsFunc(meta.Annotations[AnnotationRetriedFrom], func(r rune) bool { return r == ',' })
}
