// Package cron carries out what package schedule decides for each CronWorkflow.
//
// A slot is first reserved, by a conditional write of the status, and only then
// given its workflow, whose name is fixed. So no slot has two, and a reservation that
// a crash left behind is honoured by the next controller.
package cron

import (
	"cmp"
	"context"
	"sync"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/controller/internal/events"
	"github.com/tiphys-io/tiphys/controller/internal/metrics"
	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/indexes"
	"github.com/tiphys-io/tiphys/queue"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/schedule"
)

type Config struct {
	queue.Config
	Client *stored.Client
	// Crons has an index by namespace.
	Crons cache.SharedIndexInformer
	// Workflows is the cache of workflows, with Indexes.
	Workflows cache.Indexer
	// Defaults returns those of a namespace's workflows.
	Defaults func(namespace string) *facts.Defaults
	Metrics  *metrics.Metrics
	Events   *events.Recorder
	// Deleted is told of each workflow that is deleted to keep within a history limit.
	Deleted func(*stored.Object)
	// Counted is told, perhaps more than once, of a completed workflow for which Awaits has become false.
	Counted func(*stored.Object)
}

type Runner struct {
	config Config
	queue  *queue.Queue[cache.ObjectName]

	mu       sync.Mutex
	memories map[cache.ObjectName]memory
}

// memory is what one reconcile of a CronWorkflow hands on to the next.
type memory struct {
	// latest is the newest version that a reconcile has seen, which the cache may yet lack.
	latest *stored.Object
	cursor schedule.Cursor
}

const byCron = "cron"

// Indexes returns the index of workflows that a runner needs.
func Indexes() cache.Indexers {
	return cache.Indexers{byCron: func(item any) ([]string, error) {
		if name := ownerOf(item.(*stored.Object)); name.Name != "" {
			return []string{name.String()}, nil
		}
		return nil, nil
	}}
}

func New(config Config) *Runner {
	return &Runner{config: config, queue: queue.New(config.Config, queue.ByNamespace), memories: map[cache.ObjectName]memory{}}
}

// Run works until ctx ends. It starts once the cache of CronWorkflows is filled.
func (r *Runner) Run(ctx context.Context) {
	cache.WaitFor(ctx, "", r.config.Crons.HasSyncedChecker())
	r.queue.Run(ctx, r.sync)
}

// CronChanged is the event handler for CronWorkflows. One of its arguments may be nil.
func (r *Runner) CronChanged(before, after *stored.Object) {
	r.queue.Add(cache.MetaObjectToName(cmp.Or(after, before)))
}

// WorkflowChanged is the event handler for workflows. One of its arguments may be nil.
func (r *Runner) WorkflowChanged(before, after *stored.Object) {
	was, is := ownerOf(before), ownerOf(after)
	if was == is && (is.Name == "" || before.UID == after.UID && !before.Completed() && !after.Completed()) {
		return // a running workflow's progress is of no concern
	}
	for _, name := range [...]cache.ObjectName{was, is} {
		if name.Name != "" {
			r.queue.Add(name)
		}
	}
}

// ownerOf returns the name of a workflow's CronWorkflow, or zero. The workflow may be nil.
func ownerOf(obj *stored.Object) cache.ObjectName {
	if obj != nil {
		if name, _ := obj.CronOwner(); name != "" {
			return cache.NewObjectName(obj.Namespace, name)
		}
	}
	return cache.ObjectName{}
}

// CheckAll queues every CronWorkflow, for when the defaults have changed.
func (r *Runner) CheckAll() {
	for _, item := range r.config.Crons.GetStore().List() {
		r.CronChanged(nil, item.(*stored.Object))
	}
}

// DefaultsChanged is the event handler for the ConfigMaps of namespaces' defaults. One of its arguments may be nil.
// It queues a key with no name, which stands for the namespace.
func (r *Runner) DefaultsChanged(before, after *corev1.ConfigMap) {
	r.queue.Add(cache.ObjectName{Namespace: cmp.Or(after, before).Namespace})
}

func (r *Runner) checkNamespace(namespace string) {
	for _, cron := range indexes.Find[stored.Object](r.config.Crons.GetIndexer(), cache.NamespaceIndex, namespace) {
		r.CronChanged(nil, cron)
	}
}

// Awaits reports whether a workflow's CronWorkflow may have yet to count it, or to record its slot.
// Were it deleted now, the count would be wrong, or its slot would run again.
func (r *Runner) Awaits(obj *stored.Object) bool {
	name, uid := obj.CronOwner()
	if name == "" {
		return false
	}
	if !r.config.Crons.HasSynced() {
		return true
	}
	cron := r.recall(cache.NewObjectName(obj.Namespace, name)).latest
	if cron == nil || cron.UID != uid {
		return false
	}
	status := cron.CronStatus()
	return schedule.Awaits(&cron.ObjectMeta, &status, &obj.ObjectMeta)
}

// recall returns a CronWorkflow's memory, brought up to date by the cache. It is zero for one that has gone.
func (r *Runner) recall(name cache.ObjectName) memory {
	cached := stored.Cached(r.config.Crons.GetStore(), name)
	if cached == nil || cached.DeletionTimestamp != nil {
		return memory{}
	}
	r.mu.Lock()
	m := r.memories[name]
	r.mu.Unlock()
	if m.latest == nil || m.latest.UID != cached.UID {
		return memory{latest: cached}
	}
	order, err := resourceversion.CompareResourceVersion(cached.ResourceVersion, m.latest.ResourceVersion)
	if err != nil || order >= 0 {
		m.latest = cached
	}
	return m
}

func (r *Runner) remember(name cache.ObjectName, m memory) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if m.latest == nil {
		delete(r.memories, name)
	} else {
		r.memories[name] = m
	}
}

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
