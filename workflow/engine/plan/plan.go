// Package plan is what the engine asks the controller to do, as plain data.
package plan

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"

	"github.com/tiphys-io/tiphys/internal/protocol/agentapi"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/engine/reference"
)

// BeforeWrite must be done before the new status is stored, since that status counts on it or no longer asks for it.
type BeforeWrite struct {
	// Claims and DisruptionBudget are the objects that the workflow's spec brings with it.
	// They are listed, and no step starts, until the facts say that they are provided.
	Claims           []*corev1.PersistentVolumeClaim
	DisruptionBudget *policyv1.PodDisruptionBudget
	// Discard names those that are no longer needed.
	Discard []reference.Object

	// Clone names the objects of which the cleanup needs a copy.
	Clone []reference.Object
	// ProtectPods asks for a PodDisruptionBudget over the steps that shut down safely.
	ProtectPods bool
	// Memoize has the entries to add to memoization caches.
	Memoize []CacheEntry
}

// AfterWrite may be done only once the new status is stored.
type AfterWrite struct {
	// Create lists pods whose nodes are Pending. MoreCreates says that the input's MaxCreates cut it short.
	Create      []*corev1.Pod
	MoreCreates bool
	// Stop lists the pods whose nodes are stopping, and that have yet to be told.
	Stop []*corev1.Pod
	// Release lists the pods whose outcome the status records, or has no use for.
	Release []*corev1.Pod
	Exec    []Exec
	Agent   Agent
	Delete  []Deletion

	// LockRequests are all that wait for locks. Those that hold any are in the status.
	LockRequests []facts.LockRequest
	// Samples are for custom metrics.
	Samples []Sample
	// RemoveFinalizers says that a deleted workflow waits for nothing more.
	// Its objects that have no owner reference are to be deleted first.
	RemoveFinalizers bool
}

// Agent is what is asked of the agent pod. The pod itself is in Create and Release, which then count only if the whole result is stored.
type Agent struct {
	// Pod is set while its agent runs or is Starting, and Wanted while a step waits for that agent.
	Pod              *corev1.Pod
	Starting, Wanted bool
	// Start lists the Running steps that the facts do not show the agent to have. Size is the sum of theirs.
	Start []agentapi.Step
	Size  int
	// EmptyTaskSet asks for the workflow's WorkflowTaskSet to say that Argo's agent has no work, now or after a return to Argo.
	EmptyTaskSet bool
}

// Exec is a command to run in a container. It is asked for on every step until it is no longer wanted.
type Exec struct {
	// Key identifies the command from one step to the next.
	Key string
	// NodeID is the node that must be stored as Running, with a message that tells of the command, before it runs.
	NodeID         string
	Pod, Container string
	Command        []string
	Stdin          string
	// Repeat asks for the command to be run again and again, at growing intervals. Otherwise it runs once.
	Repeat bool
	// Poll asks for a command that only reads to be run again and again, when there is room. The node need not tell of it.
	Poll bool
}

// Deletion is a pod without an owner reference that is to go. Kill cuts its grace period short.
type Deletion struct {
	Pod  string
	Kill bool
}

// CacheEntry is a new entry for a cache.
type CacheEntry struct {
	facts.MemoKey
	NodeID  string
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
