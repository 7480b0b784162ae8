package controller

import (
	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/utils/clock"

	"github.com/tiphys-io/tiphys/controller/internal/artifactgc"
	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/workflow"
)

func (c *Controller) addArtifactGC() error {
	api := c.withOwnBudget()
	core, err := corev1client.NewForConfig(api)
	if err != nil {
		return err
	}
	client, err := stored.NewClient(api)
	if err != nil {
		return err
	}
	collector := artifactgc.New(artifactgc.Config{
		Config: c.choreQueue("artifact_gc"), Core: core, Client: client, Workflows: c.informers.workflows.GetStore(),
		Store: c.options.Store, Settings: c.settings.forEngine, Clock: clock.RealClock{},
		// It goes to the log too, because a namespace that is being deleted takes no events.
		Warn: func(wf *workflow.Workflow, reason, message string) {
			c.metrics.lifecycleFailures.WithLabelValues(reason).Inc()
			c.events.recorder.Event(referenceTo(wf), corev1.EventTypeWarning, reason, message)
			c.options.Log.WithFields(logrus.Fields{"namespace": wf.Namespace, "workflow": wf.Name, "reason": reason}).Warn(message)
		},
	})
	c.services = append(c.services, collector.Run)
	_, err = c.informers.workflows.AddEventHandler(onEvent(c.metrics.handlerTime.WithLabelValues("artifact_gc"), collector.WorkflowChanged))
	return err
}
