package sim

import (
	"cmp"
	"slices"
	"time"

	"github.com/tiphys-io/tiphys/internal/testing/sim/kube"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

// membership is what has been seen of a workflow in its concurrency group. The numbers are versions of the API server's store.
type membership struct {
	// arrived is the creation or the last retry. joined, this run's first status, and left, its end, are 0 until then.
	created, arrived, joined, left int
	// workEndedAt is when only its exit handlers were left, or zero.
	joinedAt, workEndedAt time.Time
	// edited is set if a user changed it before its first status, which leaves its age uncertain within a second.
	edited, wasSuspended bool
}

// noteMembership is told of every change of a workflow.
func (c *checker) noteMembership(w *workflowRecord, before *workflow.Status, change kube.Change) {
	m, now := &w.member, c.api.Version()
	switch {
	case change.Before == nil:
		m.created, m.arrived = now, now
	case before.Phase.Finished() && !w.status.Phase.Finished():
		m.arrived, m.joined, m.left, m.workEndedAt = now, 0, 0, time.Time{}
	case m.arrived == m.created && w.status.Phase == "":
		m.edited = true
	}
	m.wasSuspended = m.wasSuspended || w.suspended
	if m.joined == 0 && w.status.Phase != "" {
		m.joined, m.joinedAt = now, time.Now()
	}
	if root := w.status.Nodes[w.object.Name]; m.workEndedAt.IsZero() && root != nil && root.Phase.Settled() {
		m.workEndedAt = time.Now()
	}
	if m.left == 0 && (w.over() || w.status.Phase.Finished()) {
		m.left = now
	}
}

// olderThan is false if that is uncertain.
func (w *workflowRecord) olderThan(other *workflowRecord) bool {
	sameSecond := w.object.CreationTimestamp.Unix() == other.object.CreationTimestamp.Unix()
	return w.member.created < other.member.created && (!sameSecond || !w.member.edited)
}

// checkGroup judges a write of the controller's to a workflow that has a concurrency group.
func (c *checker) checkGroup(w *workflowRecord, before *workflow.Status) {
	others := slices.DeleteFunc(slices.Clone(c.history), func(other *workflowRecord) bool {
		return other == w || other.plan.group != w.plan.group
	})
	for _, other := range others {
		if other.member.left == 0 && !w.over() && w.status.Phase != before.Phase {
			c.checkBeside(w, before, other)
		}
	}
	isNew := func(conditionType workflow.ConditionType) *workflow.Condition {
		if before.Phase == "" || before.FindCondition(conditionType) == nil {
			return w.status.FindCondition(conditionType)
		}
		return nil
	}
	if replaced := isNew(workflow.ConditionReplaced); replaced != nil {
		c.checkReplaced(w, replaced.Message, others)
	}
	if skipped := isNew(workflow.ConditionSkipped); skipped != nil {
		c.checkSkipped(w, before, skipped.Message, others)
	}
	if w.status.Message == reason.GroupWait(w.plan.group) && w.status.Message != before.Message {
		c.counts[groupWaits]++
	}
}

// checkBeside judges a workflow's change of phase while another of its group has yet to end.
func (c *checker) checkBeside(w *workflowRecord, before *workflow.Status, other *workflowRecord) {
	fail := func(how string) {
		c.fail(oneOfAGroup, "workflow %s becomes %s, although %s of its group %s", w.object.Name, w.status.Phase, other.object.Name, how)
	}
	starts, replaces := w.status.Phase == workflow.Running, other.plan.policy == workflow.GroupReplace
	switch {
	case starts && other.status.Phase == workflow.Running:
		fail("is running")
	case w.status.Phase.Finished():
		waited := c.faultFree && other.member.joined != 0 && other.member.joinedAt.Before(cmp.Or(w.member.workEndedAt, time.Now()))
		if waited && replaces && w.olderThan(other) && w.status.FindCondition(workflow.ConditionReplaced) == nil {
			fail("has been waiting to replace it")
		}
	case !c.mustBeKnown(other, w):
	case w.plan.policy == workflow.GroupSkip && before.Phase == "" && !w.member.wasSuspended && other.member.joined != 0 &&
		(other.olderThan(w) || other.status.Phase == workflow.Running && other.member.joined < w.member.arrived):
		fail("was there first, and its policy is to skip")
	case !starts:
	case replaces && w.olderThan(other):
		fail("replaces it")
	case w.plan.policy == workflow.GroupReplace && other.olderThan(w):
		fail("has yet to be replaced")
	case other.plan.priority() > w.plan.priority() || other.plan.priority() == w.plan.priority() && other.olderThan(w):
		fail("is ahead of it")
	}
}

// mustBeKnown reports whether the controller has had to count one workflow as a member whenever it decided on another.
func (c *checker) mustBeKnown(one, another *workflowRecord) bool {
	switch m := &one.member; {
	case m.wasSuspended || m.arrived > another.member.arrived:
		return false
	case m.joined != 0 && m.joined < another.member.arrived:
		return true
	case one.disturbed || m.joined == 0 && one.plan.policy == workflow.GroupSkip: // its end may be on its way
		return false
	}
	// The controller does not wait for ever for a workflow whose reconciles fail.
	failures := 0
	for _, fault := range []event{throttled, serverError, requestLost, replyLost, lateWrite, slowRequest, slowReply, timeJump} {
		failures += c.counts[fault]
	}
	return failures < 8
}

func (c *checker) checkReplaced(w *workflowRecord, message string, others []*workflowRecord) {
	if w.status.Phase == workflow.Running {
		c.counts[runningReplaced]++
	} else {
		c.counts[waitingReplaced]++
	}
	if !slices.ContainsFunc(others, func(other *workflowRecord) bool {
		named := message == reason.Replaced(w.plan.group, other.object.Name)
		return named && other.plan.policy == workflow.GroupReplace && !other.olderThan(w)
	}) {
		c.fail(oneOfAGroup, "workflow %s says %q, but no newer one of that name replaces others", w.object.Name, message)
	}
}

func (c *checker) checkSkipped(w *workflowRecord, before *workflow.Status, message string, others []*workflowRecord) {
	c.counts[skipped]++
	if w.plan.policy != workflow.GroupSkip || before.Phase == workflow.Running || w.status.Phase != workflow.Failed {
		c.fail(oneOfAGroup, "workflow %s, whose policy is %s, goes from %q to %q as skipped",
			w.object.Name, w.plan.policy, before.Phase, w.status.Phase)
	}
	if !slices.ContainsFunc(others, func(other *workflowRecord) bool {
		wasThere := other.member.left == 0 || other.member.left > w.member.arrived
		return message == reason.SkippedFor(w.plan.group, other.object.Name) && (!c.faultFree || wasThere && other.olderThan(w))
	}) {
		c.fail(oneOfAGroup, "workflow %s says %q, but no such workflow was there before it", w.object.Name, message)
	}
}
