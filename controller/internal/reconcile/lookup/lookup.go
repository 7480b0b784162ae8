// Package lookup reads what the engine asks for, and records each answer as a fact. Package state says how long one is kept.
package lookup

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/controller/internal/detached"
	"github.com/tiphys-io/tiphys/controller/internal/entrypoint"
	"github.com/tiphys-io/tiphys/controller/internal/lockbroker"
	"github.com/tiphys-io/tiphys/controller/internal/memo"
	"github.com/tiphys-io/tiphys/controller/internal/reconcile/podcontrol"
	"github.com/tiphys-io/tiphys/controller/internal/reconcile/state"
	"github.com/tiphys-io/tiphys/controller/internal/settings"
	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/controller/internal/taskset"
	"github.com/tiphys-io/tiphys/controller/internal/templates"
	"github.com/tiphys-io/tiphys/workflow/engine"
)

const (
	// maxReads bounds the reading between two calls of the engine.
	maxReads = 64
	// StorePatience is how long the store may fail to name a package's latest version before the step is told.
	StorePatience = time.Minute
)

// Service is what the lookups of all workflows share.
type Service struct {
	Core     corev1client.CoreV1Interface
	Client   *stored.Client
	Settings *settings.Source
	// Namespace is the controller's own.
	Namespace string
	// Repositories has each namespace's RepositoriesMap.
	Repositories *WatchedConfigMaps
	Defaults     *Defaults
	Baselines    *Baselines
	Templates    *templates.Library
	Entrypoints  *entrypoint.Cache
	Memos        *memo.Caches
	Locks        *lockbroker.Broker
	Keeper       *detached.Keeper
	Reports      Reports
	TaskSets     taskset.Client
	// ConfigMapPlugins and WorkflowPlugins say which executor plugins may run.
	ConfigMapPlugins, WorkflowPlugins bool
	// Packages is nil if there is no built-in store.
	Packages Packages
	// Enqueue wakes a workflow whose lookup has finished in the background.
	Enqueue func(cache.ObjectName)
}

// Packages is the built-in store.
type Packages interface {
	// Latest returns the version of a package that was uploaded last, or "" if it has none.
	Latest(ctx context.Context, namespace, name string) (string, error)
}

// Memory is when one workflow's lookups began to fail. It is kept between reconciles.
type Memory struct {
	// logFailures is keyed by pod.
	logFailures       map[string]time.Time
	storeFailingSince time.Time
}

// EndRun forgets the pods of a run, since the next reuses their names.
func (m *Memory) EndRun() { m.logFailures = nil }

// Fetcher makes the lookups of one reconcile.
type Fetcher struct {
	*Service
	*state.Reconcile
	memory *Memory
	pods   *podcontrol.Pods
	// probed is set once the namespace's state has been asked for.
	probed bool
}

func (s *Service) Begin(reconcile *state.Reconcile, memory *Memory, pods *podcontrol.Pods) *Fetcher {
	return &Fetcher{Service: s, Reconcile: reconcile, memory: memory, pods: pods}
}

// progress adds up the outcomes of the lookups between two calls of the engine.
type progress struct {
	learned bool
	reads   int
	err     error
}

func (t *progress) note(learned bool, err error) {
	t.learned = t.learned || learned
	t.err = errors.Join(t.err, err)
	if learned || err != nil {
		t.reads++
	}
}

// fetchEach stops at the first error, or once there have been maxReads.
func fetchEach[T any](ctx context.Context, t *progress, needs []T, fetch func(context.Context, T) (bool, error)) {
	for _, need := range needs {
		learned, err := fetch(ctx, need)
		t.note(learned, err)
		if err != nil || t.reads >= maxReads {
			return
		}
	}
}

// Fetch gets what it can of the facts that the engine needs, and reports whether that was anything.
func (f *Fetcher) Fetch(ctx context.Context, result *engine.Result) (learned bool, err error) {
	needs := &result.Needs
	known := f.Facts
	var t progress
	if needs.Namespace && !f.probed {
		t.note(f.FetchNamespace(ctx))
	}
	if needs.AllPods && known.AllPods == nil {
		t.note(f.fetchAllPods(ctx))
	}
	if needs.Repository != nil && known.Repository == nil {
		t.note(f.fetchRepository(ctx, *needs.Repository))
	}
	if needs.Baseline && known.Baseline == nil {
		t.note(f.fetchBaseline(ctx, result.Workflow), nil)
	}
	if needs.Plugins && known.Plugins == nil {
		t.note(f.fetchPlugins(ctx, result.Workflow.EffectiveSpec().ExecutorPlugins))
	}
	if needs.TaskSet && known.TaskSet == nil {
		t.note(f.fetchTaskSet(ctx))
	}
	if len(needs.Locks) > 0 {
		t.note(f.fetchGrants(ctx, result))
	}
	if keys := unanswered(needs.Memos, known.Memos); len(keys) > 0 {
		t.note(f.fetchMemos(ctx, keys))
	}
	if nodeIDs := unanswered(needs.TaskResults, known.TaskResults); len(nodeIDs) > 0 {
		t.note(f.fetchTaskResults(ctx, nodeIDs))
	}
	fetchEach(ctx, &t, unanswered(needs.Templates, known.Templates), f.fetchTemplate)
	fetchEach(ctx, &t, unanswered(needs.Packages, known.Packages), f.fetchPackage)
	for _, need := range needs.Entrypoints {
		t.note(f.fetchEntrypoint(need), nil)
	}
	fetchEach(ctx, &t, needs.ConfigMaps, f.fetchConfigMap)
	fetchEach(ctx, &t, needs.Pods, f.pods.Fetch)
	fetchEach(ctx, &t, f.failedLast(needs.Logs), f.fetchLog)
	return t.learned, t.err
}

// unanswered leaves out what the engine goes on waiting for although it has this reconcile's answer.
func unanswered[K comparable, V any](needs []K, answers map[K]V) []K {
	return slices.DeleteFunc(slices.Clone(needs), func(need K) bool {
		_, answered := answers[need]
		return answered
	})
}
