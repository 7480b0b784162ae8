package queue

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	logtest "github.com/sirupsen/logrus/hooks/test"
)

func testConfig(workers int) Config {
	log, _ := logtest.NewNullLogger()
	return Config{Name: "test", Workers: workers, Log: log}
}

func TestFailuresAndPanicsBackOffWithoutDelayingNewKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, start := New[string](testConfig(1)), time.Now()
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
		q := New[int](testConfig(1))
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
