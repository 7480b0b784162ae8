// Package entrypoint learns what an image runs, without making a worker wait for a registry.
package entrypoint

import (
	"context"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/cache"

	"github.com/tiphys-io/tiphys/workflow/engine"
)

// Resolver looks an image up with the credentials that a pod of the namespace would use.
type Resolver func(ctx context.Context, namespace string, need engine.EntrypointNeed) engine.Entrypoint

const (
	cacheSize = 4096
	// A tag can move, so an answer is trusted only for so long.
	answerTTL  = 5 * time.Minute
	failureTTL = 10 * time.Second
	timeout    = time.Minute
	// maxLookups bounds the requests to registries that are under way at once.
	maxLookups = 16
)

// Cache runs lookups in the background, one for each question, and keeps their answers.
type Cache struct {
	resolve Resolver
	answers *cache.LRUExpireCache
	slots   chan struct{}

	mu      sync.Mutex
	waiters map[question]map[string]func()
}

// question includes the credentials, so that no namespace learns of another's private image.
type question struct{ namespace, image, serviceAccount, pullSecrets string }

// NewCache returns an empty cache.
func NewCache(resolve Resolver) *Cache {
	return &Cache{
		resolve: resolve, answers: cache.NewLRUExpireCache(cacheSize),
		slots: make(chan struct{}, maxLookups), waiters: map[question]map[string]func(){},
	}
}

// Get returns the answer if it is known. If not, it starts the lookup, and calls
// ready, once for each distinct asker, when it is worth asking again.
func (c *Cache) Get(ctx context.Context, namespace string, need engine.EntrypointNeed, asker string, ready func()) (engine.Entrypoint, bool) {
	q := question{namespace, need.Image, need.ServiceAccountName, strings.Join(need.PullSecrets, "/")}
	c.mu.Lock()
	defer c.mu.Unlock()
	cached, _ := c.answers.Get(q)
	if answer, ok := cached.(engine.Entrypoint); ok {
		return answer, true
	}
	if c.waiters[q] == nil {
		c.waiters[q] = map[string]func(){}
		go c.lookUp(context.WithoutCancel(ctx), q, need)
	}
	c.waiters[q][asker] = ready
	return engine.Entrypoint{}, false
}

func (c *Cache) lookUp(ctx context.Context, q question, need engine.EntrypointNeed) {
	c.slots <- struct{}{}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	answer := c.resolve(ctx, q.namespace, need)
	cancel()
	<-c.slots

	ttl := answerTTL
	if answer.Err != nil {
		ttl = failureTTL
	}
	c.mu.Lock()
	c.answers.Add(q, answer, ttl)
	waiters := c.waiters[q]
	delete(c.waiters, q)
	c.mu.Unlock()
	for _, ready := range waiters {
		ready()
	}
}
