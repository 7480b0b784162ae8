package node

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
)

func postStartHook(c *corev1.Container) *corev1.LifecycleHandler {
	if c.Lifecycle == nil {
		return nil
	}
	return c.Lifecycle.PostStart
}

// runHook reports whether a hook has succeeded. As under a kubelet it has no timeout, and any HTTP status will do.
func (p prober) runHook(ctx context.Context, hook *corev1.LifecycleHandler) bool {
	switch {
	case hook.Exec != nil:
		code, err := p.process.Exec(ctx, hook.Exec.Command, nil, nil, nil)
		return err == nil && code == 0
	case hook.HTTPGet != nil:
		return p.statusOf(ctx, hook.HTTPGet) != 0
	case hook.Sleep != nil:
		select {
		case <-time.After(seconds(hook.Sleep.Seconds)):
			return true
		case <-ctx.Done():
		}
	}
	return false
}
