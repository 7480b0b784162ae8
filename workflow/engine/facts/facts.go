// Package facts is what the engine knows of the cluster, and what it asks to be told.
//
// The engine reads nothing itself. It lists its Needs, and the controller looks them up and steps again with more Facts.
package facts

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/reference"
	"github.com/tiphys-io/tiphys/workflow/validate"
)

// Facts are what the controller has learned by acting, or because Needs asked, grouped by how long they stay true.
type Facts struct {
	OfRun
	OfReconcile
}

// OfRun are the facts that the controller may keep from one reconcile to the next.
type OfRun struct {
	// Created names the pods that are known to have been created in this run. They are never created again.
	Created map[string]bool
	// CreateErrors holds the last refusal of each pod that could not be created.
	CreateErrors map[string]CreateError
	// Admission is what creating pods has shown.
	Admission Admission
	// Logs holds the tails of pods' logs, by pod name.
	Logs map[string]Log
	// Entrypoints holds images' entrypoints, by image.
	Entrypoints map[string]Entrypoint
	// Templates holds template resources: those of the workflow's namespace, and the cluster's.
	Templates map[workflow.WorkflowTemplateRef]TemplateResource
	// Gone names the pods that a live read did not find.
	Gone map[string]bool
	// Packages holds the newest version of packages in the workflow's namespace, by name.
	Packages map[string]Package
	// Provided says what came of creating each of the workflow's own objects: nil, or the API server's refusal.
	Provided map[reference.Object]*CreateError
	// Namespace says whether the workflow's namespace still takes new pods.
	Namespace NamespaceState
	// Baseline is an earlier run to estimate durations from. It is nil until it has been looked for.
	Baseline *Baseline
	// RemovedAgent is the UID of the last agent pod that was given up, once its steps' ends were stored.
	RemovedAgent types.UID
}

// OfReconcile are the facts that may change unseen, and so are looked up again in each reconcile.
type OfReconcile struct {
	// AllPods is a live list of the workflow's pods, released or not. It is nil until it has been asked for.
	AllPods []*corev1.Pod
	// Execs holds the last result of each command that was asked for, by its key.
	Execs map[string]ExecResult
	// ConfigMaps holds maps of the workflow's namespace, by name.
	ConfigMaps map[string]ConfigMap
	// Repository is the workflow's artifact repository. It is nil until it has been asked for.
	Repository *Repository
	// Defaults, if set, stand in for the controller's. The controller supplies them unasked to a workflow that is to take them.
	Defaults *Defaults
	// Grants holds the answers to lock requests, by node ID, or "" for the workflow's own.
	Grants map[string]Grant
	// Memos holds entries of memoization caches.
	Memos map[MemoKey]Memo
	// TaskResults holds what Argo's executor has reported, by node ID.
	TaskResults map[string]TaskResult
	// MayLand has the pods that a create of unknown result may have made, each with the time until which it still may.
	MayLand map[string]time.Time
	Agent   Agent
	// Plugins and TaskSet are nil until they have been asked for.
	Plugins *Plugins
	TaskSet *TaskSet
}

// NamespaceState is what is known of a namespace.
type NamespaceState int

// A namespace that is terminating refuses all that is created in it.
const (
	NamespaceUnknown NamespaceState = iota
	NamespaceActive
	NamespaceTerminating
)

// ExecResult is how a command ended. If Err is set, that is not known.
type ExecResult struct {
	ExitCode       int
	Stdout, Stderr string
	Err            error
}

// CreateError is the API server's refusal of a pod.
type CreateError struct {
	Message string
	// Permanent ends the node. Otherwise it waits, and uses no retry.
	Permanent bool
}

// Log is the answer to a LogNeed, or the reason why it cannot be had.
type Log struct {
	Data []byte
	Err  error
}

// ConfigMap is a ConfigMap, or the reason why it cannot be had. Both are nil if it does not exist.
type ConfigMap struct {
	Object *corev1.ConfigMap
	Err    error
}

// Entrypoint is what an image runs, or the reason why that cannot be learned.
type Entrypoint struct {
	Entrypoint, Cmd []string
	Err             error
}

// RegistryUnavailable is the Err of an Entrypoint whose lookup failed for a retryable cause, such as a rate limit.
type RegistryUnavailable struct {
	Need EntrypointNeed
	Err  error
	// RetryAt is when the registry may be asked again.
	RetryAt time.Time
}

func (e *RegistryUnavailable) Error() string { return e.Err.Error() }

func (e *RegistryUnavailable) Unwrap() error { return e.Err }

// TemplateResource is a template resource, or the reason why it cannot be had. Both are nil if it does not exist.
type TemplateResource struct {
	Object *workflow.WorkflowTemplate
	// UnknownFields are those of the resource's spec that Object's type lacks.
	UnknownFields validate.Problems
	Err           error
}

// Repository is an artifact repository, or the reason why the one that is named cannot be had. Both are nil if there is none.
type Repository struct {
	Status *workflow.RepositoryStatus
	Err    error
}

// Defaults are a namespace's laid over the controller's, or the reason why they cannot be used. Both are nil if there are none.
type Defaults struct {
	Workflow *workflow.Workflow
	Err      error
}

// Package is the newest version of a package, or the reason why that cannot be learned. Both are empty if it has none.
type Package struct {
	Version string
	Err     error
}

// LockRequest asks for several locks at once: all or none.
type LockRequest struct {
	// NodeID is "" if the workflow itself asks.
	NodeID string
	// Locks are named as in workflow.SynchronizationStatus, and sorted.
	Locks []string
	// Within names the holders of locks that cannot finish while the node waits: nodes around it, or "" for its workflow.
	Within []string
	// Group is set if the workflow itself asks, and is in a concurrency group. Locks then has the group's
	// mutex too. It is empty while the member is suspended, which asks only whether it has been replaced.
	Group *GroupRequest
}

// GroupRequest is a workflow's place in a concurrency group.
type GroupRequest struct {
	workflow.GroupMember
	// Arriving is set until the workflow is stored as waiting for its turn. Only until then can it be skipped.
	Arriving bool
}

// Grant answers a LockRequest.
type Grant struct {
	Granted bool
	// Lock is one that stands in the way, if any does, and Message tells of it.
	Lock, Message string
	// Deadlock has the locks of a circle that the request is part of: the holders of each wait for the next.
	Deadlock []string
	// ReplacedBy and SkippedFor name a workflow of the same concurrency group, because of which this one is not to start.
	ReplacedBy, SkippedFor string
	// Err says that the request can never be granted.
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
