// Package createguard keeps a pod's name taken for as long as a second request to create it may land.
//
// A create cannot depend on another object. So when one is repeated because the result of the first is unknown, only the
// pod that either has made stops the other from making a second. That pod keeps its finalizer until neither can land.
// A pod that is requested once, as each is when nothing fails, never passes through here.
package createguard

import (
	"context"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/tiphys-io/tiphys/internal/kube/apicall"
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
	// Unrecorded says that earlier leaders may have lacked the right to write the record. It is read by Load.
	Unrecorded bool

	configMaps corev1client.ConfigMapInterface
	// kept maps a Pod to the time until which a create of it may land.
	kept *utilcache.Expiring

	mu      sync.Mutex
	sending map[Pod]bool
	// inherited is the record of earlier leaders.
	inherited record

	// recording is a lock on recorded that is held during API calls, and so can be waited for with a context.
	recording *semaphore.Weighted
	recorded  record
}

// New returns a guard that keeps its record among the given ConfigMaps.
func New(configMaps corev1client.ConfigMapInterface) *Guard {
	return &Guard{
		Window: defaultWindow, configMaps: configMaps, kept: utilcache.NewExpiring(),
		sending: map[Pod]bool{}, recording: semaphore.NewWeighted(1),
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

// ConfigMap is the name of the record, through which a leader tells the next one of the creates that it repeated.
// That cannot be kept in a workflow, because the pods of one that is deleted must be kept too.
const ConfigMap = "tiphys-repeated-creates"

const (
	// everyWorkflow is the key that stands for all UIDs once there are maxEntries of them.
	everyWorkflow = "all"
	maxEntries    = 100
	loadTimeout   = 10 * time.Second
)

// record has, by workflow UID, a time after which no repeated create of its pods can land.
type record map[string]time.Time

func (r record) until(owner types.UID) time.Time {
	if own := r[string(owner)]; own.After(r[everyWorkflow]) {
		return own
	}
	return r[everyWorkflow]
}

// parse leaves out what has expired or cannot be read.
func parse(configMap *corev1.ConfigMap) record {
	r := record{}
	for key, value := range configMap.Data {
		if until, err := time.Parse(time.RFC3339, value); err == nil && until.After(time.Now()) {
			r[key] = until
		}
	}
	return r
}

// Load reads what earlier leaders have recorded, and must come before the first release.
// If that fails with a retryable error, every pod is kept for one window.
func (g *Guard) Load(ctx context.Context) error {
	latest := time.Now().Add(g.Window) // those leaders have stopped waiting by now
	ctx, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	configMap, err := g.configMaps.Get(ctx, ConfigMap, metav1.GetOptions{})
	inherited := record{everyWorkflow: latest}
	switch {
	case g.Unrecorded:
		err = nil
	case apierrors.IsNotFound(err) || apicall.Denied(err): // no leader has written it, or could have
		return nil
	case err == nil:
		inherited = parse(configMap)
	}
	for key, until := range inherited {
		if until.After(latest) {
			inherited[key] = latest
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.inherited = inherited
	return err
}

// Record stores that creates of a workflow's pods are about to be repeated, and will be waited for until the deadline at most.
func (g *Guard) Record(ctx context.Context, owner types.UID, deadline time.Time) error {
	if err := g.recording.Acquire(ctx, 1); err != nil {
		return err
	}
	defer g.recording.Release(1)
	needed := deadline.Add(g.Window)
	if g.recorded.until(owner).After(needed) {
		return nil
	}
	configMap, err := g.configMaps.Get(ctx, ConfigMap, metav1.GetOptions{})
	isNew := apierrors.IsNotFound(err)
	if isNew {
		configMap = &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{
			Name: ConfigMap, Labels: map[string]string{"app.kubernetes.io/part-of": "tiphys"},
		}}
	} else if err != nil {
		return fmt.Errorf("reading ConfigMap %s: %w", ConfigMap, err)
	}
	next := parse(configMap)
	key := string(owner)
	if len(next) >= maxEntries {
		key = everyWorkflow
	}
	next[key] = needed.Add(g.Window) // with one more window, the reconciles that follow need no write
	configMap.Data = make(map[string]string, len(next))
	for key, until := range next {
		configMap.Data[key] = until.UTC().Format(time.RFC3339Nano)
	}
	if isNew {
		_, err = g.configMaps.Create(ctx, configMap, metav1.CreateOptions{})
	} else {
		_, err = g.configMaps.Update(ctx, configMap, metav1.UpdateOptions{})
	}
	if err != nil {
		return fmt.Errorf("writing ConfigMap %s: %w", ConfigMap, err)
	}
	g.recorded = next
	return nil
}
