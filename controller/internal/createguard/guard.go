// Package createguard keeps a pod's name taken for as long as a second request to create it may land.
//
// A create cannot depend on another object. So when one is repeated because the result of the first is unknown, only the
// pod that either has made stops the other from making a second. That pod keeps its finalizer until neither can land.
// A pod that is requested once, as each is when nothing fails, never passes through here.
package createguard

import (
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
)

// defaultWindow is how long a create may still land after its sender has stopped waiting for it.
// The API server gives up on a create after 34 s, and by default on any request after a minute.
const defaultWindow = time.Minute

// pollInterval is how often the release of a pod is tried while its create is being repeated.
const pollInterval = time.Second

// Pod identifies a pod by its workflow's UID and its own name.
type Pod struct {
	Owner types.UID
	Name  string
}

// Guard knows the pods whose creates were repeated. It is safe for concurrent use.
type Guard struct {
	// Window may be changed only before the first call.
	Window time.Duration

	configMaps corev1client.ConfigMapInterface
	// kept maps a Pod to the time until which a create of it may land.
	kept *utilcache.Expiring

	mu      sync.Mutex
	sending map[Pod]bool
	// inherited is the record of earlier leaders.
	inherited record

	// recording is a lock on recorded that is held during API calls, and so can be waited for with a context.
	recording chan struct{}
	recorded  record
}

// New returns a guard that keeps its record among the given ConfigMaps.
func New(configMaps corev1client.ConfigMapInterface) *Guard {
	return &Guard{
		Window: defaultWindow, configMaps: configMaps, kept: utilcache.NewExpiring(),
		sending: map[Pod]bool{}, recording: make(chan struct{}, 1),
	}
}

// Begin keeps pods whose creates are about to be repeated, until end is called.
func (g *Guard) Begin(pods []Pod) (end func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, pod := range pods {
		g.sending[pod] = true
	}
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		for _, pod := range pods {
			delete(g.sending, pod)
		}
	}
}

// Keep keeps a pod until the last of its creates can no longer land. It is called before the end of Begin.
func (g *Guard) Keep(pod Pod, until time.Time) {
	if left := time.Until(until); left > 0 {
		g.kept.Set(pod, until, left)
	}
}

// Delay returns how long to wait before asking again, or zero if the pod may be released.
func (g *Guard) Delay(owner types.UID, name string) time.Duration {
	pod := Pod{Owner: owner, Name: name}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.sending[pod] {
		return pollInterval
	}
	delay := max(0, time.Until(g.inherited.until(owner)))
	if until, ok := g.kept.Get(pod); ok {
		delay = max(delay, time.Until(until.(time.Time)))
	}
	return delay
}
