package queue

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	logtest "github.com/sirupsen/logrus/hooks/test"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/internal/base/fair"
)

func testConfig(workers int) Config {
	log, _ := logtest.NewNullLogger()
	return Config{Name: "test", Workers: workers, Log: log}
}

func oneFlow[K comparable](K) fair.Flow { return fair.Flow{} }

func TestFailuresAndPanicsBackOffWithoutDelayingNewKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, start := New(testConfig(1), oneFlow[string]), time.Now()
		calls := make(chan time.Duration, 4)
		var tries int
		var fresh time.Duration
		go q.Run(t.Context(), func(_ context.Context, key string) error {
			if key == "fresh" {
				fresh = time.Since(start)
				return nil
			}
			calls <- time.Since(start)
			switch tries++; tries {
			case 1:
				return errors.New("failed")
			case 2:
				panic("panicked")
			}
			return nil
		})
		q.Add("flaky")
		q.Add("fresh")
		time.Sleep(time.Hour)
		synctest.Wait()
		if len(calls) != 3 || fresh != 0 {
			t.Fatalf("%d calls for the flaky key; the fresh one waited %s", len(calls), fresh)
		}
		for _, want := range []time.Duration{0, minBackoff, 3 * minBackoff} {
			if got := <-calls; got != want {
				t.Errorf("called after %s, want %s", got, want)
			}
		}
	})
}

func TestRunWaitsForTheCallUnderWayAndDropsTheBacklog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := New(testConfig(1), oneFlow[int])
		for key := range 3 {
			q.Add(key)
		}
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var done int
		q.Run(ctx, func(context.Context, int) error {
			cancel()
			time.Sleep(time.Second)
			done++
			return nil
		})
		if done != 1 {
			t.Errorf("%d calls were done when Run returned, want 1", done)
		}
	})
}

func TestANamespaceWithAHungBacklogDelaysNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const workers = 4
		q, start := New(testConfig(workers), ByNamespace), time.Now()
		var hung atomic.Int32
		served := make(chan time.Duration)
		for i := range 100_000 {
			q.Add(cache.NewObjectName("hung", fmt.Sprint(i)))
		}
		go q.Run(t.Context(), func(ctx context.Context, key cache.ObjectName) error {
			if key.Namespace == "hung" {
				hung.Add(1)
				<-ctx.Done()
			} else {
				served <- time.Since(start)
			}
			return ctx.Err()
		})
		synctest.Wait()
		for _, name := range []string{"first", "second"} {
			q.Add(cache.NewObjectName("other", name))
			if waited := <-served; waited != patience {
				t.Errorf("the %s key was served after %s, want %s", name, waited, patience)
			}
		}
		time.Sleep(time.Hour)
		if hung.Load() != workers {
			t.Errorf("the hung namespace has %d workers, want %d", hung.Load(), workers)
		}
	})
}

func TestAKeyThatIsAddedDuringItsCallGetsOneMoreAfterIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, start := New(testConfig(4), oneFlow[int]), time.Now()
		calls := make(chan time.Duration, 4)
		go q.Run(t.Context(), func(ctx context.Context, _ int) error {
			calls <- time.Since(start)
			time.Sleep(time.Second)
			return ctx.Err()
		})
		for range 3 {
			q.Add(1)
			synctest.Wait()
		}
		time.Sleep(time.Hour)
		if len(calls) != 2 || <-calls != 0 || <-calls != time.Second {
			t.Error("want one call at once, and one when that is over")
		}
	})
}
