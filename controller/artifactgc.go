package controller

import (
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/utils/clock"

	"github.com/tiphys-io/tiphys/controller/internal/artifactgc"
	"github.com/tiphys-io/tiphys/controller/internal/stored"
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
		Store: c.options.Store, Settings: c.settings.forEngine, Clock: clock.RealClock{}, Warn: c.reconciler.warn,
	})
	c.services = append(c.services, collector.Run)
	_, err = c.informers.workflows.AddEventHandler(onEvent(c.metrics.handlerTime.WithLabelValues("artifact_gc"), collector.WorkflowChanged))
	return err
}
