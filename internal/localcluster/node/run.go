package node

import (
	"context"
	"math"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// shutdownGrace caps every grace period when the node itself stops.
const shutdownGrace = 2 * time.Second

// A podRun takes a bound pod's containers from start to finish. Only its own goroutine touches it.
type podRun struct {
	*worker
	bound      *corev1.Pod
	containers []*container // Init containers first.
	volumes    map[string]volume
	hasAccount bool // The service account's files are written.
	exits      chan exit
	probed     chan probeResult
	pulled     <-chan error // Not nil while images are being pulled.

	startTime       metav1.Time
	observed        int64 // The generation of the pod that it has last acted on.
	conditions      []corev1.PodCondition
	reason, message string // Why the node failed the pod, if it did.

	blocked bool      // A container waits for an object that it refers to.
	killAt  time.Time // Set once the pod is stopping, after which nothing starts.
	killed  bool
}

func newPodRun(w *worker, pod *corev1.Pod) *podRun {
	r := &podRun{
		worker:     w,
		bound:      pod,
		containers: containersOf(pod),
		volumes:    map[string]volume{},
		exits:      make(chan exit),
		probed:     make(chan probeResult),
		startTime:  ptr.Deref(pod.Status.StartTime, metav1.Now()),
	}
	if err := checkSupported(pod); err != nil {
		r.fail("Unsupported", err.Error(), 0)
	}
	if pod.DeletionTimestamp != nil {
		r.stop(0)
	}
	return r
}

// run returns when no process is left and the outcome is stored, or cannot be.
func (r *podRun) run(ctx context.Context) {
	reporter := startReporter(ctx, r.worker)
	defer reporter.close()
	pulling, stopPulls := context.WithCancel(ctx)
	defer stopPulls()
	r.startPulls(pulling)
	for {
		r.stopIfDue(ctx)
		r.advance(ctx)
		status := r.status()
		reporter.report(status)
		if isFinished(status.Phase) {
			return
		}
		if ctx.Err() != nil && !r.dir.hasStarted() {
			return // It has done nothing yet, so it may run when the node is back.
		}
		r.await(ctx)
	}
}

// stopIfDue stops the pod if its work is over, its deadline has passed, it is deleted or the node is stopping.
func (r *podRun) stopIfDue(ctx context.Context) {
	pod := r.pod.Load()
	if !r.stopping() && !r.workIsOver() {
		r.observed = pod.Generation
	}
	grace := seconds(ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds))
	if r.workIsOver() {
		r.stop(grace) // Only sidecars can be left.
	}
	if deadline, ok := r.deadline(); ok && !time.Now().Before(deadline) {
		r.fail("DeadlineExceeded", "Pod was active on the node longer than the specified deadline", grace)
	}
	if pod.DeletionTimestamp != nil {
		r.stop(seconds(ptr.Deref(pod.DeletionGracePeriodSeconds, 0)))
	}
	if isClosed(r.gone) {
		r.stop(0)
	}
	if ctx.Err() != nil && r.dir.hasStarted() {
		r.fail(reasonShutdown, messageShutdown, min(grace, shutdownGrace))
	}
	if r.stopping() && !r.killed && !time.Now().Before(r.killAt) {
		r.killed = true
		r.signal(syscall.SIGKILL)
	}
}

// fail stops the pod and, unless it was stopping already, makes it fail whatever its exit codes.
func (r *podRun) fail(reason, message string, grace time.Duration) {
	if !r.stopping() {
		r.reason, r.message = reason, message
	}
	r.stop(grace)
}

// stop asks the containers to end. Later calls can only shorten the grace period.
func (r *podRun) stop(grace time.Duration) {
	killAt := time.Now().Add(grace)
	if !r.stopping() {
		r.signal(syscall.SIGTERM)
		r.killAt = killAt
	} else if killAt.Before(r.killAt) {
		r.killAt = killAt
	}
}

func (r *podRun) stopping() bool { return !r.killAt.IsZero() }

func (r *podRun) signal(sig syscall.Signal) {
	for _, c := range r.containers {
		if c.running() {
			c.process.Signal(sig)
		}
	}
}

func (r *podRun) deadline() (time.Time, bool) {
	limit := r.pod.Load().Spec.ActiveDeadlineSeconds
	return r.startTime.Add(seconds(ptr.Deref(limit, 0))), limit != nil
}

// advance starts every container whose turn has come.
func (r *podRun) advance(ctx context.Context) {
	r.blocked = false
	if r.stopping() || ctx.Err() != nil || r.pulled != nil {
		return
	}
	for _, c := range r.containers {
		if c.waiting() {
			r.start(ctx, c)
			r.blocked = r.blocked || c.waiting()
		}
		if !c.letsNextStart() {
			break
		}
	}
	if r.workIsOver() {
		r.stopIfDue(ctx) // A container failed to start, so no exit will prompt this.
	}
}

// workIsOver tells whether an init container has failed or all main containers have ended.
func (r *podRun) workIsOver() bool {
	for _, c := range r.containers {
		switch {
		case c.role == roleInit && c.ended() && !c.succeeded():
			return true
		case c.role == roleMain && !c.ended():
			return false
		}
	}
	return true
}

// await blocks until there may be something new to do.
func (r *podRun) await(ctx context.Context) {
	var timer, retry <-chan time.Time
	if deadline, ok := r.deadline(); ok && !r.stopping() {
		timer = time.After(time.Until(deadline))
	} else if r.stopping() && !r.killed {
		timer = time.After(time.Until(r.killAt))
	}
	var dependencyChanged, gone, shutdown <-chan struct{}
	if r.blocked {
		// The timer is for a failed read, which no event may follow.
		dependencyChanged = r.dependencyChanged
		retry = time.After(maxRetryDelay)
	}
	if !r.killed {
		gone = r.gone
	}
	if !r.stopping() || !r.killed && time.Until(r.killAt) > shutdownGrace {
		shutdown = ctx.Done()
	}
	select {
	case e := <-r.exits:
		e.container.finish(e.state)
	case p := <-r.probed:
		p.container.health = p.health
	case err := <-r.pulled:
		r.pulled = nil
		if err != nil && ctx.Err() == nil {
			r.fail(reasonPullFailed, err.Error(), 0)
		}
	case <-r.podChanged:
	case <-dependencyChanged:
	case <-timer:
	case <-retry:
	case <-gone:
	case <-shutdown:
	}
}

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

// seconds converts without overflow.
func seconds(n int64) time.Duration {
	return time.Duration(min(n, math.MaxInt32)) * time.Second
}
