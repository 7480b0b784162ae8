// Package wait says what an unfinished workflow, or one of its nodes, is waiting for.
// Each of the engine's handlers returns it, and `tiphys why` explains it.
package wait

import (
	"strings"
	"time"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

// Cause is a set of things that can move a workflow on.
type Cause uint8

const (
	// Pod is the creation of a pod, a change in one, or the end of a command inside one.
	Pod Cause = 1 << iota
	// Timer is the end of a backoff or of a suspension.
	Timer
	// Lock is a mutex, a semaphore, or a place under the controller's parallelism.
	Lock
	// Lookup is something that the controller has been asked to read.
	Lookup
	// Person is an approval, a resume or a repair.
	Person
	// Turn is the engine's next step, since one does only so much.
	Turn
	// GlobalOutput is a workflow.outputs variable. Unlike the others, it can come only from the workflow itself.
	GlobalOutput
)

// For is what a handler waits for. The zero value is nothing: its node is done, or only other nodes hold it up.
type For struct {
	Causes Cause
	// Wake is when to look again even if nothing happens, or zero.
	Wake time.Time
}

// On waits for a cause, with no limit.
func On(cause Cause) For { return For{Causes: cause} }

// Until waits for a time.
func Until(at time.Time) For { return For{Causes: Timer, Wake: at} }

// Deadline asks to look again at a time. It is no cause: a workflow that has only a deadline to wait for is stuck.
func Deadline(at time.Time) For { return For{Wake: at} }

// And waits for both, and wakes at the earlier time.
func (f For) And(other For) For {
	f.Causes |= other.Causes
	if f.Wake.IsZero() || !other.Wake.IsZero() && other.Wake.Before(f.Wake) {
		f.Wake = other.Wake
	}
	return f
}

// Has reports whether any of the causes is waited for.
func (f For) Has(causes Cause) bool { return f.Causes&causes != 0 }

// Any reports whether anything is waited for.
func (f For) Any() bool { return f.Causes != 0 }

// External reports whether something outside the workflow will move it on.
func (f For) External() bool { return f.Causes&^GlobalOutput != 0 }

// OfNode returns the cause that a stored node's own handler waits for, or 0 if it waits only for other nodes.
func OfNode(wf *workflow.Workflow, node *workflow.Node) Cause {
	switch {
	case node.Phase.Settled():
		return 0
	case node.Synchronization != nil && node.Synchronization.Waiting != "":
		return Lock
	case node.Type.HasPod():
		return Pod
	case node.Type == workflow.NodeRetry && reason.Backoff.Is(node.Message):
		return Timer
	case node.Type != workflow.NodeSuspend || node.Phase != workflow.Running:
		return 0
	case Pause(wf, node) != "":
		return Timer
	}
	return Person
}

// Pause says how long a running Suspend node waits in all, or is "" if it waits for a person.
func Pause(wf *workflow.Workflow, node *workflow.Node) string {
	if computed, ok := reason.Pausing.Detail(node.Message); ok {
		return computed
	}
	if t := wf.TemplateOf(node); t != nil && t.Suspend != nil && !strings.Contains(string(t.Suspend.Duration), "{{") {
		return string(t.Suspend.Duration)
	}
	return ""
}
