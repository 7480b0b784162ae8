package controller

import (
	"errors"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/controller/internal/housekeeping"
	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/indexes"
	"github.com/tiphys-io/tiphys/queue"
	"github.com/tiphys-io/tiphys/workflow"
)

// addHousekeeping adds TTLs, the retention policy and pod GC, and CronWorkflows,
// which must have counted a workflow before it is deleted.
func (c *Controller) addHousekeeping() error {
	api := c.withOwnBudget()
	client, err := stored.NewClient(api)
	if err != nil {
		return err
	}
	podGC, err := c.addPodGC(api, client)
	if err != nil {
		return err
	}
	deletions := c.metrics.own.counter("workflows_deleted_total", "Completed workflows that the controller has deleted.", "reason")
	deleted := func(obj *stored.Object, reason housekeeping.Reason) {
		deletions.WithLabelValues(string(reason)).Inc()
		c.options.Log.WithFields(logrus.Fields{"namespace": obj.Namespace, "workflow": obj.Name, "reason": reason}).Info("Deleted a workflow")
	}
	var expiry *housekeeping.Expiry
	crons, err := c.addCron(deleted, func(obj *stored.Object) { expiry.Check(obj) })
	if err != nil {
		return err
	}
	expiry = housekeeping.NewExpiry(housekeeping.ExpiryConfig{
		Config: c.choreQueue("workflow_ttl"), Client: client, Workflows: c.informers.workflows.GetStore(),
		Settings: c.settings.get, Awaited: crons.Awaits, Deleted: deleted,
	})
	c.services = append(c.services, expiry.Run)
	c.settings.listeners = append(c.settings.listeners, expiry.CheckRetention)

	_, err = c.informers.workflows.AddEventHandler(onEvent(c.metrics.handlerTime.WithLabelValues("housekeeping"), func(before, after *stored.Object) {
		crons.WorkflowChanged(before, after)
		podGC.WorkflowChanged(before, after)
		if after != nil {
			expiry.Check(after)
		}
	}))
	return err
}

func (c *Controller) addPodGC(api *rest.Config, client *stored.Client) (*housekeeping.PodGC, error) {
	core, err := corev1client.NewForConfig(api)
	if err != nil {
		return nil, err
	}
	marked := c.listWatch(func(namespace, instanceSelector string) *cache.ListWatch {
		return cache.NewFilteredListWatchFromClient(c.clients.cleanupCore.RESTClient(), "pods", namespace, func(o *metav1.ListOptions) {
			o.LabelSelector = instanceSelector + "," + workflow.LabelPodGC + "," + workflow.LabelCompleted + "=true"
		})
	})
	pods := cache.NewSharedIndexInformer(marked, &corev1.Pod{}, 0, indexes.Pods())
	podGC := housekeeping.NewPodGC(housekeeping.PodGCConfig{
		Config: c.choreQueue("pod_gc"), Core: core, Client: client, Pods: pods, Workflows: c.informers.workflows.GetStore(),
		Settings: c.settings.get, Deleted: c.metrics.own.counter("pods_collected_total", "Pods that pod GC has deleted.").WithLabelValues().Inc,
	})
	c.watchers = append(c.watchers, pods.RunWithContext)
	c.services = append(c.services, podGC.Run)
	_, err = pods.AddEventHandler(onEvent(c.metrics.handlerTime.WithLabelValues("housekeeping"), podGC.PodChanged))
	return podGC, errors.Join(err, pods.SetTransform(housekeeping.TrimPod))
}

func (c *Controller) choreQueue(name string) queue.Config {
	return c.queueConfig(name, c.options.PodCleanupWorkers)
}

// withOwnBudget returns a client configuration with a rate limiter that nothing else uses.
func (c *Controller) withOwnBudget() *rest.Config {
	api := rest.CopyConfig(c.clients.detachedAPI)
	api.RateLimiter = c.metrics.requests.limiter(c.options.QPS, c.options.Burst)
	return api
}
