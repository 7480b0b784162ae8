package controller

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/clock"

	"github.com/tiphys-io/tiphys/controller/internal/archive"
	"github.com/tiphys-io/tiphys/controller/internal/databases"
	"github.com/tiphys-io/tiphys/controller/internal/noderows"
)

// This file wires up what needs a database. Each part is there with none too, since the config map may come to name one.

func (c *Controller) addDatabases() (err error) {
	c.databases, err = databases.New(databases.Config{
		Settings: c.settings, Secrets: c.clients.readSecret, Fence: c.clients.fence.Check,
		AlwaysOffload: c.options.AlwaysOffload, Log: c.options.Log,
	}, c.options.History)
	if err != nil {
		return err
	}
	c.settings.OnReload(c.databases.Configure)
	c.loops = append(c.loops, c.databases.Run)
	return nil
}

// newLogSaver returns nil if no logs are kept.
func (c *Controller) newLogSaver() func(context.Context, *corev1.Pod) error {
	if !c.databases.KeepsLogs() {
		return nil
	}
	return archive.NewLogSaver(archive.LogSaver{
		Core: c.withOwnRateLimit().core, Databases: c.databases, Metrics: c.metrics, Clock: clock.RealClock{}, Log: c.options.Log,
	}).Save
}

func (c *Controller) addArchive() {
	api, workflows := c.withOwnRateLimit(), c.informers.workflows.GetStore()
	c.archiver = archive.New(archive.Config{
		Config: c.backgroundQueue("workflow_archive"), Core: api.core, Client: api.workflows, Workflows: workflows,
		Pods: c.informers.pods.GetIndexer(), Databases: c.databases, Metrics: c.metrics, Events: c.events,
	})
	expiry := &archive.Expiry{
		Databases: c.databases, Workflows: workflows, Store: c.options.Store, Metrics: c.metrics, Clock: clock.RealClock{}, Log: c.options.Log,
	}
	c.loops = append(c.loops, c.archiver.Run, expiry.Run)
	c.settings.OnReload(c.archiver.CheckAll)
	c.databases.OnRecovery(c.archiver.CheckAll)
	handle(c, "archive", c.informers.workflows, c.archiver.WorkflowChanged)
	if c.databases.KeepsLogs() {
		handle(c, "archive", c.informers.pods, c.archiver.PodChanged)
	}
}

// addNodeRows adds the collector of the rows that hold the nodes of large workflows.
func (c *Controller) addNodeRows() {
	c.nodeRows = noderows.New(noderows.Config{
		Client: c.withOwnRateLimit().workflows, Workflows: c.informers.workflows.GetStore(),
		OtherInstances: c.settings.OtherInstances, Reading: c.readsNodes, Log: c.options.Log,
	})
	c.loops = append(c.loops, c.nodeRows.Run)
	handle(c, "node_rows", c.informers.workflows, c.nodeRows.WorkflowChanged)
}

// readsNodes reports whether the offloaded nodes of a deleted workflow are still needed, for its pods or for its record.
func (c *Controller) readsNodes(uid types.UID) bool {
	return c.cleanup.Resolving(uid) || c.archiver.Reading(uid)
}
