package reconcile

import (
	"cmp"
	"errors"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/controller/internal/reconcile/lookup"
	"github.com/tiphys-io/tiphys/controller/internal/reconcile/podcontrol"
	"github.com/tiphys-io/tiphys/controller/internal/reconcile/state"
	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/internal/kube/offload"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
	"github.com/tiphys-io/tiphys/workflow/engine/reference"
)

// keepDecodedAbove is the size beyond which a workflow stays decoded between
// reconciles. Below it, decoding again costs less than the memory would.
const keepDecodedAbove = 4 << 10

// memory is what one reconcile of a workflow hands on to the next. Losing it costs a
// few API calls and nothing else. Only the worker that has the workflow's key touches it.
type memory struct {
	uid types.UID
	// latest is the version that we last wrote or read live, until the cache has it or a later one.
	latest *stored.Object
	// decoded is the last version that was decoded, if it is large.
	decoded *stored.Version
	// cache is the engine's, and is kept for as long as a decoded version is.
	cache *engine.Cache
	// loaded is set once any version has been decoded.
	loaded bool
	// verified is set while no write of a controller can be missing from the version that we have.
	verified bool
	// needsLiveRead is set after a write that failed or whose result is unknown.
	needsLiveRead bool
	// tooLarge says why the workflow must end for its size, once a write has found that it must.
	tooLarge string
	// finalizersRemoved is set once ours are off the deleted workflow.
	finalizersRemoved bool

	facts    state.Facts
	lookups  lookup.Memory
	pods     podcontrol.Memory
	reported reported
	// prepared has the clones and the PodDisruptionBudget that exist, or were denied.
	prepared map[reference.Object]bool
	// polls counts the reconciles in a row that waited for something that is not watched.
	polls int

	// done describes the inputs of the last reconcile, if it left nothing to do before wake.
	done fingerprint
	wake time.Time
	pace pace
}

// fingerprint identifies a workflow's version, those of its pods, and the last time that a lock woke it.
type fingerprint struct {
	workflow    string
	pods, wakes uint64
}

// current returns the newer of the cached version and the one that we have.
func (m *memory) current(cached *stored.Object) *stored.Object {
	if m.latest != nil && !stored.AtLeast(cached.ResourceVersion, m.latest.ResourceVersion) {
		return m.latest
	}
	m.latest = nil
	return cached
}

func (m *memory) keep(version *stored.Version) {
	cache := m.cache
	m.decoded, m.cache = nil, nil
	// One that waits for its turn has few reconciles, and there may be thousands like it.
	size := len(version.Object.Spec) + len(version.Object.Status)
	// Offloaded nodes take calls to read, even if they prove to be damaged.
	offloaded := version.Offloaded() != nil || version.InRow() || errors.Is(version.StatusErr, offload.ErrDamaged)
	if size > keepDecodedAbove && version.Workflow.Status.Phase != workflow.Pending || offloaded {
		m.decoded, m.cache = version, cmp.Or(cache, &engine.Cache{})
	}
}

// endRun drops what was known of the pods of an earlier run, whose names are about to be reused.
func (m *memory) endRun() {
	m.facts.EndRun()
	m.lookups.EndRun()
	m.pods.EndRun()
	m.pace = pace{}
	m.tooLarge = ""
}

// memories holds the memory of each workflow that is active.
type memories struct {
	mu     sync.Mutex
	byName map[cache.ObjectName]*memory
}

// get also reports whether an earlier workflow of that name was remembered until now.
func (s *memories) get(name cache.ObjectName, uid types.UID) (m *memory, replaced bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	m = s.byName[name]
	if m == nil || m.uid != uid {
		replaced = m != nil
		m = &memory{uid: uid}
		lazymap.Set(&s.byName, name, m)
	}
	return m, replaced
}

func (s *memories) forget(name cache.ObjectName) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.byName, name)
}

// each may look only at a memory's atomic fields.
func (s *memories) each(visit func(cache.ObjectName, *memory)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, m := range s.byName {
		visit(name, m)
	}
}
