package lease

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// ErrLost is what every call gets once the fence has closed.
var ErrLost = errors.New("lost the leader lease")

// Fence stops a leader's API calls once its lease may have gone to another, and never opens again.
//
// The elector counts its deadline from the first renewal that fails. So a process that was paused
// would work on for that long beside its successor, and create pods that have already run.
type Fence struct {
	// closed ends when the fence closes.
	closed context.Context
	// Close may be called more than once.
	Close context.CancelFunc

	mu sync.Mutex
	// until is zero before the first term, and so always without leader election.
	until time.Time
}

func NewFence() *Fence {
	closed, cancel := context.WithCancel(context.Background())
	return &Fence{closed: closed, Close: cancel}
}

func (f *Fence) deadline() time.Time {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.until
}

// Check returns ErrLost once the fence has closed.
func (f *Fence) Check() error {
	// The wall clock counts too, because the monotonic one stands still while a machine is suspended.
	now := time.Now()
	if until := f.deadline(); !until.IsZero() && (now.After(until) || now.Round(0).After(until)) {
		f.Close()
	}
	if f.closed.Err() != nil {
		return ErrLost
	}
	return nil
}

// Admit is the apicall.Interceptor that puts the fence in front of a transport.
func (f *Fence) Admit(next http.RoundTripper, request *http.Request) (*http.Response, error) {
	hasBody := request.Body != nil && request.Body != http.NoBody
	if err := f.Check(); err != nil {
		if hasBody {
			_ = request.Body.Close() // it was never read
		}
		return nil, err
	}
	if !hasBody {
		return next.RoundTrip(request)
	}
	// A write may yet wait for a connection, so the last look is taken as its body goes out.
	fenced := *request
	fenced.Body = fencedBody{request.Body, f}
	if request.GetBody != nil {
		fenced.GetBody = func() (io.ReadCloser, error) {
			body, err := request.GetBody()
			return fencedBody{body, f}, err
		}
	}
	return next.RoundTrip(&fenced)
}

type fencedBody struct {
	io.ReadCloser
	fence *Fence
}

func (b fencedBody) Read(buffer []byte) (int, error) {
	if err := b.fence.Check(); err != nil {
		return 0, err
	}
	return b.ReadCloser.Read(buffer)
}

// fencedLock holds the fence open for a while after each write of the lease.
type fencedLock struct {
	resourcelock.Interface
	fence *Fence
	open  time.Duration
}

// Get ends a term that another has interrupted, which the elector would resume with stale caches.
func (l fencedLock) Get(ctx context.Context) (*resourcelock.LeaderElectionRecord, []byte, error) {
	record, raw, err := l.Interface.Get(ctx)
	if err == nil && record.HolderIdentity != l.Identity() && !l.fence.deadline().IsZero() {
		l.fence.Close()
	}
	return record, raw, err
}

func (l fencedLock) Create(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.renew(func() error { return l.Interface.Create(ctx, record) })
}

func (l fencedLock) Update(ctx context.Context, record resourcelock.LeaderElectionRecord) error {
	return l.renew(func() error { return l.Interface.Update(ctx, record) })
}

// renew counts from before the write, as no rival can have started to count earlier.
func (l fencedLock) renew(write func() error) error {
	start := time.Now()
	if err := l.fence.Check(); err != nil {
		return err
	}
	if err := write(); err != nil {
		return err
	}
	l.fence.mu.Lock()
	defer l.fence.mu.Unlock()
	l.fence.until = start.Add(l.open)
	return nil
}
