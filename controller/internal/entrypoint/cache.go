// Package entrypoint learns what an image runs, without making a worker wait for a registry.
package entrypoint

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"k8s.io/utils/clock"
	"k8s.io/utils/lru"

	"github.com/tiphys-io/tiphys/internal/base/fair"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
)

// Resolver looks an image up with the credentials that a pod of the namespace would use.
type Resolver func(ctx context.Context, namespace string, need facts.EntrypointNeed) facts.Entrypoint

const (
	cacheSize = 4096
	// A tag can move, so after this long the registry is asked whether it has.
	answerTTL  = 5 * time.Minute
	failureTTL = 10 * time.Second
	timeout    = time.Minute
	// The pause after a retryable failure doubles from minBackoff to maxBackoff.
	minBackoff = 2 * time.Second
	maxBackoff = 5 * time.Minute
	// maxLookups bounds the requests to registries that are under way at once. After patience, one no longer holds up another namespace.
	maxLookups = 16
	patience   = 250 * time.Millisecond
)

// Cache runs lookups in the background, one for each question, and keeps their answers.
type Cache struct {
	resolve Resolver
	clock   clock.PassiveClock
	// answers holds an entry for each question.
	answers *lru.Cache
	slots   *fair.Slots
	// A lookup is shared, so it ends with the cache rather than with whoever asked first.
	lifetime context.Context
	cancel   context.CancelFunc
	lookups  sync.WaitGroup

	mu      sync.Mutex
	waiters map[question]map[string]func()
}

// question includes the credentials, so that no namespace learns of another's private image.
type question struct{ namespace, image, serviceAccount, pullSecrets string }

// entry is an answer. It is kept after it has expired, in case the registry is then out of reach.
type entry struct {
	answer  facts.Entrypoint
	expires time.Time
	// backoff is the pause that followed the latest lookup, if that failed for a retryable cause.
	backoff time.Duration
}

func NewCache(resolve Resolver) *Cache {
	lifetime, cancel := context.WithCancel(context.Background())
	return &Cache{
		resolve: resolve, clock: clock.RealClock{}, answers: lru.New(cacheSize), lifetime: lifetime, cancel: cancel,
		slots: fair.NewSlots(maxLookups, patience), waiters: map[question]map[string]func(){},
	}
}

// Close ends the lookups that are under way, and waits for them. It must come after the last call to Get.
func (c *Cache) Close() {
	c.cancel()
	c.lookups.Wait()
}

// Get returns the answer if it is known. If not, it starts the lookup, and calls
// ready, once for each distinct asker, when it is worth asking again.
func (c *Cache) Get(namespace string, need facts.EntrypointNeed, asker string, ready func()) (facts.Entrypoint, bool) {
	q := question{namespace, need.Image, need.ServiceAccountName, strings.Join(need.PullSecrets, "/")}
	c.mu.Lock()
	defer c.mu.Unlock()
	if cached := c.cached(q); cached != nil && c.clock.Now().Before(cached.expires) {
		return cached.answer, true
	}
	if c.waiters[q] == nil {
		c.waiters[q] = map[string]func(){}
		c.lookups.Go(func() { c.lookUp(q, need) })
	}
	c.waiters[q][asker] = ready
	return facts.Entrypoint{}, false
}

func (c *Cache) cached(q question) *entry {
	item, _ := c.answers.Get(q)
	cached, _ := item.(*entry)
	return cached
}

// nextEntry decides what to say after a lookup, and for how long. last may be nil.
func nextEntry(last *entry, answer facts.Entrypoint, now time.Time) *entry {
	if answer.Err == nil {
		return &entry{answer: answer, expires: now.Add(answerTTL)}
	}
	failure, ok := errors.AsType[*facts.RegistryUnavailable](answer.Err)
	if !ok {
		return &entry{answer: answer, expires: now.Add(failureTTL)}
	}
	next := &entry{answer: answer, backoff: minBackoff}
	if last != nil {
		next.backoff = min(max(2*last.backoff, minBackoff), maxBackoff)
		if last.answer.Err == nil {
			next.answer = last.answer
		}
	}
	if earliest := now.Add(next.backoff); failure.RetryAt.Before(earliest) {
		failure.RetryAt = earliest
	}
	next.expires = failure.RetryAt
	return next
}

func (c *Cache) lookUp(q question, need facts.EntrypointNeed) {
	registry, _, _ := strings.Cut(q.image, "/") // or the first part of a name on Docker Hub
	ctx := fair.WithFlow(c.lifetime, fair.Flow{Namespace: q.namespace, Name: registry})
	release, err := c.slots.Acquire(ctx)
	if err != nil {
		return // the cache is closed
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	answer := c.ask(ctx, q.namespace, need)
	cancel()
	release()

	c.mu.Lock()
	c.answers.Add(q, nextEntry(c.cached(q), answer, c.clock.Now()))
	waiters := c.waiters[q]
	delete(c.waiters, q)
	c.mu.Unlock()
	for _, ready := range waiters {
		ready()
	}
}

// ask confines a panic, over whatever a registry has sent, to the one lookup.
func (c *Cache) ask(ctx context.Context, namespace string, need facts.EntrypointNeed) (answer facts.Entrypoint) {
	defer func() {
		if cause := recover(); cause != nil {
			answer = facts.Entrypoint{Err: fmt.Errorf("internal error, please report it: %v", cause)}
		}
	}()
	return c.resolve(ctx, namespace, need)
}
