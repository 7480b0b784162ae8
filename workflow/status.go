package workflow

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Status is what a workflow has done so far. Clients edit it too.
type Status struct {
	Phase      Phase       `json:"phase,omitempty"`
	Message    string      `json:"message,omitempty"`
	StartedAt  metav1.Time `json:"startedAt,omitzero"`
	FinishedAt metav1.Time `json:"finishedAt,omitzero"`
	// Progress is "done/total", counted in steps.
	Progress          string            `json:"progress,omitempty"`
	ResourcesDuration ResourcesDuration `json:"resourcesDuration,omitempty"`
	Conditions        []Condition       `json:"conditions,omitempty"`
	Outputs           *Outputs          `json:"outputs,omitempty"`
	// EstimatedDuration is in seconds, as a node's is.
	EstimatedDuration int64 `json:"estimatedDuration,omitempty"`

	// StoredTemplates holds the referenced templates as they were at first use.
	StoredTemplates map[string]Template `json:"storedTemplates,omitempty"`
	// StoredSpec is what a workflow with a workflowTemplateRef runs; see EffectiveSpec.
	StoredSpec             *Spec                  `json:"storedWorkflowTemplateSpec,omitempty"`
	Synchronization        *SynchronizationStatus `json:"synchronization,omitempty"`
	PersistentVolumeClaims []corev1.Volume        `json:"persistentVolumeClaims,omitempty"`
	ArtifactRepositoryRef  *RepositoryStatus      `json:"artifactRepositoryRef,omitempty"`
	ArtifactGCStatus       *ArtifactGCStatus      `json:"artifactGCStatus,omitempty"`

	// Nodes is keyed by node ID. A large workflow stores CompressedNodes instead; see Expand.
	Nodes           Nodes  `json:"nodes,omitempty"`
	CompressedNodes string `json:"compressedNodes,omitempty"`
	// OffloadNodeStatusVersion is set when the nodes are in segments or in the database.
	OffloadNodeStatusVersion string `json:"offloadNodeStatusVersion,omitempty"`
}

// ArtifactGCStatus tells clients how far artifact GC has come. The controller decides nothing by it.
type ArtifactGCStatus struct {
	// StrategiesProcessed holds the strategies whose artifacts are gone.
	StrategiesProcessed map[string]bool `json:"strategiesProcessed,omitempty"`
	// PodsRecouped holds the names of the pods that delete artifacts whose results are recorded.
	PodsRecouped map[string]bool `json:"podsRecouped,omitempty"`
	// NotSpecified is Argo's note that the workflow has nothing to collect.
	NotSpecified bool `json:"notSpecified,omitempty"`
}

// Phase is the state of a workflow or a node.
type Phase string

// Only nodes are Skipped (their `when` was false) or Omitted (their dependency rule was false).
const (
	Pending   Phase = "Pending"
	Running   Phase = "Running"
	Succeeded Phase = "Succeeded"
	Failed    Phase = "Failed"
	Error     Phase = "Error"
	Skipped   Phase = "Skipped"
	Omitted   Phase = "Omitted"
)

// Finished reports whether the work ran to an end, good or bad.
func (p Phase) Finished() bool { return p == Succeeded || p.Unsuccessful() }

// Unsuccessful reports whether the work ended badly.
func (p Phase) Unsuccessful() bool { return p == Failed || p == Error }

// Settled reports whether there is nothing left to wait for.
func (p Phase) Settled() bool { return p.Finished() || p == Skipped || p == Omitted }

// ResourcesDuration is container seconds times the amount requested, in units
// of one CPU, 100Mi of memory, 10Gi of storage and one of anything else.
type ResourcesDuration map[corev1.ResourceName]int64

// Condition is one fact about a workflow.
type Condition struct {
	Type    ConditionType          `json:"type,omitempty"`
	Status  metav1.ConditionStatus `json:"status,omitempty"`
	Message string                 `json:"message,omitempty"`
}

// ConditionType names a condition.
type ConditionType string

// The conditions that the controller writes.
const (
	ConditionCompleted  ConditionType = "Completed"
	ConditionPodRunning ConditionType = "PodRunning"
	ConditionSpecError  ConditionType = "SpecError"
	// ConditionSpecWarning names the fields that have no effect, and the faults that matter only if their step runs.
	ConditionSpecWarning ConditionType = "SpecWarning"

	ConditionMetricsError    ConditionType = "MetricsError"
	ConditionArtifactGCError ConditionType = "ArtifactGCError"
)
