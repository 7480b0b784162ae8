package controller

import (
	"errors"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/controller/internal/cron"
	"github.com/tiphys-io/tiphys/controller/internal/housekeeping"
	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/schedule"
)

const reasonCronHistory housekeeping.Reason = "cron_history"

// addCron runs CronWorkflows. Workflows do not wait for their cache, so a cluster without their CRD still works.
func (c *Controller) addCron(deleted func(*stored.Object, housekeeping.Reason), counted func(*stored.Object)) (*cron.Runner, error) {
	client, err := stored.NewClient(c.withOwnBudget())
	if err != nil {
		return nil, err
	}
	workflows := c.informers.workflows
	crons := cache.NewSharedIndexInformer(c.listWatch(c.clients.cleanupWorkflows.ListWatchCrons), &stored.Object{}, 0, nil)
	runner := cron.New(cron.Config{
		Config: c.choreQueue("cron_wf"), Client: client, Crons: crons, Workflows: workflows.GetIndexer(), Counted: counted,
		Defaults: func() *workflow.Workflow { return c.settings.get().WorkflowDefaults },
		Observer: &cronObserver{
			Controller: c, deleted: deleted,
			triggered: c.metrics.argo.counter("cronworkflows_triggered_total", "Workflows that each CronWorkflow has created.", "name", "namespace"),
			limited: c.metrics.argo.counter("cronworkflows_concurrencypolicy_triggered", "Slots skipped and workflows terminated by a concurrency policy.",
				"name", "namespace", "concurrency_policy"),
			missed: c.metrics.own.counter("cron_slots_missed_total", "Slots that were given no workflow.", "name", "namespace"),
		},
	})
	c.watchers = append(c.watchers, crons.RunWithContext)
	c.services = append(c.services, runner.Run)
	c.settings.listeners = append(c.settings.listeners, runner.CheckAll)
	explain := c.explainMissingCRD("The CronWorkflow CRD is not installed; no schedule runs until it is")
	_, err = crons.AddEventHandler(onEvent(c.metrics.handlerTime.WithLabelValues(workflow.CronResource), runner.CronChanged))
	return runner, errors.Join(err, crons.SetWatchErrorHandlerWithContext(explain), workflows.AddIndexers(cron.Indexes()))
}

// cronObserver tells of CronWorkflows through metrics, events and the log.
type cronObserver struct {
	*Controller
	triggered, limited, missed *prometheus.CounterVec
	deleted                    func(*stored.Object, housekeeping.Reason)
}

func (o *cronObserver) Created(cron *workflow.CronWorkflow, name string) {
	o.triggered.WithLabelValues(cron.Name, cron.Namespace).Inc()
	o.log(cron).WithField("workflow", name).Info("Created a scheduled workflow")
}

func (o *cronObserver) Limited(cron *workflow.CronWorkflow) {
	policy := string(cron.Spec.ConcurrencyPolicy)
	o.limited.WithLabelValues(cron.Name, cron.Namespace, policy).Inc()
	o.log(cron).WithField("concurrencyPolicy", policy).Info("A slot came while an earlier workflow was running")
}

func (o *cronObserver) Missed(cron *workflow.CronWorkflow, slots schedule.Missed) {
	o.missed.WithLabelValues(cron.Name, cron.Namespace).Add(float64(slots.Count))
	o.warn(cron, "MissedSchedule", slots.String())
}

func (o *cronObserver) Failed(cron *workflow.CronWorkflow, condition workflow.Condition) {
	reason := string(condition.Type)
	if condition.Type != workflow.ConditionSpecWarning {
		o.metrics.errors.WithLabelValues(workflow.CronKind + reason).Inc()
	}
	o.warn(cron, reason, condition.Message)
}

func (o *cronObserver) warn(cron *workflow.CronWorkflow, reason, message string) {
	o.events.recorder.Event(&corev1.ObjectReference{
		APIVersion: workflow.GroupVersion.String(), Kind: workflow.CronKind, Namespace: cron.Namespace, Name: cron.Name, UID: cron.UID,
	}, corev1.EventTypeWarning, reason, message)
	o.log(cron).WithField("reason", reason).Warn(message)
}

func (o *cronObserver) Deleted(obj *stored.Object) { o.deleted(obj, reasonCronHistory) }

func (o *cronObserver) log(cron *workflow.CronWorkflow) logrus.FieldLogger {
	return o.options.Log.WithFields(logrus.Fields{"namespace": cron.Namespace, "cronWorkflow": cron.Name})
}
