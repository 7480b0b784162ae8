package agentlinks

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// drainInterval also lets a reconcile that began before the drain hand its steps over.
const drainInterval = 500 * time.Millisecond

// Drain has no further step given to an agent. It returns once the answers to the others are stored, or ctx ends.
func (ls *Links) Drain(ctx context.Context) {
	ls.draining.Store(true)
	_ = wait.PollUntilContextCancel(ctx, drainInterval, false, func(context.Context) (bool, error) { // it fails only as ctx ends
		ls.mu.Lock()
		defer ls.mu.Unlock()
		for _, l := range ls.byWorkflow {
			if len(l.facts().Steps) > 0 {
				return false, nil
			}
		}
		return true, nil
	})
}
