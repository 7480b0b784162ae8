package workflow

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

func TestSuspendedAnnotation(t *testing.T) {
	for value, want := range map[string]struct {
		suspended bool
		reason    string
	}{
		"false": {}, "FALSE": {}, "Off": {}, "no": {}, "0": {}, " no\n": {},
		"": {suspended: true}, "true": {suspended: true}, "True": {suspended: true},
		"No Way": {true, "No Way"}, "00": {true, "00"}, "yes": {true, "yes"},
	} {
		wf := &Workflow{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{AnnotationSuspended: value}}}
		for _, spec := range []*bool{nil, new(false), new(true)} {
			wf.Spec.Suspend = spec
			inSpec := spec != nil && *spec
			if wf.IsSuspended() != (want.suspended || inSpec) || wf.SuspendReason() != want.reason {
				t.Errorf("%q with spec.suspend %t: suspended is %t, for %q", value, inSpec, wf.IsSuspended(), wf.SuspendReason())
			}
		}
	}
	if (&Workflow{}).IsSuspended() {
		t.Error("a workflow with neither form is suspended")
	}
}

func TestForceNeedsADeletionAndTheWorkflowsOwnUID(t *testing.T) {
	for name, c := range map[string]struct {
		uid, value    string
		deleted, want bool
	}{
		"its own UID":       {uid: "a", value: "a", deleted: true, want: true},
		"not deleted":       {uid: "a", value: "a"},
		"a resubmitted one": {uid: "b", value: "a", deleted: true},
		"true":              {uid: "a", value: "true", deleted: true},
		"no UID at all":     {deleted: true},
	} {
		meta := &metav1.ObjectMeta{UID: types.UID(c.uid), Annotations: map[string]string{AnnotationForceDelete: c.value}}
		if c.deleted {
			meta.DeletionTimestamp = &metav1.Time{}
		}
		if got := IsForceDeleted(meta); got != c.want {
			t.Errorf("%s: IsForceDeleted = %t", name, got)
		}
	}
}

func TestOnlyOurFinalizersHoldAWorkflow(t *testing.T) {
	for finalizer, want := range map[string]bool{OnDeleteFinalizer: true, ShutdownFinalizer: true, metav1.FinalizerDeleteDependents: false} {
		if got := HasFinalizer(&metav1.ObjectMeta{Finalizers: []string{finalizer}}); got != want {
			t.Errorf("%s: HasFinalizer = %t", finalizer, got)
		}
	}
}
