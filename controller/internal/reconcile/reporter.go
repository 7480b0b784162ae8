package reconcile

import (
	"errors"
	"fmt"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/controller/internal/events"
	"github.com/tiphys-io/tiphys/controller/internal/metrics"
	"github.com/tiphys-io/tiphys/controller/internal/reconcile/state"
	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/internal/kube/apicall"
	"github.com/tiphys-io/tiphys/internal/kube/offload"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
)

// reporter describes a reconcile through metrics, events and the log.
type reporter struct {
	*state.Reconcile
	reported *reported
	events   *events.Recorder
	metrics  *metrics.Metrics
}

// reported is what has been said about one workflow. It is kept between reconciles.
type reported struct {
	suspension suspension
	// hasClocks is set while the workflow may have realtime metrics, and refusedMetric once it has been told of a bad one.
	hasClocks, refusedMetric bool
	// A scrape reads these two, and nothing else of a memory.
	suspended, podRunning atomic.Bool
}

type suspension struct {
	on     bool
	reason string
}

func (s reporter) committed(before *workflow.Workflow, result *engine.Result) {
	s.metrics.StatusWrites.WithLabelValues("ok").Inc()
	s.metrics.StatusBytes.Add(float64(len(s.Version.Object.Status)))
	s.metrics.CountPhase(before, result.Workflow)
	s.refusedMetric(result.Workflow, s.metrics.Custom.Record(result.After.Samples))
	s.events.Committed(before, result, len(s.Facts.Provided) > 0)
	s.conditions(before, result.Workflow)
	s.endedByGroup(before, result.Workflow)
	if phase := result.Workflow.Status.Phase; phase.Finished() && !before.Status.Phase.Finished() {
		s.metrics.WorkflowsFinished.WithLabelValues(string(phase)).Inc()
		s.Log().WithField("phase", phase).Info("Workflow finished")
	}
}

// conditions reports each condition that has come to say that something went wrong, or says it anew.
func (s reporter) conditions(before, after *workflow.Workflow) {
	for _, conditionType := range []workflow.ConditionType{
		workflow.ConditionDrainFailed, workflow.ConditionCleanupFailed,
		workflow.ConditionCleanupAbandoned, workflow.ConditionDeadlocked, workflow.ConditionTooLarge,
	} {
		if condition := newCondition(before, after, conditionType); condition != nil {
			s.events.Warn(after, string(conditionType), condition.Message)
		}
	}
}

// endedByGroup reports a workflow that its concurrency group has replaced or skipped, which is as its users have asked.
func (s reporter) endedByGroup(before, after *workflow.Workflow) {
	for _, conditionType := range []workflow.ConditionType{workflow.ConditionReplaced, workflow.ConditionSkipped} {
		// A retry keeps the condition, so one that ends in the same way does not get it anew.
		condition := after.Status.FindCondition(conditionType)
		if condition != nil && (before.Status.Phase == "" || before.Status.FindCondition(conditionType) == nil) {
			s.metrics.EndedByGroup.WithLabelValues(string(conditionType)).Inc()
			s.events.EndedByGroup(after, condition)
		}
	}
}

// newCondition returns the condition of that type if it has become true or changed its message.
func newCondition(before, after *workflow.Workflow, conditionType workflow.ConditionType) *workflow.Condition {
	was, is := before.Status.FindCondition(conditionType), after.Status.FindCondition(conditionType)
	if is != nil && was != nil && *was == *is {
		return nil
	}
	return is
}

// suspension reports a change that this process has not reported. That is not stored, so a restart reports it again.
func (s reporter) suspension() {
	m := s.reported
	wf := s.Version.Workflow
	now := suspension{on: wf.IsSuspended(), reason: wf.SuspendReason()}
	matters := !wf.Status.Phase.Finished() && wf.DeletionTimestamp == nil
	m.suspended.Store(now.on && matters)
	if now != m.suspension && matters {
		m.suspension = now
		s.events.Suspension(wf)
	}
}

// denial reports a write that admission or RBAC has refused, or a database that is away, since the workflow itself cannot.
func (s reporter) denial(meta *metav1.ObjectMeta, what string, err error) {
	switch wf := (&workflow.Workflow{ObjectMeta: *meta}); {
	case errors.Is(err, stored.ErrDatabase): // the cause may name the database's address and user
		s.events.Warn(wf, "NodesUnavailable", what+": the workflow waits for the database that has its nodes; the controller's log says why")
	case apicall.Denied(err) || errors.Is(err, offload.ErrRefused):
		s.events.Warn(wf, "WriteDenied", fmt.Sprintf("%s: %.1000s", what, err))
	}
}

// setClocks keeps the realtime gauges that a result lists, and stops the workflow's others.
func (s reporter) setClocks(result *engine.Result) {
	if len(result.After.Samples) > 0 || s.reported.hasClocks {
		s.reported.hasClocks = len(result.After.Samples) > 0
		s.refusedMetric(result.Workflow, s.metrics.Custom.SetClocks(s.Name, result.After.Samples))
	}
}

// refusedMetric reports a workflow's first refusal alone: a loop, or each reconcile, would repeat it.
func (s reporter) refusedMetric(wf *workflow.Workflow, err error) {
	if err != nil && !s.reported.refusedMetric {
		s.reported.refusedMetric = true
		s.events.Warn(wf, string(workflow.ConditionMetricsError), err.Error())
	}
}
