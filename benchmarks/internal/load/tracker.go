package load

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tiphys-io/tiphys/benchmarks/internal/rig"
	"github.com/tiphys-io/tiphys/workflow"
)

// batch is a set of like workflows that are timed together. Its counters make
// every condition that a scenario waits on a constant-time test. The tracker's
// lock guards them.
type batch struct {
	jobs  []*job
	steps int

	completed                            int
	created, running, finished, released int
	// marked counts the workflows that are labelled as archived.
	marked int
	// succeeded counts the pods whose phase says so, which a real kubelet reports last of all.
	succeeded int
	// latencies has the seconds from submission to completion of each workflow.
	latencies []float64
}

func (b *batch) anyPod() bool      { return b.created > 0 }
func (b *batch) allComplete() bool { return b.completed == len(b.jobs) }
func (b *batch) allMarked() bool   { return b.marked == len(b.jobs) }
func (b *batch) allRunning() bool  { return b.running >= b.steps }
func (b *batch) allReleased() bool { return b.released >= b.steps }

// podRecord is what has been seen of one pod.
type podRecord struct {
	job                         *job
	running, finished, released bool
	succeeded                   bool
}

// tracker follows every workflow and pod of a trial, and fails the trial at the
// first event that a correct controller would not have caused.
type tracker struct {
	fail func(error)
	// onCreated and onFinished are called once for each pod, under the lock, and must not block.
	// nth counts the job's finished pods, this one included.
	onCreated  func(j *job, pod *corev1.Pod)
	onFinished func(j *job, pod *corev1.Pod, nth int)

	mu        sync.Mutex
	changed   *sync.Cond
	batches   []*batch
	jobs      map[string]*job
	pods      map[types.UID]*podRecord
	podNames  map[string]bool
	lastEvent time.Time
}

func newTracker(fail func(error)) *tracker {
	t := &tracker{
		fail:       fail,
		onCreated:  func(*job, *corev1.Pod) {},
		onFinished: func(*job, *corev1.Pod, int) {},
		jobs:       map[string]*job{},
		pods:       map[types.UID]*podRecord{},
		podNames:   map[string]bool{},
	}
	t.changed = sync.NewCond(&t.mu)
	return t
}

// expect announces count workflows of one shape.
func (t *tracker) expect(prefix string, count int, s shape) *batch {
	t.mu.Lock()
	defer t.mu.Unlock()
	b := &batch{steps: count * s.pods()}
	for range count {
		j := &job{shape: s, name: prefix + "-" + strconv.Itoa(len(t.jobs)), batch: b}
		t.jobs[j.name] = j
		b.jobs = append(b.jobs, j)
	}
	t.batches = append(t.batches, b)
	return b
}

// locked runs f under the lock.
func (t *tracker) locked(f func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	f()
}

// await blocks until done, which runs under the lock, returns true.
func (t *tracker) await(ctx context.Context, done func() bool) error {
	defer context.AfterFunc(ctx, func() { t.locked(t.changed.Broadcast) })()
	t.mu.Lock()
	defer t.mu.Unlock()
	for !done() && ctx.Err() == nil {
		t.changed.Wait()
	}
	return context.Cause(ctx)
}

// settle waits until nothing has happened for a while, and returns the time of the last event.
func (t *tracker) settle(ctx context.Context, quiet time.Duration) (time.Time, error) {
	for {
		var last time.Time
		t.locked(func() { last = t.lastEvent })
		remaining := quiet - time.Since(last)
		if remaining <= 0 {
			return last, nil
		}
		if err := rig.Sleep(ctx, remaining); err != nil {
			return last, err
		}
	}
}

// podsSucceeded reports whether each pod whose step has succeeded has that phase too.
func (t *tracker) podsSucceeded() bool {
	return !slices.ContainsFunc(t.batches, func(b *batch) bool { return b.succeeded < b.finished })
}

// observePhase takes a workflow's phase, as its label gives it.
func (t *tracker) observePhase(name string, phase workflow.Phase) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lastEvent = time.Now()
	j := t.jobs[name]
	if j == nil || j.phase == phase {
		return
	}
	switch {
	case j.phase.Finished():
		t.fail(fmt.Errorf("workflow %s went from %s to %q", name, j.phase, phase))
	case phase.Unsuccessful() && !j.oversized:
		t.fail(&unsuccessful{name, phase})
	case phase.Finished():
		j.batch.completed++
		j.batch.latencies = append(j.batch.latencies, time.Since(j.submitted).Seconds())
	}
	j.phase = phase
	t.changed.Broadcast()
}

// observeMarked takes a workflow that is labelled as archived.
func (t *tracker) observeMarked(name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if j := t.jobs[name]; j != nil && !j.marked {
		j.marked = true
		j.batch.marked++
		t.changed.Broadcast()
	}
}

// stepSucceeded goes by the containers too, for every contestant: a real kubelet reports their end before the pod's.
// The courier is no part of the step, and stays until its pod is released if it has a report to carry.
func stepSucceeded(pod *corev1.Pod) bool {
	statuses := pod.Status.ContainerStatuses
	unfinished := slices.ContainsFunc(statuses, func(s corev1.ContainerStatus) bool {
		return s.Name != workflow.CourierContainer && (s.State.Terminated == nil || s.State.Terminated.ExitCode != 0)
	})
	return pod.Status.Phase == corev1.PodSucceeded || len(statuses) > 0 && !unfinished
}

// observePod takes a version of a pod, or its deletion.
func (t *tracker) observePod(pod *corev1.Pod, deleted bool) {
	if workflow.IsAgentPod(pod) {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	defer t.changed.Broadcast()
	t.lastEvent = time.Now()
	record := t.pods[pod.UID]
	if record == nil {
		if record = t.admit(&pod.ObjectMeta); record == nil {
			return
		}
		t.onCreated(record.job, pod)
	}
	j := record.job
	if pod.Status.Phase == corev1.PodSucceeded && !record.succeeded {
		record.succeeded = true
		j.batch.succeeded++
	}
	switch phase := pod.Status.Phase; {
	case phase == corev1.PodFailed && !j.keepRunning:
		t.fail(fmt.Errorf("pod %s failed: %s", pod.Name, pod.Status.Message))
	case stepSucceeded(pod) && !record.finished:
		record.finished = true
		j.finished++
		j.batch.finished++
		t.onFinished(j, pod, j.finished)
	case phase == corev1.PodRunning && !record.running:
		record.running = true
		j.batch.running++
	}
	if !record.released && (deleted || !rig.HasFinalizer(&pod.ObjectMeta)) {
		if !record.finished && !j.keepRunning && !j.oversized {
			t.fail(fmt.Errorf("pod %s was released before it finished", pod.Name))
		}
		record.released = true
		j.batch.released++
	}
}

// admit records a pod seen for the first time, or fails the trial and returns nil.
func (t *tracker) admit(pod *metav1.ObjectMeta) *podRecord {
	j := t.jobs[pod.Labels[workflow.LabelWorkflow]]
	switch {
	case j == nil:
		t.fail(fmt.Errorf("pod %s belongs to no submitted workflow", pod.Name))
	case t.podNames[pod.Name]:
		t.fail(fmt.Errorf("a step ran twice: pod %s came back under a second UID", pod.Name))
	case j.created == j.pods() && !j.oversized:
		t.fail(fmt.Errorf("a step ran twice: pod %s is one more than the %d steps of workflow %s", pod.Name, j.pods(), j.name))
	case !rig.HasFinalizer(pod):
		t.fail(fmt.Errorf("pod %s was created without the finalizer", pod.Name))
	case j.slots > 0 && j.batch.created-j.batch.finished == j.slots:
		t.fail(fmt.Errorf("the semaphore was exceeded: pod %s was created while %d others had not finished", pod.Name, j.slots))
	default:
		record := &podRecord{job: j}
		j.podSeen = time.Now()
		t.pods[pod.UID] = record
		t.podNames[pod.Name] = true
		j.created++
		j.batch.created++
		if j.oversized { // It may start pods before it is refused, and must release those.
			j.batch.steps++
		}
		return record
	}
	return nil
}

// String gives the totals so far.
func (t *tracker) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	var completed, steps, released int
	for _, b := range t.batches {
		completed += b.completed
		steps += b.steps
		released += b.released
	}
	return fmt.Sprintf("%d/%d workflows complete, %d/%d pods created, %d released",
		completed, len(t.jobs), len(t.pods), steps, released)
}
