package schedule

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tiphys-io/tiphys/workflow"
)

// Child is a workflow that a CronWorkflow owns.
type Child struct {
	Name            string
	UID             types.UID
	ResourceVersion string
	// Phase and FinishedAt are set once it has finished.
	Phase      workflow.Phase
	FinishedAt time.Time
	Deleting   bool
	// Backfill is set if a client has made it for a past slot.
	Backfill bool
}

// inherited are the labels that a workflow takes from its CronWorkflow.
var inherited = []string{
	"workflows.argoproj.io/creator", "workflows.argoproj.io/creator-email", "workflows.argoproj.io/creator-preferred-username",
	workflow.LabelInstanceID,
}

// Workflow returns the workflow of one slot. Its spec shares memory with the CronWorkflow's.
func Workflow(cron *workflow.CronWorkflow, slot time.Time) *workflow.Workflow {
	owner := metav1.NewControllerRef(cron, workflow.GroupVersion.WithKind(workflow.CronKind))
	meta := metav1.ObjectMeta{
		Name: childName(cron, slot), Namespace: cron.Namespace,
		Labels: map[string]string{}, Annotations: map[string]string{},
		OwnerReferences: []metav1.OwnerReference{*owner},
	}
	for _, key := range inherited {
		if value, ok := cron.Labels[key]; ok {
			meta.Labels[key] = value
		}
	}
	if extra := cron.Spec.WorkflowMetadata; extra != nil {
		maps.Copy(meta.Labels, extra.Labels)
		maps.Copy(meta.Annotations, extra.Annotations)
		meta.Finalizers = slices.Clone(extra.Finalizers)
	}
	meta.Labels[workflow.LabelCron] = cron.Name
	meta.Annotations[workflow.AnnotationScheduledTime] = slot.In(time.Local).Format(time.RFC3339)
	return &workflow.Workflow{
		TypeMeta:   metav1.TypeMeta{APIVersion: workflow.GroupVersion.String(), Kind: workflow.Kind},
		ObjectMeta: meta, Spec: cron.Spec.WorkflowSpec,
	}
}

func childName(cron *workflow.CronWorkflow, slot time.Time) string {
	return cron.Name + "-" + strconv.FormatInt(slot.Unix(), 10)
}

// slotOf is the inverse of childName.
func slotOf(cron, child string) (slot time.Time, ok bool) {
	const generated = 5 // the length of the random end of a generated name, which may be all digits
	digits, ok := strings.CutPrefix(child, cron+"-")
	seconds, err := strconv.ParseUint(digits, 10, 40)
	return time.Unix(int64(seconds), 0), ok && err == nil && len(digits) > generated
}

// Reserved returns the slot that is in status.active but has no workflow yet, if there is one.
func Reserved(cron *workflow.CronWorkflow) (slot time.Time, ok bool) {
	last := cron.Status.LastScheduledTime
	if last == nil {
		return time.Time{}, false
	}
	return last.Time, slices.ContainsFunc(cron.Status.Active, func(entry corev1.ObjectReference) bool {
		return entry.UID == "" && entry.Name == childName(cron, last.Time)
	})
}

// isActive reports whether a workflow is in status.active, and so has not been counted as succeeded or failed.
func isActive(status *workflow.CronStatus, name string, uid types.UID) bool {
	return slices.ContainsFunc(status.Active, func(entry corev1.ObjectReference) bool { return refersTo(entry, name, uid) })
}

func refersTo(entry corev1.ObjectReference, name string, uid types.UID) bool {
	return entry.Name == name && (entry.UID == "" || entry.UID == uid)
}

func reference(cron *workflow.CronWorkflow, child Child) corev1.ObjectReference {
	return corev1.ObjectReference{
		APIVersion: workflow.GroupVersion.String(), Kind: workflow.Kind,
		Namespace: cron.Namespace, Name: child.Name, UID: child.UID, ResourceVersion: child.ResourceVersion,
	}
}

// The history that is kept where the spec sets no limit.
const (
	defaultSuccesses = 3
	defaultFailures  = 1
)

// surplus returns the finished workflows that are beyond the history limits.
func surplus(spec *workflow.CronSpec, children []Child) (oldest []Child) {
	room := func(limit *int32, otherwise int32) int32 {
		if limit == nil || *limit < 0 {
			return otherwise
		}
		return *limit
	}
	bySuccess := map[bool]int32{
		true:  room(spec.SuccessfulJobsHistoryLimit, defaultSuccesses),
		false: room(spec.FailedJobsHistoryLimit, defaultFailures),
	}
	newestFirst := func(a, b Child) int { return cmp.Or(b.FinishedAt.Compare(a.FinishedAt), cmp.Compare(b.Name, a.Name)) }
	for _, child := range slices.SortedFunc(slices.Values(children), newestFirst) {
		switch success := child.Phase == workflow.Succeeded; {
		case !child.Phase.Finished() || child.Deleting:
		case bySuccess[success] > 0:
			bySuccess[success]--
		default:
			oldest = append(oldest, child)
		}
	}
	return oldest
}
