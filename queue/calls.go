package queue

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	utilcache "k8s.io/apimachinery/pkg/util/cache"

	"github.com/tiphys-io/tiphys/internal/base/fair"
)

const (
	callTimeout = 30 * time.Second
	// windowPatience is how long a write waits for those of its workflow's other pods, which may hang.
	windowPatience = time.Second
)

// call makes one API call within the rate limit.
func (c *PodCleanup) call(ctx context.Context, request func(context.Context) error) error {
	if err := c.limiter.Wait(ctx); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return request(ctx)
}

// write is call for a change to a pod. A wide workflow has only as many in flight as the API server keeps up with.
func (c *PodCleanup) write(ctx context.Context, t task, request func(context.Context) error) error {
	window, done := c.windows.use(t.owner)
	defer done()
	waiting, cancel := context.WithTimeout(ctx, windowPatience)
	defer cancel()
	if leave, err := window.Enter(waiting); err == nil {
		defer leave()
	}
	return c.call(ctx, func(ctx context.Context) error {
		start := time.Now()
		err := request(ctx)
		if err == nil {
			window.Observe(time.Since(start))
		}
		return err
	})
}

// windows has a window for each workflow whose pods are being written.
type windows struct {
	mu    sync.Mutex
	inUse map[types.UID]*sharedWindow
	// resting keeps the windows that have been filled, and so what they know of the API server, between bursts of writes.
	resting *utilcache.Expiring
}

type sharedWindow struct {
	*fair.Window
	users  int
	filled bool
}

func newWindows() *windows {
	return &windows{inUse: map[types.UID]*sharedWindow{}, resting: utilcache.NewExpiring()}
}

func (w *windows) use(owner types.UID) (window *fair.Window, done func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	shared := w.inUse[owner]
	if shared == nil {
		if resting, ok := w.resting.Get(owner); ok {
			shared = resting.(*sharedWindow)
		} else {
			shared = &sharedWindow{Window: fair.NewWindow()}
		}
		w.inUse[owner] = shared
	}
	shared.users++
	shared.filled = shared.filled || shared.users > fair.MinWindow
	return shared.Window, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if shared.users--; shared.users > 0 {
			return
		}
		delete(w.inUse, owner)
		if shared.filled {
			w.resting.Set(owner, shared, expiry)
		}
	}
}
