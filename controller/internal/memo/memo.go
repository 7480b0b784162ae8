// Package memo keeps memoized outputs in ConfigMaps, in Argo's format, so that
// either controller can use what the other saved.
//
// Any workflow may name any cache, and the caches share a namespace with the
// controller's own maps. So only a map that is labelled as a cache is touched, and
// an entry serves only the namespace that saved it.
package memo

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"hash/maphash"
	"maps"
	"regexp"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/retry"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/engine/plan"
)

const (
	cacheType = "Cache"
	// argoConfigMap may be another controller's, if this one has a config map of another name.
	argoConfigMap = "workflow-controller-configmap"
	// capacity leaves some of a ConfigMap's MiB to its metadata.
	capacity = 1_000_000
	// hitResolution is how stale the time of an entry's last hit may be. It spares most hits a write.
	hitResolution = time.Minute
)

var validKey = regexp.MustCompile(`^[a-zA-Z0-9][-a-zA-Z0-9]{0,252}$`)

// ErrUnusable is in the errors that trying again would not cure.
var ErrUnusable = errors.New("cannot use the memoization cache")

// Caches are those of one namespace.
type Caches struct {
	maps     corev1client.ConfigMapInterface
	reserved []string
	// writing has this process's writers of one cache take turns, rather than conflict.
	writing [16]sync.Mutex
	seed    maphash.Seed
}

// New returns the caches among configMaps. None may have a reserved name, even while no such map exists.
func New(configMaps corev1client.ConfigMapInterface, reserved ...string) *Caches {
	return &Caches{maps: configMaps, reserved: reserved, seed: maphash.MakeSeed()}
}

type entry struct {
	NodeID    string            `json:"nodeID"`
	Outputs   *workflow.Outputs `json:"outputs"`
	CreatedAt metav1.Time       `json:"creationTimestamp"`
	LastHitAt metav1.Time       `json:"lastHitTimestamp"`
	// Namespace is ours alone. Argo's controller ignores it.
	Namespace string `json:"namespace"`
}

// Load returns a namespace's answer for each of a cache's keys. An error says that asking again may help.
func (c *Caches) Load(
	ctx context.Context, namespace, cache string, keys []string, now time.Time,
) (map[string]facts.Memo, error) {
	configMap, err := c.get(ctx, cache)
	if err != nil && !errors.Is(err, ErrUnusable) {
		return nil, err
	}
	memos := make(map[string]facts.Memo, len(keys))
	touched := false
	for _, key := range keys {
		if fault := cmp.Or(err, checkKey(cache, key)); fault != nil {
			memos[key] = facts.Memo{Err: fault}
			continue
		}
		var found entry
		switch at := slot(configMap, namespace, key); {
		case json.Unmarshal([]byte(configMap.Data[at]), &found) != nil || found.NodeID == "":
			memos[key] = facts.Memo{} // if it is malformed, the step's outputs will replace it
		default:
			memos[key] = facts.Memo{Outputs: found.Outputs, CreatedAt: found.CreatedAt.Time}
			if now.Sub(found.LastHitAt.Time) >= hitResolution {
				configMap.Data[at] = withHit(configMap.Data[at], now)
				touched = true
			}
		}
	}
	if touched {
		_, _ = c.maps.Update(ctx, configMap, metav1.UpdateOptions{}) // if this fails, the next hit tries again
	}
	return memos, nil
}

// withHit keeps the fields that we do not know. The entry is a JSON object.
func withHit(stored string, now time.Time) string {
	var fields map[string]json.RawMessage
	if json.Unmarshal([]byte(stored), &fields) != nil {
		return stored
	}
	fields["lastHitTimestamp"] = json.RawMessage(`"` + now.UTC().Format(time.RFC3339) + `"`)
	updated, _ := json.Marshal(fields) // each value is valid JSON
	return string(updated)
}

// Save adds entries to a cache in one write, and drops those that were hit longest ago if
// it is full. An entry that can never be saved is named in the error, and stops no other.
func (c *Caches) Save(ctx context.Context, namespace, cache string, memories []plan.CacheEntry, now time.Time) error {
	added := make(map[string]string, len(memories))
	var refused error
	for _, memory := range memories {
		value, err := json.Marshal(entry{memory.NodeID, memory.Outputs, metav1.NewTime(now), metav1.NewTime(now), namespace})
		if err == nil && size(memory.Key, string(value)) > capacity {
			err = fmt.Errorf("%w %q: the outputs for key %q take %d KiB, which no ConfigMap can hold", ErrUnusable, cache, memory.Key,
				len(value)>>10)
		}
		if err = cmp.Or(checkKey(cache, memory.Key), err); err != nil {
			refused = cmp.Or(refused, err)
			continue
		}
		added[memory.Key] = string(value)
	}
	if len(added) == 0 {
		return refused
	}
	turn := &c.writing[maphash.String(c.seed, cache)%uint64(len(c.writing))]
	turn.Lock()
	defer turn.Unlock()
	raced := func(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }
	return cmp.Or(retry.OnError(retry.DefaultRetry, raced, func() error { return c.write(ctx, namespace, cache, added) }), refused)
}

func (c *Caches) write(ctx context.Context, namespace, cache string, entries map[string]string) error {
	configMap, err := c.get(ctx, cache)
	if err != nil {
		return err
	}
	added := make(map[string]string, len(entries))
	for key, value := range entries {
		at := slot(configMap, namespace, key)
		added[at] = value
		lazymap.Set(&configMap.Data, at, value)
	}
	evict(configMap.Data, added)
	if configMap.ResourceVersion == "" {
		_, err = c.maps.Create(ctx, configMap, metav1.CreateOptions{})
	} else {
		_, err = c.maps.Update(ctx, configMap, metav1.UpdateOptions{})
	}
	return classify(cache, err)
}

// get returns an empty cache, with no resource version, in place of one that does not exist.
func (c *Caches) get(ctx context.Context, cache string) (*corev1.ConfigMap, error) {
	if faults := validation.IsDNS1123Subdomain(cache); len(faults) > 0 {
		return nil, fmt.Errorf("%w %q: %s", ErrUnusable, cache, faults[0])
	}
	if cache == argoConfigMap || slices.Contains(c.reserved, cache) {
		return nil, fmt.Errorf("%w %q: the controller takes settings from the ConfigMap of that name", ErrUnusable, cache)
	}
	configMap, err := c.maps.Get(ctx, cache, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return &corev1.ConfigMap{
			ObjectMeta: metav1.ObjectMeta{Name: cache, Labels: map[string]string{workflow.LabelConfigMapType: cacheType}},
		}, nil
	case err != nil:
		return nil, classify(cache, err)
	case configMap.Labels[workflow.LabelConfigMapType] != cacheType:
		return nil, fmt.Errorf("%w %q: the ConfigMap of that name lacks the label %s=%s", ErrUnusable, cache,
			workflow.LabelConfigMapType, cacheType)
	}
	return configMap, nil
}

func classify(cache string, err error) error {
	switch {
	case err == nil:
		return nil
	case apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err) ||
		apierrors.IsRequestEntityTooLargeError(err):
		return fmt.Errorf("%w %q: %w", ErrUnusable, cache, err)
	}
	return fmt.Errorf("memoization cache %q: %w", cache, err)
}

func checkKey(cache, key string) error {
	if validKey.MatchString(key) {
		return nil
	}
	return fmt.Errorf("%w %q: invalid cache key %.300q: use up to 253 letters, digits and hyphens, and start with no hyphen",
		ErrUnusable, cache, key)
}

// size counts the key twice, as the map's managed fields repeat it.
func size(key, value string) int { return 2*len(key) + len(value) + 16 }

// evict makes the entries fit. Malformed ones go first, and those just added last.
func evict(entries, added map[string]string) {
	total := 0
	for key, value := range entries {
		total += size(key, value)
	}
	if total <= capacity {
		return
	}
	lastHits := map[string]time.Time{}
	for key, value := range entries {
		if _, isFresh := added[key]; !isFresh {
			var times struct {
				LastHitAt metav1.Time `json:"lastHitTimestamp"`
			}
			_ = json.Unmarshal([]byte(value), &times) // a fault leaves the zero time
			lastHits[key] = times.LastHitAt.Time
		}
	}
	oldestFirst := slices.SortedFunc(maps.Keys(lastHits), func(a, b string) int {
		return cmp.Or(lastHits[a].Compare(lastHits[b]), cmp.Compare(a, b))
	})
	for _, key := range slices.AppendSeq(oldestFirst, maps.Keys(added)) {
		if total <= capacity {
			return
		}
		total -= size(key, entries[key])
		delete(entries, key)
	}
}

// annotationShared, set to "true" on a cache, lets each namespace use what the others have saved in it.
const annotationShared = "tiphys.io/shared"

// slot returns the key of the map under which a namespace has its entry for a key.
//
// That is the key itself, where Argo looks, unless another namespace has taken it. An entry
// that names no namespace is Argo's, and serves all. No key of a workflow's has a dot.
func slot(cache *corev1.ConfigMap, namespace, key string) string {
	if cache.Annotations[annotationShared] == "true" {
		return key
	}
	own := namespace + "." + key
	if len(own) > validation.DNS1123SubdomainMaxLength {
		own = fmt.Sprintf("%s.%x.sha256", namespace, sha256.Sum256([]byte(key)))
	}
	var first struct {
		Namespace string `json:"namespace"`
	}
	_ = json.Unmarshal([]byte(cache.Data[key]), &first) // a malformed entry is nobody's
	if _, has := cache.Data[own]; has || first.Namespace != "" && first.Namespace != namespace {
		return own
	}
	return key
}
