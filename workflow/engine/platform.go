package engine

import (
	"cmp"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tiphys-io/tiphys/workflow"
)

// Settings are the controller's, and the same for all workflows.
type Settings struct {
	// ExecutorImage has tiphys-exec. AgentImage has tiphys-agent, which moves artifacts and runs resource and HTTP steps.
	ExecutorImage, AgentImage string
	PullPolicy                corev1.PullPolicy
	// Executor and MainContainer hold the config map's defaults for our containers and for the user's.
	Executor, MainContainer *corev1.Container
	// StoreURL is where pods reach the built-in store, or "" if there is none. StoreCA is the PEM that vouches for it, if needed.
	StoreURL, StoreCA string

	// Defaults fill in the labels, annotations and spec of a workflow when it first starts.
	Defaults *workflow.Workflow
	// TemplateReferencing is "", ReferencingStrict or ReferencingSecure.
	TemplateReferencing string
	// Limited says that a workflow must be granted its claim before it starts, even if it names no lock.
	Limited bool
	// OwnAccount is the controller's service account, if that is known.
	OwnAccount types.NamespacedName
}

// Admit refuses a pod that would have the controller's own rights.
func (s *Settings) Admit(namespace string, spec *corev1.PodSpec) error {
	account := cmp.Or(spec.ServiceAccountName, spec.DeprecatedServiceAccount)
	if account != "" && s.OwnAccount == (types.NamespacedName{Namespace: namespace, Name: account}) {
		return fmt.Errorf("the service account %q is the controller's, which no workflow may use", account)
	}
	return nil
}

// Under either restriction a workflow must use workflowTemplateRef. Secure also ends it if that template changes.
const (
	ReferencingStrict = "Strict"
	ReferencingSecure = "Secure"
)

// TemplateResource is a template resource, or the reason why it cannot be had. Both are nil if it does not exist.
type TemplateResource struct {
	Object *workflow.WorkflowTemplate
	Err    error
}

// Repository is an artifact repository, or the reason why the one that is named cannot be had. Both are nil if there is none.
type Repository struct {
	Status *workflow.RepositoryStatus
	Err    error
}

// Package is the newest version of a package, or the reason why that cannot be learned. Both are empty if it has none.
type Package struct {
	Version string
	Err     error
}

// Claim asks for several locks at once: all or none.
type Claim struct {
	// NodeID is "" if the workflow itself asks.
	NodeID string
	// Locks are named as in workflow.SynchronizationStatus, and sorted.
	Locks []string
	// Within names the holders of locks that cannot finish while the node waits: nodes around it, or "" for its workflow.
	Within []string
}

// Grant answers a claim.
type Grant struct {
	Granted bool
	// Lock is one that stands in the way, if any does, and Message tells of it.
	Lock, Message string
	// Err says that the claim can never be granted.
	Err error
}

// MemoKey names an entry of a cache, which is a ConfigMap in the controller's namespace.
type MemoKey struct{ Cache, Key string }

// Memo is an entry of a cache, or the reason why it cannot be read. CreatedAt is zero if there is none.
type Memo struct {
	Outputs   *workflow.Outputs
	CreatedAt time.Time
	Err       error
}

// Memory is a new entry for a cache.
type Memory struct {
	MemoKey
	NodeID  string
	Outputs *workflow.Outputs
}

// Baseline is how long the last successful run of the same template or schedule took. It is empty if there was none.
type Baseline struct {
	Seconds int64
	// Nodes is keyed by each node's name without the workflow's in front.
	Nodes map[string]int64
}

// TaskResult is what Argo's executor has said of a pod that Argo's controller made. It is empty if it has said nothing.
type TaskResult struct {
	Outputs *workflow.Outputs
}

// Sample is one value of a custom metric.
type Sample struct {
	// Metric has its name, help and labels expanded. Its kind is that of the field that is set.
	Metric *workflow.Metric
	Value  float64
	// Since, if set, makes a gauge count the seconds since then in place of Value.
	// Such a sample is listed on every step while it holds, stored or not.
	Since time.Time
}
