package engine

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/validate"
)

// Facts are what the caller has learned by acting, or because Needs asked.
type Facts struct {
	// Created names the pods that are known to have been created in this run.
	// They are never created again, even if Pods lacks them.
	Created map[string]bool
	// Gone names the pods that a live read did not find.
	Gone map[string]bool
	// CreateErrors holds the last refusal of each pod that could not be created.
	CreateErrors map[string]CreateError
	// Admission is what creating pods has shown.
	Admission Admission
	// Logs holds the tails of pods' logs, by pod name.
	Logs map[string]Log
	// ConfigMaps holds maps of the workflow's namespace, by name. They hold for one pass.
	ConfigMaps map[string]ConfigMap
	// Entrypoints holds images' entrypoints, by image.
	Entrypoints map[string]Entrypoint
	// Execs holds the last result of each command in Result.Exec, by its Key.
	Execs map[string]ExecResult
	// AllPods is a live list of the workflow's pods, released or not. It is nil unless just made.
	AllPods []*corev1.Pod
	// Namespace says whether the workflow's namespace still takes new pods.
	Namespace NamespaceState

	// Templates holds template resources: those of the workflow's namespace, and the cluster's.
	Templates map[workflow.WorkflowTemplateRef]TemplateResource
	// Repository is the workflow's artifact repository. It is nil until it has been asked for, and holds for one pass.
	Repository *Repository
	// Packages holds the newest version of packages in the workflow's namespace, by name.
	Packages map[string]Package
	// Grants holds the answers to Needs.Claims, by node ID, or "" for the workflow's own. They hold for one pass.
	Grants map[string]Grant
	// Memos holds entries of memoization caches. They hold for one pass.
	Memos map[MemoKey]Memo
	// Provided says what came of making each object in Result.Volumes and Result.Disruption: nil, or the API server's refusal.
	Provided map[Reference]*CreateError
	// Baseline is an earlier run to estimate durations from. It is nil until it has been looked for.
	Baseline *Baseline
	// TaskResults holds what Argo's executor has reported, by node ID. They hold for one pass.
	TaskResults map[string]TaskResult
}

// Needs are facts that some node is waiting for. The result is valid without them.
type Needs struct {
	// Pods are to be read live, and put in Input.Pods or Facts.Gone.
	Pods        []string
	Logs        []LogNeed
	ConfigMaps  []string
	Entrypoints []EntrypointNeed
	// AllPods is asked for again and again while the engine waits for a released pod to end or to go.
	AllPods bool
	// Namespace is too, while nothing else would show that it has begun to terminate.
	Namespace bool

	Templates []workflow.WorkflowTemplateRef
	Packages  []string
	// Repository asks for the artifact repository. A zero reference means the default.
	Repository *workflow.ArtifactRepositoryRef
	// Claims are in the order in which the workflow would like them granted.
	Claims      []Claim
	Memos       []MemoKey
	Baseline    bool
	TaskResults []string
}

// LogNeed asks for the last lines that one of a pod's containers wrote.
type LogNeed struct {
	Pod, Container string
	Lines          int64
	// Growing says that the container is still writing them, so that fewer are not yet an answer.
	Growing bool
}

// EntrypointNeed asks what an image runs. The other fields say whose credentials may be used.
type EntrypointNeed struct {
	Image              string
	ServiceAccountName string
	PullSecrets        []string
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
	// Deadlock has the locks of a circle that the claim is part of: the holders of each wait for the next.
	Deadlock []string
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
