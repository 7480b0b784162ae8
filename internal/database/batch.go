package database

import (
	"context"
	"sync"
	"time"
)

const (
	maxBatch      = 128
	maxBatchBytes = 1 << 20
)

// A batcher lets concurrent callers share a transaction, and so a wait for the disk. It writes one batch at a time, in order.
type batcher[T any] struct {
	db    *DB
	write func(context.Context, []T) error

	mu      sync.Mutex
	waiting []*batched[T]
	// began is when the batch under way did, or zero if there is none. took is the time of the last.
	began time.Time
	took  time.Duration
}

type batched[T any] struct {
	item T
	size int
	// abandoned is closed if its caller has left, and result takes one value.
	abandoned <-chan struct{}
	result    chan error
}

// put returns once the item is committed. If ctx ends first, it may be committed all the same.
func (b *batcher[T]) put(ctx context.Context, item T, size int) error {
	entry := &batched[T]{item: item, size: size, abandoned: ctx.Done(), result: make(chan error, 1)}
	b.mu.Lock()
	b.waiting = append(b.waiting, entry)
	if b.began.IsZero() {
		b.began = time.Now()
		go b.drain()
	}
	b.mu.Unlock()
	select {
	case err := <-entry.result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// latency is how long the last batch took, or the one under way has taken if that is longer.
func (b *batcher[T]) latency() time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.began.IsZero() {
		return b.took
	}
	return max(b.took, time.Since(b.began))
}

func (b *batcher[T]) drain() {
	for batch := b.next(); batch != nil; batch = b.next() {
		start := time.Now()
		b.commit(batch)
		b.mu.Lock()
		b.took = time.Since(start)
		b.mu.Unlock()
	}
}

// next returns nil once nothing waits, and then the next put starts another drain.
func (b *batcher[T]) next() (batch []*batched[T]) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for size := 0; len(b.waiting) > 0 && len(batch) < maxBatch; {
		entry := b.waiting[0]
		if size += entry.size; size > maxBatchBytes && len(batch) > 0 {
			break
		}
		b.waiting[0], b.waiting = nil, b.waiting[1:]
		select {
		case <-entry.abandoned:
		default:
			batch = append(batch, entry)
		}
	}
	b.began = time.Now()
	if batch == nil {
		b.began = time.Time{}
	}
	return batch
}

// commit keeps an item that the database refuses from failing the others.
func (b *batcher[T]) commit(batch []*batched[T]) {
	items := make([]T, len(batch))
	for i, entry := range batch {
		items[i] = entry.item
	}
	err := b.write(context.Background(), items)
	if len(batch) > 1 && b.db.Refused(err) {
		b.commit(batch[:len(batch)/2])
		b.commit(batch[len(batch)/2:])
		return
	}
	for _, entry := range batch {
		entry.result <- err
	}
}
