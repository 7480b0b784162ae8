package podcontrol

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/internal/config"
)

func TestNamespacesTakeTurnsAtTheLimitOnCreates(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const backlog = 100
		woken, start := make(chan cache.ObjectName), time.Now()
		b := newBucket(config.RateLimit{Limit: 1, Burst: 1}, func(name cache.ObjectName) { woken <- name })
		for i := range 1 + backlog {
			b.take(1, cache.NewObjectName("busy", fmt.Sprint(i)), nil)
		}
		other := cache.NewObjectName("other", "wf")
		_, ticket := b.take(1, other, nil)
		if taken, kept := b.take(1, other, ticket); taken != 0 || kept != ticket {
			t.Fatalf("a ticket that is not granted yet is worth %d pods", taken)
		}
		for turn := 1; turn <= backlog+1; turn++ {
			if <-woken != other {
				continue
			}
			if taken, _ := b.take(1, other, ticket); taken != 1 || turn > 3 {
				t.Errorf("the other namespace may create %d pods in turn %d", taken, turn)
			}
		}
		if took := time.Since(start); took != (backlog+1)*time.Second {
			t.Errorf("%d tokens at one a second took %s", backlog+1, took)
		}
	})
}
