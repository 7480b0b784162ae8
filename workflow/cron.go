package workflow

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The kind and resource name of a CronWorkflow.
const (
	CronKind     = "CronWorkflow"
	CronResource = "cronworkflows"
)

const (
	cronPrefix = "cronworkflows.argoproj.io/"
	// LabelCronStopped is "true" on a CronWorkflow whose stop strategy has fired.
	LabelCronStopped = cronPrefix + "completed"
	// LabelBackfill is the name of the CronWorkflow, on a workflow that a client has made for one of its past slots.
	LabelBackfill = tiphysPrefix + "backfill"
	// AnnotationLastUsedSchedule holds the schedules under which a CronWorkflow last ran.
	AnnotationLastUsedSchedule = cronPrefix + "last-used-schedule"
)

// CronWorkflow makes a workflow for each slot of its schedules.
//
// +kubebuilder:object:root=true
type CronWorkflow struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec   CronSpec   `json:"spec"`
	Status CronStatus `json:"status,omitzero"`
}

// CronSpec says what a CronWorkflow runs, and when.
type CronSpec struct {
	WorkflowSpec Spec `json:"workflowSpec"`
	// WorkflowMetadata supplies labels, annotations and finalizers.
	WorkflowMetadata *metav1.ObjectMeta `json:"workflowMetadata,omitempty"`

	Schedules []string `json:"schedules,omitempty"`
	// Schedule is Argo 3's field for one schedule. AllSchedules includes it.
	Schedule string `json:"schedule,omitempty"`
	Timezone string `json:"timezone,omitempty"`
	// StartingDeadlineSeconds is how late a slot that was missed may still run.
	StartingDeadlineSeconds *int64            `json:"startingDeadlineSeconds,omitempty"`
	ConcurrencyPolicy       ConcurrencyPolicy `json:"concurrencyPolicy,omitempty"`
	Suspend                 bool              `json:"suspend,omitempty"`
	When                    string            `json:"when,omitempty"`
	StopStrategy            *StopStrategy     `json:"stopStrategy,omitempty"`

	SuccessfulJobsHistoryLimit *int32 `json:"successfulJobsHistoryLimit,omitempty"`
	FailedJobsHistoryLimit     *int32 `json:"failedJobsHistoryLimit,omitempty"`
}

// AllSchedules returns Schedules, followed by Schedule if that is set and is not among them.
func (s *CronSpec) AllSchedules() []string {
	if s.Schedule == "" || slices.Contains(s.Schedules, s.Schedule) {
		return s.Schedules
	}
	return append(slices.Clip(s.Schedules), s.Schedule)
}

// ConcurrencyPolicy says what a slot does while an earlier workflow still runs.
type ConcurrencyPolicy string

// Allow, the default, runs both. Forbid skips the slot. Replace terminates the earlier workflow.
const (
	ConcurrencyAllow   ConcurrencyPolicy = "Allow"
	ConcurrencyForbid  ConcurrencyPolicy = "Forbid"
	ConcurrencyReplace ConcurrencyPolicy = "Replace"
)

// StopStrategy ends a CronWorkflow for good once its expression is true.
type StopStrategy struct {
	Expression string `json:"expression"`
}

// CronStatus is what a CronWorkflow has done so far.
type CronStatus struct {
	// Active lists the workflows that are not yet counted. One with no UID is still to be created.
	Active            []corev1.ObjectReference `json:"active"`
	LastScheduledTime *metav1.Time             `json:"lastScheduledTime,omitempty"`
	Conditions        []Condition              `json:"conditions"`
	Succeeded         int64                    `json:"succeeded"`
	Failed            int64                    `json:"failed"`
	Phase             CronPhase                `json:"phase,omitempty"`
}

// CronPhase is the state of a CronWorkflow.
type CronPhase string

// A CronWorkflow is Stopped by its stop strategy alone. A suspended one is still Active.
const (
	CronActive  CronPhase = "Active"
	CronStopped CronPhase = "Stopped"
)

// ConditionSubmissionError is true on a CronWorkflow whose last slot could not be given a workflow.
const ConditionSubmissionError ConditionType = "SubmissionError"

// IsSuspended reports whether the CronWorkflow is paused, by the same rules as a workflow.
func (c *CronWorkflow) IsSuspended() bool { return c.asWorkflow().IsSuspended() }

// SuspendReason says why the CronWorkflow is paused, if anyone has said.
func (c *CronWorkflow) SuspendReason() string { return c.asWorkflow().SuspendReason() }

func (c *CronWorkflow) asWorkflow() *Workflow {
	return &Workflow{ObjectMeta: c.ObjectMeta, Spec: Spec{Suspend: &c.Spec.Suspend}}
}

// IsStopped reports whether the stop strategy has fired.
func (c *CronWorkflow) IsStopped() bool {
	return c.Status.Phase == CronStopped || c.Labels[LabelCronStopped] == "true"
}
