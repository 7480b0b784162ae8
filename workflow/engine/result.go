package engine

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

// Result is a new state, and what to do once that state is stored.
type Result struct {
	// Workflow shares whatever did not change with the input.
	Workflow *workflow.Workflow
	Change   Change
	// SpecChanged is set when the spec must be stored too: it has taken on defaults, or its arguments were pinned.
	SpecChanged bool
	// TimedOut is set when the workflow is past its deadline.
	TimedOut bool
	// Transitions are the nodes whose phase changed, in order.
	Transitions []Transition

	// Create lists pods whose nodes are Pending. MoreCreates says that MaxCreates cut it short.
	Create      []*corev1.Pod
	MoreCreates bool
	// Stop lists the pods whose nodes are Stopping, and that have yet to be told.
	Stop []*corev1.Pod
	// Release lists the pods whose outcome Workflow records, or has no use for.
	Release []*corev1.Pod
	Exec    []Exec
	Delete  []Deletion

	// Clone and Budget say what must be kept ready for the workflow's end: copies
	// of these objects, and a disruption budget. Unlike the other actions, they come before the write.
	Clone  []Reference
	Budget bool
	// LetGo says that a deleted workflow waits for nothing more. What is
	// detached from it is to be removed, and then our finalizers.
	LetGo bool

	// Volumes and Disruption are the workflow's claims and its podDisruptionBudget. They are
	// listed, and no step starts, until Facts.Provided has them. Nothing is written before that.
	Volumes    []*corev1.PersistentVolumeClaim
	Disruption *policyv1.PodDisruptionBudget
	// Discard names the claims and the budget that are no longer needed, and Remember the entries to
	// add to memoization caches. These come before the write too, since they are listed only once.
	Discard  []Reference
	Remember []Memory
	// Claims are all that wait for locks once Workflow is stored. Those that hold any are in its status.
	Claims []Claim
	// Samples are for custom metrics, once Workflow is stored.
	Samples []Sample

	Needs Needs
	// Wake is when to call Step again if nothing else happens. Zero means never.
	Wake time.Time
}

// Change says how much a step changed.
type Change int

const (
	// Unchanged means that there is nothing to store.
	Unchanged Change = iota
	// Cosmetic changes only keep onlookers informed, as when a pod starts
	// running. No action depends on them, so storing them can wait.
	Cosmetic
	// Advanced means that work began or ended.
	Advanced
)

// Transition is a node's change of phase. From is empty for a new node.
type Transition struct {
	From workflow.Phase
	Node *workflow.Node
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

// Memory is a new entry for a cache.
type Memory struct {
	MemoKey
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
