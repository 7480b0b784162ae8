package fair

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"
)

const testPatience = time.Second

// bench holds on to whatever a scheduler starts.
type bench struct {
	*Scheduler[Flow]
	mu      sync.Mutex
	started []Flow
	done    []func()
}

func newBench(slots int) *bench {
	b := &bench{}
	b.Scheduler = NewScheduler(slots, testPatience, func(flow Flow, done func()) {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.started, b.done = append(b.started, flow), append(b.done, done)
	})
	return b
}

func (b *bench) add(namespace, name string, count int) {
	for range count {
		b.Add(Flow{namespace, name}, Flow{namespace, name})
	}
}

func (b *bench) want(t *testing.T, want map[string]int) {
	t.Helper()
	synctest.Wait()
	b.mu.Lock()
	defer b.mu.Unlock()
	got := map[string]int{}
	for _, flow := range b.started {
		got[flow.Namespace+flow.Name]++
	}
	if !maps.Equal(got, want) {
		t.Errorf("started %v, want %v", got, want)
	}
}

func TestNamespacesTakeTurnsAndSoDoTheirFlows(t *testing.T) {
	b := newBench(0)
	b.add("a", "1", 3)
	b.add("a", "2", 2)
	b.add("b", "1", 3)
	b.patience = 0
	b.Resize(1)
	var order []string
	for i := 0; i < len(b.started); i++ {
		order = append(order, b.started[i].Namespace+b.started[i].Name)
		b.done[i]()
	}
	if got, want := strings.Join(order, " "), "a1 b1 a2 b1 a1 b1 a2 a1"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if len(b.root.members) > 0 || b.recent.Len() > 0 {
		t.Error("finished work is remembered")
	}
}

func TestAFreeSlotGoesToWhoeverHoldsFewest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(8)
		b.add("a", "", 100)
		b.add("b", "", 100)
		b.want(t, map[string]int{"a": 8})
		for i := range 4 {
			b.done[i]()
		}
		b.want(t, map[string]int{"a": 8, "b": 4})
	})
}

func TestHungWorkKeepsNobodyFromTheirShare(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBench(12)
		b.add("a", "1", 100)
		b.add("b", "", 100)
		time.Sleep(testPatience - 1)
		b.want(t, map[string]int{"a1": 12})
		time.Sleep(time.Nanosecond)
		b.want(t, map[string]int{"a1": 12, "b": 6})
		b.add("c", "", 100)
		b.add("a", "2", 100)
		time.Sleep(time.Hour)
		b.want(t, map[string]int{"a1": 12, "b": 6, "c": 4, "a2": 2})
	})
}

func TestHungWorkIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		flows, namespaces := newBench(4), newBench(4)
		for i := range 1000 {
			flows.add("a", fmt.Sprint(i), 1)
			namespaces.add(fmt.Sprint(i), "", 1)
		}
		time.Sleep(time.Hour)
		synctest.Wait()
		if len(flows.started) != 4 || len(namespaces.started) != 4*MaxStretch {
			t.Errorf("one namespace has %d under way, and a thousand have %d", len(flows.started), len(namespaces.started))
		}
	})
}

func TestAnAbandonedWaitLosesNoSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slots := NewSlots(1, 0)
		release, _ := slots.Acquire(t.Context())
		brief, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := slots.Acquire(brief); err == nil {
			t.Fatal("one slot was given twice")
		}
		release()
		if _, err := slots.Acquire(t.Context()); err != nil {
			t.Fatal(err)
		}
	})
}

func TestARateLimitServesANamespaceAheadOfAnothersBacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter, start := NewLimiter(rate.NewLimiter(1, 1).Wait), time.Now()
		var busy sync.WaitGroup
		for range 100 {
			busy.Go(func() { _ = limiter.Wait(WithFlow(t.Context(), Flow{Namespace: "busy"})) })
		}
		synctest.Wait()
		if err := limiter.Wait(WithFlow(t.Context(), Flow{Namespace: "other"})); err != nil || time.Since(start) > 3*time.Second {
			t.Errorf("waited %s behind a backlog of 100 s: %v", time.Since(start), err)
		}
		busy.Wait()
		if took := time.Since(start); took != 100*time.Second {
			t.Errorf("101 calls at one a second took %s", took)
		}
	})
}

func TestAWindowKeepsTheServerBusyAndItsQueueShort(t *testing.T) {
	const calls, service = 2000, 2 * time.Millisecond
	for name, server := range map[string]struct {
		cores    int
		distance time.Duration
		// maxQueue is the most calls that may wait in the server, on average.
		maxQueue float64
	}{
		"small and near": {2, 0, 2},
		"large and near": {64, 0, 0},
		"small and far":  {2, 10 * time.Millisecond, 2},
		"large and far":  {64, 50 * time.Millisecond, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			window, cores, start := NewWindow(), make(chan struct{}, server.cores), time.Now()
			var queued atomic.Int64
			var callers sync.WaitGroup
			for range calls {
				leave, _ := window.Enter(t.Context())
				callers.Go(func() {
					defer leave()
					began := time.Now()
					cores <- struct{}{}
					queued.Add(int64(time.Since(began)))
					time.Sleep(service)
					<-cores
					time.Sleep(server.distance)
					window.Observe(time.Since(began))
				})
			}
			callers.Wait()
			took := time.Since(start)
			ideal := calls * max(service/time.Duration(server.cores), (service+server.distance)/MaxWindow)
			if queue := float64(queued.Load()) / float64(took); took > ideal*11/10 || queue > server.maxQueue {
				t.Errorf("%s: took %s where %s would do, with %.1f calls waiting", name, took, ideal, queue)
			}
		})
	}
}
