package controller

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/controller/internal/detached"
	"github.com/tiphys-io/tiphys/controller/internal/informer"
	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/indexes"
	"github.com/tiphys-io/tiphys/workflow"
)

// The handlers in this file only enqueue keys. They do no I/O, read no cache and
// loop over nothing, because every later event of their informer waits for them.

func (c *Controller) addHandlers() {
	c.handlersSynced = append(c.handlersSynced,
		handle(c, "workflows", c.informers.workflows, c.workflowChanged),
		handle(c, "pods", c.informers.pods, c.podChanged),
		handle(c, "configmaps", c.informers.configMap, func(_, _ *corev1.ConfigMap) { c.settings.Changed() }))
}

// handle is informer.OnChange, timed under a name.
func handle[T any](c *Controller, name string, from cache.SharedInformer, changed func(before, after *T)) cache.InformerSynced {
	timer := c.metrics.HandlerTime.WithLabelValues(name)
	return informer.OnChange(from, func(before, after *T) {
		start := time.Now()
		changed(before, after)
		timer.Observe(time.Since(start).Seconds())
	})
}

func (c *Controller) workflowChanged(before, after *stored.Object) {
	// After a relist, a name that was reused looks like an update.
	if before != nil && (after == nil || after.UID != before.UID) {
		c.cleanup.WorkflowDeleted(deletedWorkflow{Object: before, client: c.clients.unlimited.workflows})
	}
	// Clones and PodDisruptionBudgets come before the write that adds a finalizer, which may fail, or be skipped by a relist.
	if before != nil && (after == nil || workflow.HasFinalizer(before.Meta()) || after.UID != before.UID ||
		after.Completed() || after.Labels[workflow.LabelCompleted] != before.Labels[workflow.LabelCompleted]) {
		c.keeper.Check(detached.Owner{Name: cache.MetaObjectToName(before), UID: before.UID})
	}
	if mayJoinGroup(before, after) || mayLeaveGroup(before, after) {
		last := cmp.Or(after, before)
		c.locks.Expect(cache.MetaObjectToName(last), last.ResourceVersion)
	}
	if after == nil {
		c.workflows.Add(cache.MetaObjectToName(before))
		return
	}
	name := cache.MetaObjectToName(after)
	// A workflow that is first seen idle needs nothing: each of its pods is checked in its own right.
	if before == nil && after.Idle() {
		return
	}
	c.workflows.Add(name)
	if after.Completed() || after.DeletionTimestamp != nil {
		c.cleanup.CheckOwner(name, after.UID)
	}
}

// mayJoinGroup is true of a workflow that has been submitted or retried. Its template or its defaults may name a group.
// After a broken watch, the version before a retry may be one that still runs, or has yet to.
func mayJoinGroup(before, after *stored.Object) bool {
	return after != nil && after.Arriving() && !after.Idle() && (before == nil || before.UID != after.UID || !before.Arriving() ||
		before.Annotations[workflow.AnnotationRun] != after.Annotations[workflow.AnnotationRun])
}

func mayLeaveGroup(before, after *stored.Object) bool {
	return before != nil && before.NamesGroup() && !before.Completed() &&
		(after == nil || after.UID != before.UID || after.Completed() || after.Idle())
}

func (c *Controller) podChanged(before, after *corev1.Pod) {
	c.podChanges.Add(before)
	c.podChanges.Add(after)
	if after == nil {
		c.workflows.Add(indexes.WorkflowOf(before))
		return
	}
	// A pod that is first seen past Pending was counted by whoever led before.
	phase := after.Status.Phase
	if before == nil && phase == corev1.PodPending || before != nil && before.Status.Phase != phase {
		c.metrics.PodPhases.WithLabelValues(string(phase), after.Namespace).Inc()
	}
	name := indexes.WorkflowOf(after)
	c.workflows.Add(name)
	c.cleanup.CheckOwner(name, workflow.OwnerUID(after))
}
