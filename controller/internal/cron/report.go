package cron

import (
	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/schedule"
)

func (r *Runner) reportCreated(cron *workflow.CronWorkflow, name string) {
	r.config.Metrics.CronTriggered.WithLabelValues(cron.Name, cron.Namespace).Inc()
	r.log(cron).WithField("workflow", name).Info("Created a scheduled workflow")
}

// reportLimited says that the concurrency policy skipped a slot or ended a workflow.
func (r *Runner) reportLimited(cron *workflow.CronWorkflow) {
	policy := string(cron.Spec.ConcurrencyPolicy)
	r.config.Metrics.CronLimited.WithLabelValues(cron.Name, cron.Namespace, policy).Inc()
	r.log(cron).WithField("concurrencyPolicy", policy).Info("A slot came while an earlier workflow was running")
}

func (r *Runner) reportMissed(cron *workflow.CronWorkflow, slots schedule.Missed) {
	r.config.Metrics.CronMissed.WithLabelValues(cron.Name, cron.Namespace).Add(float64(slots.Count))
	r.warn(cron, "MissedSchedule", slots.String())
}

func (r *Runner) reportFailed(cron *workflow.CronWorkflow, condition workflow.Condition) {
	reason := string(condition.Type)
	if condition.Type != workflow.ConditionSpecWarning {
		r.config.Metrics.Errors.WithLabelValues(workflow.CronKind + reason).Inc()
	}
	r.warn(cron, reason, condition.Message)
}

func (r *Runner) warn(cron *workflow.CronWorkflow, reason, message string) {
	r.config.Events.Warning(&corev1.ObjectReference{
		APIVersion: workflow.GroupVersion.String(), Kind: workflow.CronKind,
		Namespace: cron.Namespace, Name: cron.Name, UID: cron.UID,
	}, reason, message)
	r.log(cron).WithField("reason", reason).Warn(message)
}

func (r *Runner) log(cron *workflow.CronWorkflow) logrus.FieldLogger {
	return r.config.Log.WithFields(logrus.Fields{"namespace": cron.Namespace, "cronWorkflow": cron.Name})
}
