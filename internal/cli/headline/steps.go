package headline

import (
	"slices"

	"github.com/tiphys-io/tiphys/internal/cli/steps"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/reason"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// A Situation is what an unfinished step is doing. Those that most need a person come first.
type Situation int

// The situations.
const (
	AwaitsApproval Situation = iota
	AwaitsLock
	Unschedulable
	CannotPullImage
	OverQuota
	PodBlocked
	BackingOff
	PodStarting
	Pausing
	PodRunning
	AwaitsOtherNodes
)

// SituationOf is AwaitsOtherNodes also for a step that has ended.
func SituationOf(wf *workflow.Workflow, node *workflow.Node) Situation {
	switch wait.OfNode(wf, node) {
	case wait.Person:
		return AwaitsApproval
	case wait.Lock:
		return AwaitsLock
	case wait.Pod:
		return podSituation(node)
	case wait.Timer:
		if node.Type == workflow.NodeRetry {
			return BackingOff
		}
		return Pausing
	}
	return AwaitsOtherNodes
}

func podSituation(node *workflow.Node) Situation {
	switch message := node.Message; {
	case reason.IsUnschedulable(message):
		return Unschedulable
	case reason.IsImagePullFailure(message):
		return CannotPullImage
	case reason.IsOverQuota(message):
		return OverQuota
	case message != "" && !reason.IsStarting(message) && (node.Type != workflow.NodePlugin || node.Phase != workflow.Running):
		return PodBlocked
	case node.Phase != workflow.Running:
		return PodStarting
	}
	return PodRunning
}

// OutOfTime reports whether a finished workflow has used up its activeDeadlineSeconds.
func OutOfTime(wf *workflow.Workflow) bool {
	limit := wf.EffectiveSpec().ActiveDeadlineSeconds
	status := &wf.Status
	return limit != nil && !status.StartedAt.IsZero() && int64(status.FinishedAt.Sub(status.StartedAt.Time).Seconds()) >= *limit
}

// FailedSteps returns the innermost nodes whose failure was not recovered from, the likeliest cause first.
func FailedSteps(wf *workflow.Workflow) []*workflow.Node {
	var final, continued []*workflow.Node
	// A failure that later steps ran after, as continueOn allows, is the less likely cause.
	ranAfter := func(id string) bool {
		next := wf.Status.Nodes[id]
		return next != nil && !next.IsHook() && next.Type != workflow.NodeContainer && next.Phase != workflow.Omitted
	}
	for _, node := range failedWithin(steps.Nest(wf), nil) {
		if slices.ContainsFunc(node.Children, ranAfter) {
			continued = append(continued, node)
		} else {
			final = append(final, node)
		}
	}
	return append(final, continued...)
}

func failedWithin(inside map[*workflow.Node][]*workflow.Node, outer *workflow.Node) (failed []*workflow.Node) {
	members := inside[outer]
	if outer != nil && outer.Type == workflow.NodeRetry { // Only its last attempt counts.
		members = members[max(0, len(members)-1):]
	}
	for _, node := range members {
		retrying := node.Type == workflow.NodeRetry && !node.Phase.Settled()
		if retrying || node.Phase.Settled() && !node.Phase.Unsuccessful() {
			continue
		}
		inner := failedWithin(inside, node)
		failed = append(failed, inner...)
		if len(inner) == 0 && node.Phase.Unsuccessful() {
			failed = append(failed, node)
		}
	}
	return failed
}
