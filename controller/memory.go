package controller

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/internal/lazymap"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
)

// keepDecodedAbove is the size beyond which a workflow stays decoded between
// passes. Below it, decoding again costs less than the memory would.
const keepDecodedAbove = 4 << 10

// memory is what passes over one workflow hand on to each other. Losing it
// costs a few API calls and nothing else. Only the worker that holds the
// workflow's key touches it.
type memory struct {
	uid types.UID
	// latest is the version that we last wrote or read live, until the cache has it or a later one.
	latest *stored.Object
	// decoded is the last version that was decoded, if it is large.
	decoded *stored.Version
	// verified is set while no write of a controller can be missing from the version that we hold.
	verified bool
	// doubted is set after a write that failed or whose result is unknown.
	doubted bool

	// facts are those that last from one pass to the next.
	facts engine.Facts
	// unseen holds the pods that we created and the cache has yet to show.
	unseen map[string]creation
	// unsure holds the pods that a create of unknown result may have made, and the time until which it still may.
	unsure map[string]time.Time
	// inherited is set once unsure has those that an earlier leader may have been creating.
	inherited bool
	// logFailures holds the time at which reading a pod's log first failed.
	logFailures map[string]time.Time
	// storeFailingSince is when the store first failed to say what a package's latest version is.
	storeFailingSince time.Time
	// createFailures counts the passes in a row whose creates were refused, and createAfter is when to try again.
	createFailures int
	createAfter    time.Time
	turn           turn

	// polls counts the passes in a row that had to list the workflow's pods.
	polls int

	// prepared holds the clones and the budget that exist, or were refused.
	prepared map[engine.Reference]bool
	// released is set once our finalizers are off the deleted workflow.
	released bool
	// hasClocks is set while the workflow may have realtime metrics, and refusedMetric once it has been told of a bad one.
	hasClocks, refusedMetric bool
	// suspension is what was last reported.
	suspension suspension
	// These two are for the metrics, and the only fields that others read.
	suspended, podRunning atomic.Bool

	// done describes the inputs of the last pass, if it left nothing to do before wake.
	done fingerprint
	wake time.Time
	pace pace
}

type suspension struct {
	on     bool
	reason string
}

type creation struct {
	resourceVersion string
	at              time.Time
}

// fingerprint identifies a workflow's version, those of its pods, and the last time that a lock woke it.
type fingerprint struct {
	workflow    string
	pods, wakes uint64
}

// current returns the newer of the cached version and the one that we hold.
func (m *memory) current(cached *stored.Object) *stored.Object {
	if m.latest != nil && !atLeast(cached.ResourceVersion, m.latest.ResourceVersion) {
		return m.latest
	}
	m.latest = nil
	return cached
}

// atLeast reports whether resource version a is known to be b or later.
func atLeast(a, b string) bool {
	order, err := resourceversion.CompareResourceVersion(a, b)
	return a == b || err == nil && order > 0
}

// decode decodes each version of a large workflow at most once, and those that we wrote not at all.
func (m *memory) decode(obj *stored.Object) *stored.Version {
	if m.decoded != nil && m.decoded.Object.ResourceVersion == obj.ResourceVersion {
		m.decoded.Object = obj // the same, and this way there is one copy of it
		return m.decoded
	}
	version := stored.Decode(obj)
	m.keep(version)
	return version
}

func (m *memory) keep(version *stored.Version) {
	m.decoded = nil
	// One that waits for its turn has few passes, and there may be thousands like it.
	if len(version.Object.Spec)+len(version.Object.Status) > keepDecodedAbove && version.Workflow.Status.Phase != workflow.Pending {
		m.decoded = version
	}
}

// forgetRun drops what was known of the pods of an earlier run, whose names are about to be reused.
func (m *memory) forgetRun() {
	m.facts = engine.Facts{Entrypoints: m.facts.Entrypoints, Templates: m.facts.Templates}
	m.unseen, m.unsure, m.logFailures, m.pace = nil, nil, nil, pace{}
}

// forgetPassing drops the facts that hold for one pass.
func (m *memory) forgetPassing() {
	f := &m.facts
	f.AllPods, f.Repository, f.Grants, f.Memos, f.TaskResults = nil, nil, nil, nil, nil
	f.ConfigMaps = nil
	maps.DeleteFunc(f.Packages, func(_ string, p engine.Package) bool { return p.Version == "" })
	maps.DeleteFunc(f.Provided, func(_ engine.Reference, refusal *engine.CreateError) bool {
		return refusal != nil && !refusal.Permanent
	})
}

// memories holds the memory of each workflow that is under way.
type memories struct {
	mu     sync.Mutex
	byName map[cache.ObjectName]*memory
}

// get also reports whether an earlier workflow of that name was remembered until now.
func (s *memories) get(name cache.ObjectName, uid types.UID) (m *memory, replaced bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if m = s.byName[name]; m == nil || m.uid != uid {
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

func (s *memories) names() []cache.ObjectName {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.byName))
}

// count may look only at a memory's atomic fields.
func (s *memories) count(match func(*memory) bool) (n float64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, m := range s.byName {
		n += oneIf(match(m))
	}
	return n
}
