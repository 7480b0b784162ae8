package stored

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tiphys-io/tiphys/internal/kube/offload"
	"github.com/tiphys-io/tiphys/workflow"
)

// Summary is what is kept of a completed workflow's spec and status.
type Summary struct {
	Phase                 workflow.Phase
	StartedAt, FinishedAt time.Time
	// ExpiresAt is when its ttlStrategy has it deleted, or zero.
	ExpiresAt time.Time
	// Unarchived is set if deleting it would lose its record.
	Unarchived bool
	// Row is the version of the row that has its nodes, if one does.
	Row string
	// CleanupRefused is set if it asks for a cleanup on deletion and is to have none, so that no finalizer will come.
	CleanupRefused bool
}

// summarize skips over the nodes without decoding them. What cannot be read counts as absent.
func (o *Object) summarize() *Summary {
	text := func(field string) string { return gjson.GetBytes(o.Status, field).Str }
	s := &Summary{Phase: workflow.Phase(text("phase")), Unarchived: workflow.AwaitsArchive(o.Meta()), Row: strings.Clone(o.Row())}
	s.StartedAt, _ = time.Parse(time.RFC3339, text("startedAt"))
	s.FinishedAt, _ = time.Parse(time.RFC3339, text("finishedAt"))
	ttl, limited := specField[workflow.TTLStrategy](o.effectiveSpec(), "ttlStrategy").After(s.Phase)
	if limited && !s.FinishedAt.IsZero() {
		s.ExpiresAt = s.FinishedAt.Add(ttl)
	}
	s.CleanupRefused = !o.atRest() && o.cleanupRefused()
	return s
}

// cleanupRefused is true of a workflow that ended before it started, or whose spec or cleanup was found invalid.
func (o *Object) cleanupRefused() bool {
	if slices.Contains(o.Finalizers, workflow.OnDeleteFinalizer) {
		return false
	}
	var wf workflow.Workflow
	wf.Spec.Shutdown = workflow.ShutdownStrategy(gjson.GetBytes(o.Spec, "shutdown").Str)
	status := &wf.Status
	_ = json.Unmarshal([]byte(gjson.GetBytes(o.Status, "conditions").Raw), &status.Conditions) // absent, if it cannot be read
	hasNodes := gjson.GetBytes(o.Status, "nodes.*").Exists() || gjson.GetBytes(o.Status, "compressedNodes").Str != "" ||
		gjson.GetBytes(o.Status, offload.Field).Str != ""
	return !hasNodes && o.Annotations[workflow.AnnotationRun] == "" || wf.KeptFromStarting() ||
		status.FindCondition(workflow.ConditionSpecError) != nil || status.FindCondition(workflow.ConditionCleanupFailed) != nil
}

// HasClaimsToDelete reports whether the workflow has completed, and its status lists PersistentVolumeClaims that volumeClaimGC
// does not keep. A cleanup on deletion may mount them, and those of a deleted workflow go with it.
func (o *Object) HasClaimsToDelete() bool {
	if !o.Completed() || o.WantsCleanup() || o.DeletionTimestamp != nil {
		return false
	}
	if !gjson.GetBytes(o.Status, "persistentVolumeClaims.0").Exists() {
		return false
	}
	phase := workflow.Phase(gjson.GetBytes(o.Status, "phase").Str)
	return specField[workflow.VolumeClaimGC](o.effectiveSpec(), "volumeClaimGC").Deletes(phase)
}

// effectiveSpec is Workflow.EffectiveSpec for a workflow that is not decoded.
func (o *Object) effectiveSpec() []byte {
	if gjson.GetBytes(o.Spec, "workflowTemplateRef").IsObject() {
		if stored := gjson.GetBytes(o.Status, "storedWorkflowTemplateSpec"); stored.IsObject() {
			return []byte(stored.Raw)
		}
	}
	return o.Spec
}

func specField[T any](spec []byte, name string) *T {
	field := gjson.GetBytes(spec, name)
	if !field.IsObject() {
		return nil
	}
	value := new(T)
	if json.Unmarshal([]byte(field.Raw), value) != nil {
		return nil
	}
	return value
}

// readPodGC runs for each version of each workflow, so it first looks for the field's name alone.
func (o *Object) readPodGC() *workflow.PodGC {
	tail := []byte(`GC"`) // its first byte is rare, which makes the search fast
	if !bytes.Contains(o.Spec, tail) && !bytes.Contains(o.Status, tail) {
		return nil
	}
	if policy := specField[workflow.PodGC](o.effectiveSpec(), "podGC"); policy != nil && policy.Strategy != "" {
		return policy
	}
	return nil
}

// CronOwner returns the name and UID of the CronWorkflow that owns the workflow, or empty ones.
func (o *Object) CronOwner() (string, types.UID) {
	if i := o.cronOwnerIndex(); i >= 0 {
		return o.OwnerReferences[i].Name, o.OwnerReferences[i].UID
	}
	return "", ""
}

func (o *Object) cronOwnerIndex() int {
	return slices.IndexFunc(o.OwnerReferences, func(owner metav1.OwnerReference) bool {
		return owner.Kind == workflow.CronKind && strings.HasPrefix(owner.APIVersion, workflow.GroupVersion.Group+"/")
	})
}
