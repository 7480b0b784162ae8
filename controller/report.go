package controller

import (
	"fmt"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/internal/apicall"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
)

// report tells of a write through metrics, events and the log.
func (p *pass) report(before *workflow.Workflow, result *engine.Result) {
	p.metrics.statusWrites.WithLabelValues("ok").Inc()
	p.metrics.statusBytes.Add(float64(len(p.version.Object.Status)))
	p.metrics.committed(before, result.Workflow)
	p.recordSamples(result)
	p.events.committed(before, result, len(p.memory.facts.Provided) > 0)
	p.reportConditions(before, result.Workflow)
	if phase := result.Workflow.Status.Phase; phase.Finished() && !before.Status.Phase.Finished() {
		p.metrics.finished.WithLabelValues(string(phase)).Inc()
		p.log().WithField("phase", phase).Info("Workflow finished")
	}
}

// reportConditions tells of each condition that has come to say that something went wrong, or says it anew.
func (p *pass) reportConditions(before, after *workflow.Workflow) {
	for _, conditionType := range []workflow.ConditionType{
		workflow.ConditionDrainFailed, workflow.ConditionCleanupFailed, workflow.ConditionCleanupAbandoned, workflow.ConditionDeadlocked,
	} {
		if condition := newCondition(before, after, conditionType); condition != nil {
			p.warn(after, string(conditionType), condition.Message)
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

// reportSuspension tells of a suspension that this process has not told of. None is stored, so a restart tells again.
func (p *pass) reportSuspension() {
	m, wf := p.memory, p.version.Workflow
	now := suspension{on: wf.IsSuspended(), reason: wf.SuspendReason()}
	matters := !wf.Status.Phase.Finished() && wf.DeletionTimestamp == nil
	m.suspended.Store(now.on && matters)
	if now != m.suspension && matters {
		m.suspension = now
		p.events.suspended(wf, now)
	}
}

// reportDenial tells of a write that admission or RBAC has refused, since the workflow itself cannot.
func (p *pass) reportDenial(meta *metav1.ObjectMeta, what string, err error) {
	if apicall.Denied(err) {
		p.warn(&workflow.Workflow{ObjectMeta: *meta}, "WriteDenied", fmt.Sprintf("%s: %.1000s", what, err))
	}
}

// warn goes to the log too, because a namespace that is being deleted takes no events.
func (r *reconciler) warn(wf *workflow.Workflow, reason, message string) {
	r.metrics.lifecycleFailures.WithLabelValues(reason).Inc()
	r.events.recorder.Event(referenceTo(wf), corev1.EventTypeWarning, reason, message)
	r.options.Log.WithFields(logrus.Fields{"namespace": wf.Namespace, "workflow": wf.Name, "reason": reason}).Warn(message)
}
