// Package stored reads and writes workflows and CronWorkflows as the API server holds them.
//
// A cached workflow keeps its spec and status as JSON. That is small, a
// malformed one cannot break the list that it is in, and what Tiphys does not
// know of them goes back as it came.
package stored

import (
	"encoding/json"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/resourceversion"

	"github.com/tiphys-io/tiphys/workflow"
)

// Object is one version of a workflow. Once cached, it is never changed.
type Object struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Spec   json.RawMessage `json:"spec,omitempty"`
	Status json.RawMessage `json:"status,omitempty"`

	// Summary is set by trim if the workflow has completed, and is never changed.
	Summary *Summary `json:"-"`
	// PodGC is set by trim if the workflow has a strategy for pod GC, and is never changed.
	PodGC *workflow.PodGC `json:"-"`
}

// DeepCopyObject implements runtime.Object.
func (o *Object) DeepCopyObject() runtime.Object {
	clone := *o
	clone.ObjectMeta = *o.DeepCopy()
	clone.Spec = slices.Clone(o.Spec)
	clone.Status = slices.Clone(o.Status)
	return &clone
}

func (o *Object) Meta() *metav1.ObjectMeta { return &o.ObjectMeta }

// Completed reports whether the workflow is labelled as finished. Only a client's retry undoes that.
func (o *Object) Completed() bool { return o.Labels[workflow.LabelCompleted] == "true" }

// Arriving reports whether the workflow has been submitted or retried, and has had no status from a controller since.
func (o *Object) Arriving() bool { return o.Labels[workflow.LabelCompleted] == "" }

// WantsCleanup reports whether the workflow names a template to run when it is deleted.
func (o *Object) WantsCleanup() bool {
	return metav1.HasAnnotation(o.ObjectMeta, workflow.AnnotationOnDelete)
}

// NamesGroup reports whether the workflow's annotations name a concurrency group, or its place in one.
func (o *Object) NamesGroup() bool {
	return o.Annotations[workflow.AnnotationConcurrencyGroup] != "" || o.Annotations[workflow.AnnotationGroupMember] != ""
}

// WithoutFinalizers returns a shallow copy that lacks those finalizers.
func (o *Object) WithoutFinalizers(names ...string) *Object {
	next := *o
	next.Finalizers = slices.DeleteFunc(slices.Clone(o.Finalizers), func(name string) bool { return slices.Contains(names, name) })
	return &next
}

// Idle reports whether the controller has nothing to do for the workflow until a client acts.
func (o *Object) Idle() bool { return o.atRest() && !o.HasClaimsToDelete() }

// atRest is Idle, but for PersistentVolumeClaims that are still to be deleted.
func (o *Object) atRest() bool {
	if o.DeletionTimestamp != nil {
		// Artifacts are collected only from a workflow that has been brought to an end.
		mustEnd := !o.Completed() && slices.Contains(o.Finalizers, workflow.ArtifactGCFinalizer)
		return !workflow.HasFinalizer(o.Meta()) && !mustEnd
	}
	return o.Completed() && o.WantsCleanup() == slices.Contains(o.Finalizers, workflow.OnDeleteFinalizer)
}

// Disposable reports whether housekeeping may delete the workflow. One that is not
// idle still lacks the finalizer that makes its cleanup run, unless that has been refused.
func (o *Object) Disposable() bool {
	return o.Summary != nil && !o.Summary.Unarchived && o.DeletionTimestamp == nil && (o.atRest() || o.Summary.CleanupRefused)
}

// DueForArchive reports whether the workflow awaits a record, and will change no more before that is stored.
func (o *Object) DueForArchive() bool {
	switch {
	case !workflow.AwaitsArchive(o.Meta()):
		return false
	case o.DeletionTimestamp == nil:
		return o.Completed()
	}
	return o.atRest() || workflow.IsForceDeleted(o.Meta())
}

// trim drops what the controller does not use. A completed, idle and archived workflow shrinks to
// a stub of fixed size, which must never be written back.
func (o *Object) trim() {
	o.trimMetadata()
	if o.PodGC == nil {
		o.PodGC = o.readPodGC()
	}
	if !o.Completed() {
		return
	}
	if o.Summary == nil {
		o.Summary = o.summarize()
	}
	// A cleanup's pod is made after the end, so if the deletion is forced, only the nodes may know of it yet.
	if !o.Idle() || o.Summary.Unarchived || o.WantsCleanup() && o.DeletionTimestamp != nil {
		return
	}
	var owners []metav1.OwnerReference
	if i := o.cronOwnerIndex(); i >= 0 {
		owners = append(owners, o.OwnerReferences[i])
	}
	o.Spec = nil
	o.Status = nil
	o.OwnerReferences = owners
	o.Labels = only(o.Labels, workflow.LabelCompleted, workflow.LabelTemplate, workflow.LabelClusterTemplate, workflow.LabelCron,
		workflow.LabelBackfill)
	o.Annotations = only(o.Annotations, workflow.AnnotationRun, workflow.AnnotationOnDelete)
}

func (o *Object) trimMetadata() {
	o.TypeMeta = metav1.TypeMeta{}
	o.ManagedFields = nil // an update that leaves them out keeps them
}

func only(values map[string]string, keys ...string) map[string]string {
	kept := map[string]string{}
	for _, key := range keys {
		if value, ok := values[key]; ok {
			kept[key] = value
		}
	}
	return kept
}

// AtLeast reports whether resource version a is known to be b or later.
func AtLeast(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return a == b || err == nil && order > 0
}
