package node

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
)

const (
	// debounceTime is how long a status that is not final waits for a newer one. A quick pod thus
	// costs a single write, and an outcome is never delayed.
	debounceTime = 200 * time.Millisecond
	// flushTime is how long writes go on after the node is told to stop.
	flushTime = shutdownGrace + time.Second
)

// A reporter writes a pod's status in the background, so that a slow API server delays no signal.
type reporter struct {
	latest chan corev1.PodStatus // Holds at most the one status that is not yet taken.
	last   corev1.PodStatus
	done   chan struct{}
}

func startReporter(ctx context.Context, w *worker) *reporter {
	r := &reporter{latest: make(chan corev1.PodStatus, 1), done: make(chan struct{})}
	go func() {
		defer close(r.done)
		writeCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
		defer cancel()
		defer context.AfterFunc(ctx, func() { time.AfterFunc(flushTime, cancel) })()
		for status := range r.latest {
			w.writeStatus(writeCtx, r.debounce(status))
		}
	}()
	return r
}

func (r *reporter) debounce(status corev1.PodStatus) corev1.PodStatus {
	timeout := time.After(debounceTime)
	for !isFinished(status.Phase) {
		select {
		case newer, ok := <-r.latest:
			if !ok {
				return status
			}
			status = newer
		case <-timeout:
			return status
		}
	}
	return status
}

// report never blocks. It and close must be called from one goroutine.
func (r *reporter) report(status corev1.PodStatus) {
	if equality.Semantic.DeepEqual(status, r.last) {
		return
	}
	r.last = status
	select {
	case <-r.latest:
	default:
	}
	r.latest <- status
}

// close waits for the last status to be written.
func (r *reporter) close() {
	close(r.latest)
	<-r.done
}
