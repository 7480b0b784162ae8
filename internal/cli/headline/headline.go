// Package headline says in one line what holds a workflow up, or what made it fail. It is for lists,
// so it looks at the workflow alone, and asks no cluster. Package why has the long answer.
package headline

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/nodename"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

// Kind is what a headline is about. It is empty for a workflow's own message, which may be empty too.
type Kind string

// The kinds. Limit is a limit or a quota that keeps a workflow from starting, and Pod a pod that cannot start.
const (
	Suspended Kind = "suspended"
	Approval  Kind = "approval"
	Lock      Kind = "lock"
	Limit     Kind = "limit"
	Pod       Kind = "pod"
	Failure   Kind = "failure"
)

// A Headline holds users' text, unescaped and of any length.
type Headline struct {
	Kind Kind
	Text string
}

// OfStored is Of for an entry of a list. It makes no call, and so names no step of a workflow whose nodes are
// offloaded or in the archive. It expands compressed nodes only for a failure, an approval or a lock.
func OfStored(stored *client.Stored) Headline {
	if stored.Offloaded() || !needsNodes(stored) {
		return Of(stored.Summary)
	}
	return Of(stored.DecodeOrSummary(context.Background())) // Only offloaded nodes take a call.
}

func needsNodes(stored *client.Stored) bool {
	status := &stored.Summary.Status
	if status.Phase != workflow.Running {
		return status.Phase.Unsuccessful()
	}
	// Templates are never compressed, so a workflow without the second text has no suspend step.
	return !bytes.Contains(stored.JSON, []byte(`"compressedNodes":`)) || bytes.Contains(stored.JSON, []byte(`"suspend":{`)) ||
		AwaitedLock(status.Synchronization) != ""
}

// Of returns a workflow's headline. It names a step if the nodes are expanded.
func Of(wf *workflow.Workflow) Headline {
	switch status := &wf.Status; {
	case status.Phase.Unsuccessful():
		return failure(wf)
	case status.Phase.Finished() || wf.Spec.Shutdown != "" || wf.DeletionTimestamp != nil:
		return Headline{Text: status.Message}
	case wf.IsSuspended():
		return Headline{Suspended, withDetail("suspended", wf.SuspendReason())}
	case reason.Postponed.Is(status.Message):
		return Headline{Limit, "waits for its turn under a limit on running workflows"}
	case reason.IsOverQuota(status.Message):
		return Headline{Limit, "waits for quota"}
	}
	return obstacle(wf)
}

func failure(wf *workflow.Workflow) Headline {
	message := wf.Status.Message
	_, byChild := reason.FailedChild(message)
	failed := FailedSteps(wf)
	// The workflow has the message of its entrypoint or exit handler, unless it was ended as a whole.
	bySteps := byChild || message == "" || !endedAsAWhole(wf) && len(failed) > 0
	switch {
	case !bySteps:
		return Headline{Failure, message}
	case len(failed) == 0:
		return Headline{Failure, "a step failed"}
	}
	how := failed[0].Message
	if _, byChild := reason.FailedChild(how); byChild { // that child's node is missing
		how = ""
	}
	if len(failed) == 1 && failed[0].Name == wf.Name && how != "" {
		return Headline{Failure, how}
	}
	return Headline{Failure, withDetail(subject(wf, failed[0], len(failed), "failed", "failed"), how)}
}

func endedAsAWhole(wf *workflow.Workflow) bool {
	message := wf.Status.Message
	if wf.Spec.Shutdown != "" || reason.TooLarge.Is(message) || OutOfTime(wf) {
		return true
	}
	for _, node := range wf.Status.Nodes {
		if node.BoundaryID == "" && node.Phase.Unsuccessful() && node.Message == message {
			return false
		}
	}
	return true
}

// obstacle names the steps whose situation most needs a person.
func obstacle(wf *workflow.Workflow) Headline {
	worst := PodBlocked
	var nodes []*workflow.Node
	for _, node := range wf.Status.Nodes {
		switch s := SituationOf(wf, node); {
		case s < worst:
			worst, nodes = s, []*workflow.Node{node}
		case s == worst && s != PodBlocked:
			nodes = append(nodes, node)
		}
	}
	if len(nodes) == 0 {
		if lock := AwaitedLock(wf.Status.Synchronization); lock != "" {
			return Headline{Lock, "waits for " + LockName(wf, lock)}
		}
		return Headline{Text: wf.Status.Message}
	}
	first := slices.MinFunc(nodes, func(a, b *workflow.Node) int { return nodename.Compare(a.Name, b.Name) })
	say := func(one, several string) string { return subject(wf, first, len(nodes), one, several) }
	switch worst {
	case AwaitsApproval:
		return Headline{Approval, say("waits", "wait") + " for approval"}
	case AwaitsLock:
		nodes = slices.DeleteFunc(nodes, func(n *workflow.Node) bool { return *n.Synchronization != *first.Synchronization })
		return Headline{Lock, say("waits", "wait") + " for " + LockName(wf, wf.Status.Synchronization.Awaited(first.Synchronization.Waiting))}
	case Unschedulable:
		return Headline{Pod, say("cannot be scheduled", "cannot be scheduled")}
	case CannotPullImage:
		return Headline{Pod, say("cannot pull its image", "cannot pull their images")}
	}
	return Headline{Pod, say("waits", "wait") + " for quota"}
}

// subject names the first of so many steps, and follows it with the verb that agrees.
func subject(wf *workflow.Workflow, first *workflow.Node, count int, one, several string) string {
	name := nodename.Readable(wf.Name, first.Name)
	switch {
	case count > 1:
		return fmt.Sprintf("step %s and %d more %s", name, count-1, several)
	case first.Name == wf.Name:
		return one
	}
	return "step " + name + " " + one
}

func withDetail(text, detail string) string {
	if detail = strings.TrimSpace(detail); detail != "" {
		return text + ": " + detail
	}
	return text
}
