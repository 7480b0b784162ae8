package podcontrol

import (
	"hash/maphash"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/indexes"
	"github.com/tiphys-io/tiphys/workflow"
)

// view is a workflow's pods as the engine is given them. One of several pods is kept between
// reconciles and brought up to date by name, so that a reconcile costs what has changed.
type view struct {
	pods map[string]*corev1.Pod
	// hash is the sum over their resource versions.
	hash uint64
	// unnoted has the pods that changed since NoteExisting, and unstepped since the engine's last step. Nil stands for all.
	unnoted, unstepped sets.Set[string]
	// overridden has the pods for which it does not follow the cache. The next reconcile looks there again.
	overridden sets.Set[string]
}

var hashSeed = maphash.MakeSeed()

// set adds or replaces a pod, or removes it if it is nil.
func (v *view) set(name string, pod *corev1.Pod) {
	old := v.pods[name]
	if old == pod {
		return
	}
	if old != nil {
		v.hash -= maphash.String(hashSeed, old.ResourceVersion)
		delete(v.pods, name)
	}
	if pod != nil {
		v.hash += maphash.String(hashSeed, pod.ResourceVersion)
		v.pods[name] = pod
	}
	for _, changed := range []sets.Set[string]{v.unnoted, v.unstepped} {
		if changed != nil {
			changed.Insert(name)
		}
	}
}

// override is set for a pod of which we know better than the cache.
func (v *view) override(name string, pod *corev1.Pod) {
	v.set(name, pod)
	if v.overridden != nil {
		v.overridden.Insert(name)
	}
}

// Gather returns the workflow's cached pods by name, and a hash of their versions. Only this package may change the map.
func (p *Pods) Gather() (pods map[string]*corev1.Pod, hash uint64) {
	p.cacheVersion = p.Cache.LastStoreSyncResourceVersion()
	p.view = p.memory.view
	if p.view == nil || !p.refreshView() {
		p.loadView()
	}
	return p.view.pods, p.view.hash
}

// loadView reads the index. If the view is to be kept, changes are queued from before that, so that none is missed.
func (p *Pods) loadView() {
	p.view, p.memory.view = &view{pods: map[string]*corev1.Pod{}}, nil
	cached := indexes.PodsOf(p.Cache, p.Name, p.UID)
	if len(cached) > 1 {
		p.Changes.take(p.Name)
		cached = indexes.PodsOf(p.Cache, p.Name, p.UID)
		p.view.overridden = sets.New[string]()
		p.memory.view = p.view
	}
	for _, pod := range cached {
		p.view.set(pod.Name, pod)
	}
}

// refreshView reports false if no changes were queued for the workflow.
func (p *Pods) refreshView() bool {
	changed := p.Changes.take(p.Name)
	if changed == nil {
		return false
	}
	for name := range changed.Union(p.view.overridden) {
		p.view.set(name, p.cached(name))
	}
	p.view.overridden = sets.New[string]()
	return true
}

// cached returns the workflow's pod of that name from the cache, or nil.
func (p *Pods) cached(name string) *corev1.Pod {
	pod := indexes.Get[corev1.Pod](p.Cache, cache.NewObjectName(p.Name.Namespace, name))
	if pod == nil || indexes.WorkflowOf(pod) != p.Name || workflow.OwnerUID(pod) != p.UID {
		return nil
	}
	return pod
}

// TakeChanged returns the names of the pods that have changed since the last call, or nil if that is not known.
func (p *Pods) TakeChanged() (names sets.Set[string]) {
	if v := p.memory.view; v != nil {
		names, v.unstepped = v.unstepped, sets.New[string]()
	}
	return names
}

// takeUnnoted returns the names of the pods that NoteExisting has yet to see.
func (p *Pods) takeUnnoted() (names sets.Set[string]) {
	if v := p.memory.view; v != nil {
		names, v.unnoted = v.unnoted, sets.New[string]()
	}
	if names == nil {
		return sets.KeySet(p.view.pods)
	}
	return names
}
