// Package reason owns every message of a node or a workflow that is read back as state.
//
// A message is the one free field of a node that Argo's clients keep, so some state has to live there. Stored
// workflows hold these texts, and so none may change. No other package may match on a message.
package reason

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/tiphys-io/tiphys/workflow"
)

// Fixed is a reason whose message is always the same.
type Fixed string

const (
	// Aborted ends the nodes of a workflow that could not go on.
	Aborted Fixed = "the workflow was aborted"
	// DeadlineExceeded ends the nodes of a workflow that is past its activeDeadlineSeconds.
	DeadlineExceeded Fixed = "Step exceeded its deadline"
	// FailFast ends the nodes that may not go on because a sibling has failed.
	FailFast Fixed = "template has failed or errored children and failFast enabled"
	// TooDeep marks a call that is nested more than workflow.MaxDepth deep.
	TooDeep Fixed = "templates are nested more than 100 deep; does a recursion never end?"
	// Outgrown ends the steps of a workflow that is TooLarge.
	Outgrown Fixed = "the workflow is too large"
	// EmptyLoop marks the node that stands for a loop with no items.
	EmptyLoop Fixed = "Skipped, empty params"
	// AwaitsDaemons marks a node that runs again once the daemons before it have restarted.
	AwaitsDaemons Fixed = "waiting for daemons to start again"
	// AwaitsRerun marks a node that holds steps which succeeded before a retry, until the new run reaches it.
	AwaitsRerun Fixed = "waiting to run again"
	// NotRerun ends such a node if the run never does.
	NotRerun Fixed = "it failed before the retry, which did not run it again"
	// DaemonNotNeeded is why a daemon is stopped when the steps that it served are done.
	DaemonNotNeeded Fixed = "it is no longer needed"
	// PodDeleted ends a step whose pod was deleted before its command ended.
	PodDeleted Fixed = "pod deleted"
)

// Message returns the text to store.
func (f Fixed) Message() string { return string(f) }

// Is reports whether a stored message gives this reason.
func (f Fixed) Is(message string) bool { return message == string(f) }

// Detailed is a reason whose message ends with a detail.
type Detailed string

const (
	// Stopping marks a step whose pod is being stopped. The detail is the message that the step will end with.
	Stopping Detailed = "stopping: "
	// Reused marks a step that succeeded before a memoized resubmit. The detail is the ID that its node had.
	Reused Detailed = "original pod: "
	// RunsInPod marks a cleanup that runs as a command inside another step's pod. The detail is that pod's name.
	RunsInPod Detailed = "running in pod "
	// Backoff marks a Retry node between two attempts. The detail is how long it waits.
	Backoff Detailed = "Backoff for "
	// Pausing marks a Suspend node whose duration was computed, and was not empty. The detail is that duration.
	Pausing Detailed = "pausing for "
	// Evicted ends a step whose pod the cluster took away. The detail says how.
	Evicted Detailed = "pod evicted"
	// TooLarge ends a workflow for its size. The detail names the limit.
	TooLarge Detailed = "the workflow is too large: "
	// Undelivered marks a step whose main container found no executor to run. The detail says what kept it.
	Undelivered Detailed = "the executor was not delivered: "
	// Omitted marks a task that its DAG did not run. The detail says why.
	Omitted Detailed = "omitted: "
)

// Message returns the text to store.
func (d Detailed) Message(detail string) string { return string(d) + detail }

// Is reports whether a stored message gives this reason.
func (d Detailed) Is(message string) bool { return strings.HasPrefix(message, string(d)) }

// Detail returns the detail of a message that gives this reason, and any other message whole.
func (d Detailed) Detail(message string) (detail string, ok bool) {
	return strings.CutPrefix(message, string(d))
}

// Stopped is the reason that `argo stop` or `argo terminate` gives a workflow and its nodes without a pod.
func Stopped(strategy workflow.ShutdownStrategy) Fixed {
	return Fixed("Stopped with strategy '" + strategy + "'")
}

// StoppedPod is the reason that they give a step. As under Argo, it has two spaces if the pod was created.
func StoppedPod(strategy workflow.ShutdownStrategy, created bool) Fixed {
	if created {
		return Fixed("workflow shutdown with strategy:  " + strategy)
	}
	return Fixed("workflow shutdown with strategy: " + strategy)
}

// ChildFailed is the message of a node that failed because the node with this ID did.
func ChildFailed(id string) string { return fmt.Sprintf("child '%s' failed", id) }

var childFailed = regexp.MustCompile(`^child '([^']+)' failed$`)

// FailedChild is the inverse of ChildFailed.
func FailedChild(message string) (id string, ok bool) {
	match := childFailed.FindStringSubmatch(message)
	if match == nil {
		return "", false
	}
	return match[1], true
}

// IsStopping reports whether a node's pod is to be stopped, and its end waited for.
func IsStopping(node *workflow.Node) bool {
	return node != nil && node.Type.HasPod() && !node.Phase.Settled() && Stopping.Is(node.Message)
}

// IsReused reports whether a node stands for a pod that succeeded before a resubmit.
func IsReused(node *workflow.Node) bool {
	return node.Phase == workflow.Skipped && Reused.Is(node.Message)
}

// maxMessage keeps a message that quotes a user's value from swelling the status.
const maxMessage = 2048

// Clip shortens any message to the length that is stored.
func Clip(message string) string {
	if len(message) <= maxMessage {
		return message
	}
	return strings.ToValidUTF8(message[:maxMessage], "") + "…"
}

// InWords gives the two largest units of a duration, as in "1 minute 30 seconds".
func InWords(d time.Duration) string {
	units := []struct {
		name string
		size time.Duration
	}{{"day", 24 * time.Hour}, {"hour", time.Hour}, {"minute", time.Minute}, {"second", time.Second}}
	var words []string
	for _, unit := range units {
		n := d / unit.size
		d %= unit.size
		if n == 1 {
			words = append(words, "1 "+unit.name)
		} else if n > 1 {
			words = append(words, fmt.Sprintf("%d %ss", n, unit.name))
		}
	}
	return cmp.Or(strings.Join(words[:min(len(words), 2)], " "), "0 seconds")
}

// SlotFailed marks the condition of a CronWorkflow that could not start a slot's workflow. The detail says why.
func SlotFailed(slot time.Time) Detailed {
	return Detailed("no workflow for " + slot.UTC().Format(time.RFC3339) + ": ")
}
