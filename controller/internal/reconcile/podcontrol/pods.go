// Package podcontrol creates, finds and releases the pods of a workflow's steps. It acts only on the stored status,
// and remembers each create until the cache shows its pod, so that no step runs twice.
package podcontrol

import (
	"context"
	"fmt"
	"regexp"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/clock"

	"github.com/tiphys-io/tiphys/controller/internal/createguard"
	"github.com/tiphys-io/tiphys/controller/internal/detached"
	"github.com/tiphys-io/tiphys/controller/internal/metrics"
	"github.com/tiphys-io/tiphys/controller/internal/reconcile/state"
	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/internal/base/fair"
	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/internal/kube/injection"
	"github.com/tiphys-io/tiphys/queue"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

const (
	// cachePatience is how long a pod that we created may be missing from a cache that stands still before it is read live.
	// A cache that moves is waited for: it lags because the API server is busy, and a read of each pod would add to that.
	cachePatience = 30 * time.Second
	// pollInterval is how often a pod that exists, but that the cache does not show, is read.
	pollInterval = 5 * time.Second
)

// Service is what the pods of all workflows share.
type Service struct {
	Core     corev1client.CoreV1Interface
	Client   *stored.Client
	Cache    cache.Indexer
	Changes  *Changes
	Cleanup  *queue.PodCleanup
	Guard    *createguard.Guard
	Keeper   *detached.Keeper
	Throttle *Throttle
	// Creates is from NewCreateSlots.
	Creates *fair.Slots
	Metrics *metrics.Metrics
	// Injection and TransientErrors may be nil.
	Injection       *injection.Detector
	TransientErrors *regexp.Regexp
}

// Memory is what is known of one workflow's creates. It is kept between reconciles.
type Memory struct {
	// view is nil until the workflow has had several pods.
	view *view
	// unseen holds the pods that we created and the cache has yet to show.
	unseen map[string]creation
	// mayLand holds the pods that a create of unknown result may have made, and the time until which it still may.
	mayLand map[string]time.Time
	// superseded holds the UIDs of the pods that never started and of the agent pods, in whose place we have created others.
	superseded map[string]bool
	// inherited is set once mayLand has those that an earlier leader may have been creating.
	inherited bool
	// inheritedUntil is how long that leader's creates may land.
	inheritedUntil time.Time
	// failures counts the reconciles in a row whose creates met a retryable error, and retryAt is when to try again.
	failures int
	retryAt  time.Time
	// ticket is set while the workflow waits at the Throttle.
	ticket *ticket
	// window is set once the workflow has had several pods to create at once.
	window *fair.Window
}

type creation struct {
	resourceVersion string
	// at is when the cache was first seen at cacheVersion.
	cacheVersion string
	at           time.Time
}

// Unseen counts the pods that we created and the cache has yet to show.
func (m *Memory) Unseen() int { return len(m.unseen) }

// MayLand is the fact of that name. Only this package may change the map.
func (m *Memory) MayLand() map[string]time.Time { return m.mayLand }

// Stored says that this process has written the status, so that its new nodes are no earlier leader's.
func (m *Memory) Stored() { m.inherited = true }

// EndRun forgets the pods of a run, since the next reuses their names.
func (m *Memory) EndRun() {
	m.view = nil
	m.unseen = nil
	m.mayLand = nil
	m.superseded = nil
}

// Pods handles the pods of one reconcile.
type Pods struct {
	*Service
	*state.Reconcile
	memory *Memory
	clock  clock.PassiveClock
	view   *view
	// cacheVersion is how far the pod cache had come before it was read.
	cacheVersion string
}

func (s *Service) Begin(reconcile *state.Reconcile, memory *Memory, clock clock.PassiveClock) *Pods {
	return &Pods{Service: s, Reconcile: reconcile, memory: memory, clock: clock}
}

// NoteExisting remembers that the cached pods exist, so that none is created again if it vanishes.
// The exception is a pod that could not be scheduled, since that has run nothing.
func (p *Pods) NoteExisting() {
	for name := range p.takeUnnoted() {
		p.noteExisting(p.view.pods[name])
	}
	if len(p.memory.unseen) == 0 {
		p.memory.unseen = nil
	}
}

func (p *Pods) noteExisting(pod *corev1.Pod) {
	switch {
	case pod == nil || !workflow.SameRun(&p.Version.Workflow.ObjectMeta, pod):
		return
	case p.memory.superseded[string(pod.UID)]: // the cache is behind, and would hide the pod that has the name now
		p.view.override(pod.Name, nil)
		return
	case engine.Unschedulable(pod) || p.replaced(pod):
		delete(p.Facts.Created, pod.Name)
	default:
		lazymap.Set(&p.Facts.Created, pod.Name, true)
	}
	delete(p.memory.unseen, pod.Name)
	if workflow.IsAgentPod(pod) {
		delete(p.Facts.Gone, pod.Name)
	}
}

// Fetch reads a pod that should exist and that the cache lacks, unless the cache or the event for it is merely behind.
func (p *Pods) Fetch(ctx context.Context, name string) (bool, error) {
	m := p.memory
	created, unseen := m.unseen[name]
	behind := unseen && !stored.AtLeast(p.cacheVersion, created.resourceVersion)
	if behind || unseen && p.cached(name) != nil {
		if behind && created.cacheVersion != p.cacheVersion {
			created.cacheVersion, created.at = p.cacheVersion, p.Input.Now
			m.unseen[name] = created
		}
		if deadline := created.at.Add(cachePatience); p.Input.Now.Before(deadline) {
			p.RetryAt(deadline)
			return false, nil
		}
	}
	pod, err := p.Core.Pods(p.Name.Namespace).Get(ctx, name, metav1.GetOptions{})
	switch {
	case err == nil && p.owns(pod):
		engine.TrimPod(pod)
		p.view.override(name, pod)
		p.RetryAt(p.Input.Now.Add(pollInterval))
	case err == nil || apierrors.IsNotFound(err):
		lazymap.Set(&p.Facts.Gone, name, true)
	default:
		return false, fmt.Errorf("reading pod %q: %w", name, err)
	}
	delete(m.unseen, name)
	return true, nil
}

// owns reports whether a pod belongs to this run of this workflow.
func (p *Pods) owns(pod *corev1.Pod) bool {
	return workflow.OwnerUID(pod) == p.UID && workflow.SameRun(p.Version.Object.Meta(), pod)
}

func (p *Pods) storedNode(pod *corev1.Pod) *workflow.Node {
	return p.Version.Workflow.Status.Nodes[pod.Annotations[workflow.AnnotationNodeID]]
}

// replaced reports whether the stored status has given up a pod that never started.
func (p *Pods) replaced(pod *corev1.Pod) bool { return p.storedNode(pod).Replaces(pod) }

// Committed returns the creates and releases that follow from the stored status, whether or not the result is stored yet.
func (p *Pods) Committed(result *engine.Result) (create, release []*corev1.Pod) {
	wf := p.Version.Workflow
	for _, pod := range result.After.Create {
		if awaitsPod(p.storedNode(pod)) && workflow.SameRun(&wf.ObjectMeta, pod) {
			create = append(create, pod)
		}
	}
	for _, pod := range result.After.Release {
		if workflow.Recorded(&wf.ObjectMeta, wf.Status.Nodes, pod) {
			release = append(release, pod)
		}
	}
	return create, release
}

// Release queues the pods that the stored status has no more use for.
func (p *Pods) Release(pods []*corev1.Pod) {
	for _, pod := range pods {
		if workflow.IsAgentPod(pod) {
			p.Facts.RemovedAgent = pod.UID
		}
		if p.replaced(pod) {
			delete(p.Facts.Created, pod.Name)
			p.Cleanup.Remove(pod)
		} else {
			p.Cleanup.Release(pod)
		}
	}
}

// Stop queues the pods whose nodes are stored as stopping.
func (p *Pods) Stop(pods []*corev1.Pod) {
	for _, pod := range pods {
		if reason.IsStopping(p.storedNode(pod)) {
			p.Cleanup.Stop(pod)
		}
	}
}
