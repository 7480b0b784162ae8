package controller

import (
	"errors"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"

	"github.com/tiphys-io/tiphys/controller/internal/artifactgc"
	"github.com/tiphys-io/tiphys/controller/internal/cron"
	"github.com/tiphys-io/tiphys/controller/internal/housekeeping"
	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/indexes"
	"github.com/tiphys-io/tiphys/workflow"
)

// addHousekeeping adds TTLs, the retention policy and pod GC, and CronWorkflows,
// which must have counted a workflow before it is deleted.
func (c *Controller) addHousekeeping() error {
	api := c.withOwnRateLimit()
	client, err := stored.NewClient(api)
	if err != nil {
		return err
	}
	podGC, err := c.addPodGC(api, client)
	if err != nil {
		return err
	}
	var expiry *housekeeping.Expiry
	crons, err := c.addCron(func(obj *stored.Object) { expiry.Check(obj) })
	if err != nil {
		return err
	}
	expiry = housekeeping.NewExpiry(housekeeping.ExpiryConfig{
		Config: c.backgroundQueue("workflow_ttl"), Client: client, Workflows: c.informers.workflows.GetStore(),
		Settings: c.settings.Get, Awaited: crons.Awaits, Deleted: c.reportDeleted,
	})
	c.loops = append(c.loops, expiry.Run)
	c.settings.OnReload(expiry.CheckRetention)

	changed := func(before, after *stored.Object) {
		crons.WorkflowChanged(before, after)
		podGC.WorkflowChanged(before, after)
		if after != nil {
			expiry.Check(after)
		}
	}
	_, err = c.informers.workflows.AddEventHandler(onEvent(c.handlerTimer("housekeeping"), changed))
	return err
}

func (c *Controller) addPodGC(api *rest.Config, client *stored.Client) (*housekeeping.PodGC, error) {
	core, err := corev1client.NewForConfig(api)
	if err != nil {
		return nil, err
	}
	watcher := c.clients.cleanupCore.RESTClient()
	marked := c.listWatch(func(namespace, instanceSelector string) *cache.ListWatch {
		return cache.NewFilteredListWatchFromClient(watcher, "pods", namespace, func(o *metav1.ListOptions) {
			o.LabelSelector = instanceSelector + "," + workflow.LabelPodGC + "," + workflow.LabelCompleted + "=true"
		})
	})
	pods := cache.NewSharedIndexInformer(marked, &corev1.Pod{}, 0, indexes.Pods())
	podGC := housekeeping.NewPodGC(housekeeping.PodGCConfig{
		Config: c.backgroundQueue("pod_gc"), Core: core, Client: client, Pods: pods,
		Workflows: c.informers.workflows.GetStore(),
		Settings:  c.settings.Get, Deleted: c.metrics.PodsCollected.Inc,
	})
	c.watchers = append(c.watchers, pods.RunWithContext)
	c.loops = append(c.loops, podGC.Run)
	_, err = pods.AddEventHandler(onEvent(c.handlerTimer("housekeeping"), podGC.PodChanged))
	return podGC, errors.Join(err, pods.SetTransform(housekeeping.TrimPod))
}

func (c *Controller) reportDeleted(obj *stored.Object, reason housekeeping.Reason) {
	c.metrics.WorkflowsDeleted.WithLabelValues(string(reason)).Inc()
	fields := logrus.Fields{"namespace": obj.Namespace, "workflow": obj.Name, "reason": reason}
	c.options.Log.WithFields(fields).Info("Deleted a workflow")
}

const reasonCronHistory housekeeping.Reason = "cron_history"

// addCron runs CronWorkflows. Workflows do not wait for their cache, so a cluster without their CRD still works.
func (c *Controller) addCron(counted func(*stored.Object)) (*cron.Runner, error) {
	client, err := stored.NewClient(c.withOwnRateLimit())
	if err != nil {
		return nil, err
	}
	workflows := c.informers.workflows
	crons := cache.NewSharedIndexInformer(c.listWatch(c.clients.cleanupWorkflows.ListWatchCrons), &stored.Object{}, 0, nil)
	runner := cron.New(cron.Config{
		Config: c.backgroundQueue("cron_wf"), Client: client, Crons: crons,
		Workflows: workflows.GetIndexer(), Counted: counted,
		Defaults: func() *workflow.Workflow { return c.settings.Get().WorkflowDefaults },
		Metrics:  c.metrics, Events: c.events, Deleted: func(obj *stored.Object) { c.reportDeleted(obj, reasonCronHistory) },
	})
	c.watchers = append(c.watchers, crons.RunWithContext)
	c.loops = append(c.loops, runner.Run)
	c.settings.OnReload(runner.CheckAll)
	explain := c.explainMissingCRD("The CronWorkflow CRD is not installed; no schedule runs until it is")
	_, err = crons.AddEventHandler(onEvent(c.handlerTimer(workflow.CronResource), runner.CronChanged))
	return runner, errors.Join(err, crons.SetWatchErrorHandlerWithContext(explain), workflows.AddIndexers(cron.Indexes()))
}

func (c *Controller) addArtifactGC() error {
	api := c.withOwnRateLimit()
	core, err := corev1client.NewForConfig(api)
	if err != nil {
		return err
	}
	client, err := stored.NewClient(api)
	if err != nil {
		return err
	}
	collector := artifactgc.New(artifactgc.Config{
		Config: c.backgroundQueue("artifact_gc"), Core: core, Client: client, Workflows: c.informers.workflows.GetStore(),
		Store: c.options.Store, Settings: c.settings.ForEngine, Clock: clock.RealClock{}, Warn: c.events.Warn,
	})
	c.loops = append(c.loops, collector.Run)
	_, err = c.informers.workflows.AddEventHandler(onEvent(c.handlerTimer("artifact_gc"), collector.WorkflowChanged))
	return err
}
