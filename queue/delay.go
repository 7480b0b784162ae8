package queue

import (
	"context"
	"time"
)

func (c *PodCleanup) delay(t task) time.Duration {
	if c.config.Delay == nil {
		return 0
	}
	return c.config.Delay(t.owner, t.pod)
}

// releaseLater stops a pod at once if need be, and puts off the removal of its finalizer.
func (c *PodCleanup) releaseLater(ctx context.Context, t task, delay time.Duration) error {
	switch t.stop {
	case hasten:
		c.runKillCommands(ctx, t)
	case expire, remove, purge:
		if err := c.stopPod(ctx, t); err != nil {
			return err
		}
	}
	t.stop = leaveAlone
	c.tasks.AddAfter(t, delay)
	return nil
}
