package controller

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"time"

	"github.com/sirupsen/logrus"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"
	"k8s.io/utils/lru"

	"github.com/tiphys-io/tiphys/controller/internal/custom"
	"github.com/tiphys-io/tiphys/controller/internal/detached"
	"github.com/tiphys-io/tiphys/controller/internal/entrypoint"
	"github.com/tiphys-io/tiphys/controller/internal/execs"
	"github.com/tiphys-io/tiphys/controller/internal/memo"
	"github.com/tiphys-io/tiphys/controller/internal/owned"
	"github.com/tiphys-io/tiphys/controller/internal/repeats"
	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/controller/internal/templates"
	"github.com/tiphys-io/tiphys/indexes"
	"github.com/tiphys-io/tiphys/queue"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
)

// passTimeout frees a worker from an API call that never returns.
const passTimeout = 2 * time.Minute

// reconciler moves workflows on, one pass at a time.
type reconciler struct {
	options     *Options
	clock       clock.PassiveClock
	core        corev1client.CoreV1Interface
	client      *stored.Client
	workflows   cache.Indexer
	pods        cache.Indexer
	queue       *queue.Queue[cache.ObjectName]
	cleanup     *queue.PodCleanup
	repeats     *repeats.Guard
	entrypoints *entrypoint.Cache
	keeper      *detached.Keeper
	execs       *execs.Runner
	settings    *settings
	events      *events
	metrics     *metrics
	memories    *memories
	throttle    throttle
	locks       locker
	custom      *custom.Collector

	library      *templates.Library
	repositories cache.Store
	caches       *memo.Caches
	owned        owned.Objects
	// baselines holds a knownBaseline for each origin.
	baselines *lru.Cache
}

// pass is one attempt to move one workflow on.
type pass struct {
	*reconciler
	name   cache.ObjectName
	memory *memory
	// version is what is stored, as far as we know.
	version *stored.Version
	input   engine.Input
	// podsAsOf is how far the pod cache had come before it was read.
	podsAsOf string
	// wake is when the next pass is due, or zero.
	wake time.Time
	// incomplete is set if the same inputs could give the next pass something to do.
	incomplete bool
	// probed is set once this pass has asked for the namespace's state.
	probed bool
}

// sync is the workflow queue's worker function.
func (r *reconciler) sync(ctx context.Context, name cache.ObjectName) error {
	cached := stored.Cached(r.workflows, name)
	if cached == nil {
		r.forget(name)
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, passTimeout)
	defer cancel()
	memory, replaced := r.memories.get(name, cached.UID)
	if replaced {
		r.giveBack(name)
	}
	p := &pass{reconciler: r, name: name, memory: memory}
	start := r.clock.Now()
	err := p.run(ctx, cached)
	if p.version != nil {
		r.metrics.passTime.Observe(r.clock.Since(start).Seconds())
		p.memory.podRunning.Store(p.version.Workflow.Status.FindCondition(workflow.ConditionPodRunning) != nil)
	}
	if !p.wake.IsZero() {
		r.queue.AddAfter(name, p.wake.Sub(r.clock.Now()))
	}
	return err
}

func (r *reconciler) forget(name cache.ObjectName) {
	r.memories.forget(name)
	r.execs.Sync(name, "", nil)
	r.giveBack(name)
}

// giveBack ends a workflow's share in what workflows have in common.
func (r *reconciler) giveBack(name cache.ObjectName) {
	r.locks.forget(name)
	_ = r.custom.SetClocks(name, nil) // with no samples there is none to refuse
}

func (p *pass) run(ctx context.Context, cached *stored.Object) error {
	m := p.memory
	if m.doubted {
		if found, err := p.reread(ctx); !found {
			return err
		}
	}
	obj := m.current(cached)
	switch {
	case obj.Idle() && obj == cached: // its pods are the cleanup queue's now
		p.forget(p.name)
		return nil
	case obj.Idle() || m.released:
		p.giveBack(p.name)
		return nil
	case workflow.IsForceDeleted(obj.Meta()):
		return p.force(ctx, obj)
	}
	if next := p.notBefore(obj); p.clock.Now().Before(next) {
		p.wakeAt(next)
		return nil
	}
	obj, err := p.withReusedNodes(ctx, obj)
	if err != nil {
		return err
	}
	if obj, err = p.vetted(obj); err != nil {
		return err
	}
	seen, err := p.gather(obj)
	if err != nil {
		return err
	}
	if seen == m.done && (m.wake.IsZero() || p.input.Now.Before(m.wake)) { // the echo of our own write, say
		p.wakeAt(m.wake)
		return nil
	}
	m.done = fingerprint{}
	p.version = m.decode(obj)
	if p.version.StatusErr != nil && obj.Completed() {
		return p.windUpUnreadable(ctx, obj)
	}
	p.reportSuspension()
	p.noteInherited()
	result, factsErr := p.decide(ctx)
	defer func() {
		p.locks.settle(p.version, &result)
		p.setClocks(&result)
	}()
	prepareErr := p.prepare(ctx, &result)
	if prepareErr != nil && len(result.Workflow.Finalizers) > len(obj.Finalizers) {
		return prepareErr
	}
	if err := errors.Join(p.apply(ctx, &result), factsErr, prepareErr); err != nil {
		return err
	}
	if !p.incomplete {
		seen.workflow = p.version.Object.ResourceVersion
		m.done, m.wake = seen, p.wake
	}
	return nil
}

// notBefore is the earliest time for a pass: a large workflow rests, and a new one waits out the config map's initialDelay.
func (p *pass) notBefore(obj *stored.Object) time.Time {
	if delay := p.settings.get().InitialDelay.Duration; delay > 0 && obj.Labels[workflow.LabelPhase] == "" && obj.DeletionTimestamp == nil {
		return obj.CreationTimestamp.Add(delay)
	}
	return p.memory.pace.nextPass()
}

var fingerprintSeed = maphash.MakeSeed()

// gather reads the workflow's pods from the cache.
func (p *pass) gather(obj *stored.Object) (fingerprint, error) {
	p.podsAsOf = p.pods.LastStoreSyncResourceVersion()
	pods, err := indexes.PodsOf(p.pods, p.name, obj.UID)
	if err != nil {
		return fingerprint{}, err
	}
	p.input = engine.Input{
		Pods: make(map[string]*corev1.Pod, len(pods)), Now: p.clock.Now(), MaxCreates: maxCreates,
		Settings: p.settings.forEngine(),
	}
	seen := fingerprint{workflow: obj.ResourceVersion, pods: uint64(len(p.memory.unseen)), wakes: p.locks.wakes(p.name)}
	p.input.Settings.Limited = p.locks.limited(p.name.Namespace) // after wakes, so that a change in between brings another pass
	for _, pod := range pods {
		p.input.Pods[pod.Name] = pod
		seen.pods += maphash.String(fingerprintSeed, pod.ResourceVersion)
	}
	return seen, nil
}

// apply commits a result, unless that can wait, and then acts on whatever is stored.
func (p *pass) apply(ctx context.Context, result *engine.Result) error {
	p.wakeAt(result.Wake)
	deferred := false
	if result.Change != engine.Unchanged {
		if due := p.memory.pace.nextWrite(result, p.othersUnderWay(result), p.input.Now); due.After(p.input.Now) {
			p.retryAt(due)
			deferred = true
		} else if stored, err := p.commit(ctx, result); !stored {
			return err
		}
	}
	create, release := p.backed(result)
	if (len(create)+len(release)+len(result.Stop)+len(result.Exec)+len(result.Delete) > 0 || result.LetGo) && !p.memory.verified {
		// After a restart, the last leader may have stored more than our cache shows.
		p.memory.doubted = true
		p.retryAt(p.input.Now)
		return nil
	}
	p.releasePods(release)
	p.stopPods(result.Stop)
	created := p.createPods(ctx, create, result.Change == engine.Advanced)
	p.memory.pace.passedAt = p.clock.Now()
	if result.MoreCreates && created > 0 { // to the back of the queue, so that others get their turn
		p.memory.pace.passedAt = time.Time{}
		p.retryAt(p.input.Now)
	}
	p.runCommands(result)
	if deferred {
		return nil
	}
	if err := p.windUp(ctx, result); err != nil {
		return err
	}
	return p.deleteClaims(ctx)
}

func (p *pass) othersUnderWay(result *engine.Result) bool {
	return result.MoreCreates || len(p.memory.unseen) > 0 || len(p.input.Pods) > len(result.Release)
}

// backed returns the actions that follow from the stored status, whether or not the result is stored yet.
func (p *pass) backed(result *engine.Result) (create, release []*corev1.Pod) {
	wf := p.version.Workflow
	for _, pod := range result.Create {
		node := wf.Status.Nodes[pod.Annotations[workflow.AnnotationNodeID]]
		if awaitsPod(node) && workflow.SameRun(&wf.ObjectMeta, pod) {
			create = append(create, pod)
		}
	}
	for _, pod := range result.Release {
		if engine.Recorded(&wf.ObjectMeta, wf.Status.Nodes, pod) {
			release = append(release, pod)
		}
	}
	return create, release
}

// reread replaces the version that we hold by the live one, and reports whether there is one.
func (p *pass) reread(ctx context.Context) (found bool, err error) {
	obj, err := p.client.Get(ctx, p.name)
	switch {
	case apierrors.IsNotFound(err) || err == nil && obj.UID != p.memory.uid:
		return false, nil // an event is on its way
	case err != nil:
		return false, fmt.Errorf("reading the workflow: %w", err)
	}
	p.memory.latest, p.memory.verified, p.memory.doubted = obj, true, false
	return true, nil
}

func (p *pass) wakeAt(at time.Time) {
	if !at.IsZero() && (p.wake.IsZero() || at.Before(p.wake)) {
		p.wake = at
	}
}

// retryAt asks for another pass even if no input changes.
func (p *pass) retryAt(at time.Time) {
	p.incomplete = true
	p.wakeAt(at)
}

func (p *pass) log() logrus.FieldLogger {
	return p.options.Log.WithFields(logrus.Fields{"namespace": p.name.Namespace, "workflow": p.name.Name})
}
