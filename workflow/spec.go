package workflow

import (
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Workflow is one run of a graph of templates.
//
// +kubebuilder:object:root=true
type Workflow struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	Spec   Spec   `json:"spec"`
	Status Status `json:"status,omitzero"`
}

// WorkflowList is a page of workflows.
//
// +kubebuilder:object:root=true
type WorkflowList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []Workflow `json:"items"`
}

// Spec says what a workflow runs. It has every field of Argo's, so that a
// feature which Tiphys lacks can be refused by name.
type Spec struct {
	Entrypoint          string               `json:"entrypoint,omitempty"`
	Arguments           Arguments            `json:"arguments,omitzero"`
	Templates           []Template           `json:"templates,omitempty"`
	TemplateDefaults    *Template            `json:"templateDefaults,omitempty"`
	WorkflowTemplateRef *WorkflowTemplateRef `json:"workflowTemplateRef,omitempty"`
	WorkflowMetadata    *WorkflowMetadata    `json:"workflowMetadata,omitempty"`

	OnExit                string           `json:"onExit,omitempty"`
	Hooks                 map[string]Hook  `json:"hooks,omitempty"`
	RetryStrategy         *RetryStrategy   `json:"retryStrategy,omitempty"`
	Parallelism           *int64           `json:"parallelism,omitempty"`
	ActiveDeadlineSeconds *int64           `json:"activeDeadlineSeconds,omitempty"`
	Priority              *int32           `json:"priority,omitempty"`
	Suspend               *bool            `json:"suspend,omitempty"`
	Shutdown              ShutdownStrategy `json:"shutdown,omitempty"`
	Synchronization       *Synchronization `json:"synchronization,omitempty"`

	PodSettings          `json:",inline"`
	PodMetadata          *Metadata                     `json:"podMetadata,omitempty"`
	PodPriorityClassName string                        `json:"podPriorityClassName,omitempty"`
	ImagePullSecrets     []corev1.LocalObjectReference `json:"imagePullSecrets,omitempty"`
	HostNetwork          *bool                         `json:"hostNetwork,omitempty"`
	DNSPolicy            *corev1.DNSPolicy             `json:"dnsPolicy,omitempty"`
	DNSConfig            *corev1.PodDNSConfig          `json:"dnsConfig,omitempty"`

	VolumeClaimTemplates []corev1.PersistentVolumeClaim    `json:"volumeClaimTemplates,omitempty"`
	VolumeClaimGC        *VolumeClaimGC                    `json:"volumeClaimGC,omitempty"`
	PodDisruptionBudget  *policyv1.PodDisruptionBudgetSpec `json:"podDisruptionBudget,omitempty"`
	PodGC                *PodGC                            `json:"podGC,omitempty"`
	TTLStrategy          *TTLStrategy                      `json:"ttlStrategy,omitempty"`
	Metrics              *Metrics                          `json:"metrics,omitempty"`

	ArtifactRepositoryRef *ArtifactRepositoryRef `json:"artifactRepositoryRef,omitempty"`
	ArtifactGC            *WorkflowArtifactGC    `json:"artifactGC,omitempty"`
	ArchiveLogs           *bool                  `json:"archiveLogs,omitempty"`
	ExecutorPlugins       []ExecutorPlugin       `json:"executorPlugins,omitempty"`
}

// PodSettings are the pod fields that both a workflow and a template may set.
type PodSettings struct {
	ServiceAccountName           string                       `json:"serviceAccountName,omitempty"`
	AutomountServiceAccountToken *bool                        `json:"automountServiceAccountToken,omitempty"`
	Executor                     *ExecutorConfig              `json:"executor,omitempty"`
	Volumes                      []corev1.Volume              `json:"volumes,omitempty" patchStrategy:"merge" patchMergeKey:"name"`
	NodeSelector                 map[string]string            `json:"nodeSelector,omitempty"`
	Affinity                     *corev1.Affinity             `json:"affinity,omitempty"`
	Tolerations                  []corev1.Toleration          `json:"tolerations,omitempty"`
	SchedulerName                string                       `json:"schedulerName,omitempty"`
	HostAliases                  []corev1.HostAlias           `json:"hostAliases,omitempty" patchStrategy:"merge" patchMergeKey:"ip"`
	SecurityContext              *corev1.PodSecurityContext   `json:"securityContext,omitempty"`
	PodSpecPatch                 string                       `json:"podSpecPatch,omitempty"`
	PodResources                 *corev1.ResourceRequirements `json:"podResources,omitempty"`
	ResourceClaims               []corev1.PodResourceClaim    `json:"resourceClaims,omitempty"`
}

// ExecutorConfig names the account of Argo's executor. Ours needs none.
type ExecutorConfig struct {
	ServiceAccountName string `json:"serviceAccountName,omitempty"`
}

// ShutdownStrategy says how a client ends a running workflow.
type ShutdownStrategy string

// Stop still runs exit handlers; Terminate does not.
const (
	ShutdownStop      ShutdownStrategy = "Stop"
	ShutdownTerminate ShutdownStrategy = "Terminate"
)

// Metadata is a set of labels and annotations for a pod.
type Metadata struct {
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

// WorkflowMetadata is applied to the workflow itself when it starts.
type WorkflowMetadata struct {
	Labels      map[string]string         `json:"labels,omitempty"`
	Annotations map[string]string         `json:"annotations,omitempty"`
	LabelsFrom  map[string]LabelValueFrom `json:"labelsFrom,omitempty"`
}

// LabelValueFrom computes a label's value.
type LabelValueFrom struct {
	Expression string `json:"expression"`
}
