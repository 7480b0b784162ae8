// Package engine decides what a workflow does next.
//
// Step is a pure function: it reads a workflow and facts about the world, and
// returns a new workflow and actions as plain data. It does no I/O, reads no
// clock and never changes its input.
//
// A call to a template passes through layers, outermost first: loop (loop.go),
// condition and hooks (invoke.go, hooks.go), admission (admit.go), locks
// (locks.go), memoization (memoize.go) and retry (retry.go). It ends in the
// one handler of its kind: pod.go, suspend.go, steps.go or dag.go.
// Safe shutdown (drain.go) and cleanup on deletion
// (cleanup.go) hold the workflow with finalizers (hold.go).
package engine

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/steppod"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// Input is all that Step may look at.
type Input struct {
	// Workflow has its nodes expanded.
	Workflow *workflow.Workflow
	// Pods are the workflow's pods that are not yet released, by name.
	Pods  map[string]*corev1.Pod
	Facts Facts
	Now   time.Time

	Settings Settings
	// MaxCreates caps Result.Create. Zero means no cap.
	MaxCreates int
}

// Facts are what the caller has learned by acting, or because Needs asked.
type Facts struct {
	// Created names the pods that are known to have been created in this run.
	// They are never created again, even if Pods lacks them.
	Created map[string]bool
	// Gone names the pods that a live read did not find.
	Gone map[string]bool
	// CreateErrors holds the last refusal of each pod that could not be created.
	CreateErrors map[string]CreateError
	// Logs holds the tails of pods' logs, by pod name.
	Logs map[string]Log
	// ConfigMaps holds maps of the workflow's namespace, by name.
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

// NamespaceState is what is known of a namespace.
type NamespaceState int

// A namespace that is terminating refuses all that is created in it.
const (
	NamespaceUnknown NamespaceState = iota
	NamespaceActive
	NamespaceTerminating
)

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
}

// ExecResult is how a command ended. If Err is set, that is not known.
type ExecResult struct {
	ExitCode       int
	Stdout, Stderr string
	Err            error
}

// Deletion is a pod without an owner reference that is to go. Kill cuts its grace period short.
type Deletion struct {
	Pod  string
	Kill bool
}

// CreateError is the API server's refusal of a pod.
type CreateError struct {
	Message string
	// Permanent ends the node. Otherwise it waits, and uses no retry.
	Permanent bool
}

// Log is the tail of a main container's log, or the reason why it cannot be had.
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

// LogNeed asks for the last lines that a pod's main container wrote.
type LogNeed struct {
	Pod   string
	Lines int64
}

// EntrypointNeed asks what an image runs. The other fields say whose credentials may be used.
type EntrypointNeed struct {
	Image              string
	ServiceAccountName string
	PullSecrets        []string
}

// Step advances a workflow until nothing more can move. Given its own output
// and the same facts, it changes nothing.
func Step(in Input) Result {
	p := newPass(in)
	if !p.wf.Status.Phase.Finished() || p.deleting() {
		p.advance()
	}
	p.hold()
	p.estimate()
	if p.change != Unchanged {
		p.summarize()
	}
	p.measureWorkflow()
	switch {
	case !p.globals.work.Spent():
		return p.result()
	case in.Workflow.Status.Phase.Finished(): // what was decided without the values is worth nothing
		return Abandon(in, tooCostlyMessage)
	}
	return Abort(in, workflow.Error, tooCostlyMessage)
}

var tooCostlyMessage = "the workflow is too costly: in one pass, its " + tmpl.ErrBudget.Error()

// Abort ends a workflow and each of its unfinished nodes with the given phase
// and message, and runs no exit handler. It is for faults that Step cannot see
// or cannot survive.
func Abort(in Input, phase workflow.Phase, message string) Result {
	p := newPass(in)
	p.abort(phase, message)
	p.summarize()
	return p.result()
}

// Abandon is Abort for a workflow that has ended: it gives up the cleanup, if one is due.
func Abandon(in Input, message string) Result {
	p := newPass(in)
	if p.cleanupDue() {
		p.abandonCleanup(message)
		p.summarize()
	}
	return p.result()
}

// TrimPod drops, in place, all of a pod that the engine does not read.
func TrimPod(pod *corev1.Pod) { steppod.Trim(pod) }
