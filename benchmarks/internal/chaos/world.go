// Package chaos runs real controllers under faults, or under a long steady load, and judges what they did.
//
// It owns the workload, the faults and the checks. It knows the controller only as a
// process, and takes all its evidence from the API server's watch history and the database's tables.
package chaos

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tiphys-io/tiphys/benchmarks/internal/rig"
	"github.com/tiphys-io/tiphys/internal/testing/dbserver"
	"github.com/tiphys-io/tiphys/manifests"
	"github.com/tiphys-io/tiphys/workflow"
)

const (
	// collectEvery is slow enough that the controller often meets an orphan first.
	collectEvery = time.Second
	suspendedFor = time.Second
	maxShown     = 5
)

// Spec describes a run: of churn if that is set, and otherwise of faults.
type Spec struct {
	rig.Cluster
	Tiphys     string
	TiphysArgs []string
	Seed       uint64
	// PodTime is how long a pod runs, on average.
	PodTime time.Duration
	// Patience bounds each wait for something that must happen.
	Patience time.Duration
	// SaveDir, if set, receives the controllers' logs, and churn's heap profiles.
	SaveDir string

	Faults Faults
	Shared Shared
	Churn  *Churn
}

// Verdict is the outcome of a run.
type Verdict struct {
	Report string
	// Error is empty if the run passed.
	Error string
}

// world is everything around the controllers: the user, the kubelet, the garbage collector and the observer.
type world struct {
	*observer
	spec    *Spec
	client  *rig.Client
	fail    func(error)
	logf    func(format string, args ...any)
	report  *strings.Builder
	ttl     *workflow.TTLStrategy
	newPlan func(number int) plan
	// leavesPods ends the run without waiting for pods to go. One whose create was repeated keeps its finalizer for a minute.
	leavesPods bool

	// userMu guards what the user has submitted and deleted.
	userMu  sync.Mutex
	plans   map[string]plan
	deleted map[string]bool
}

// Run carries out a run, and reports its progress line by line.
func Run(ctx context.Context, spec *Spec, progress func(string)) *Verdict {
	var report strings.Builder
	start := time.Now()
	logf := func(format string, args ...any) {
		progress(fmt.Sprintf("[%s] ", time.Since(start).Round(time.Second)) + fmt.Sprintf(format, args...))
	}
	err := spec.runPhases(ctx, func(phase phase) error {
		ctx, fail := context.WithCancelCause(ctx)
		defer fail(nil)
		w := &world{
			observer: newObserver(), spec: spec, fail: fail, logf: logf, report: &report,
			newPlan: newPlan, plans: map[string]plan{}, deleted: map[string]bool{},
		}
		return w.run(ctx, phase)
	})
	if err != nil {
		return &Verdict{Report: report.String(), Error: err.Error()}
	}
	return &Verdict{Report: report.String()}
}

// phase is a part of a run. Each has a world and a namespace of its own.
type phase func(*world, context.Context) error

func (spec *Spec) runPhases(ctx context.Context, run func(phase) error) (err error) {
	if spec.Churn != nil {
		return run((*world).churn)
	}
	var server *dbserver.Server
	if spec.Shared.Workflows > 0 { // It comes first, so that nobody waits for minutes to hear that it is missing.
		if server, err = dbserver.Start(ctx, dbserver.PostgreSQL); err != nil {
			return fmt.Errorf("%w\nThe phase with two instances needs PostgreSQL's initdb and postgres. "+
				`To leave it out: make chaos CHAOS="--shared-workflows 0"`, err)
		}
		defer func() { err = errors.Join(err, server.Stop()) }()
	}
	if spec.Faults.Workflows > 0 {
		err = run((*world).injectFaults)
	}
	if err != nil || server == nil {
		return err
	}
	return run(func(w *world, ctx context.Context) error { return w.share(ctx, server) })
}

func (w *world) run(ctx context.Context, phase phase) (err error) {
	crds, err := manifests.CRDs()
	if err != nil {
		return err
	}
	setup, cancel := w.withPatience(ctx, "the cluster")
	defer cancel()
	if w.client, err = w.spec.Connect(setup, crds); err != nil {
		return fmt.Errorf("prepare the cluster: %w", err)
	}
	defer func() {
		w.fail(nil)
		err = errors.Join(err, w.client.Close(ctx))
	}()
	kubelet := &kubelet{
		client: w.client, seed: w.spec.Seed, podTime: w.spec.PodTime, deletesEarly: w.spec.Churn == nil,
		onRunning: w.actAsUser, fail: w.fail, kill: map[types.UID]context.CancelFunc{},
	}
	if err := errors.Join(
		w.client.PrepareNamespace(setup, map[string]string{"parallelism": strconv.Itoa(maxRunning)}),
		w.client.CreateSemaphore(setup, semaphoreSlots),
		w.follow(ctx, w.client, kubelet, w.fail),
	); err != nil {
		return err
	}
	go func() { w.fail(w.collectGarbage(ctx)) }()
	return phase(w, ctx)
}

// controllerCommand has the flags that every run needs. Those of the user come last, and so win.
func (w *world) controllerCommand(kubeconfig string, args ...string) rig.Command {
	args = append(args, "--kubeconfig", kubeconfig, "-n", w.client.Namespace)
	if w.spec.SharedCluster {
		args = append(args, "--namespaced")
	}
	args = append(args, w.spec.TiphysArgs...)
	return rig.Command{Program: w.spec.Tiphys, Args: args, Env: []string{"LEADER_ELECTION_DISABLE=false"}}
}

func (w *world) withPatience(ctx context.Context, what string) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, w.spec.Patience, fmt.Errorf("waited %s for %s", w.spec.Patience, what))
}

// await waits for something that must happen.
func (w *world) await(ctx context.Context, what string, done func() bool) error {
	ctx, cancel := w.withPatience(ctx, what)
	defer cancel()
	return rig.Await(ctx, done)
}

// submit creates the next workflows.
func (w *world) submit(ctx context.Context, count int) error {
	return rig.Each(ctx, count, func(ctx context.Context, _ int) error {
		w.userMu.Lock()
		p := w.newPlan(len(w.plans))
		p.large = w.spec.Churn == nil && p.instance == "" && p.number%3 == 1
		w.plans[p.name] = p
		w.userMu.Unlock()
		_, err := w.client.Write(ctx, http.MethodPost, w.client.Path(workflow.Resource), p.workflow(w.ttl))
		return err
	})
}

func (w *world) submitted() int {
	w.userMu.Lock()
	defer w.userMu.Unlock()
	return len(w.plans)
}

func (w *world) planOf(name string) plan {
	w.userMu.Lock()
	defer w.userMu.Unlock()
	return w.plans[name]
}

func (w *world) delete(ctx context.Context, name string) error {
	w.userMu.Lock()
	w.deleted[name] = true
	w.userMu.Unlock()
	return rig.IgnoreNotFound(w.client.Workflows().Delete(ctx, name, metav1.DeleteOptions{}))
}

// actAsUser is what the user does when a pod starts.
func (w *world) actAsUser(ctx context.Context, pod *corev1.Pod) error {
	name, node := pod.Labels[workflow.LabelWorkflow], pod.Annotations[workflow.AnnotationNodeName]
	p := w.planOf(name)
	suspend := func(value string) error {
		patch := fmt.Sprintf(`{"metadata":{"annotations":{%q:%s}}}`, workflow.AnnotationSuspended, value)
		return w.client.PatchWorkflow(ctx, name, patch)
	}
	switch {
	case outcome(node) == corev1.PodRunning:
		return w.delete(ctx, name)
	case p.instance != "" && p.number == 0 && node == name+p.attempts()[0]:
		// The first pod keeps its slot until the other instance has one too, so that this is not left to chance.
		return w.await(ctx, "both instances to share the semaphore", func() bool { return w.sharesSemaphoreWith(p.instance) })
	case p.kind == kindSuspended && node == name+p.attempts()[0]:
		err := suspend(strconv.Quote("held back: " + name))
		time.AfterFunc(suspendedFor, func() {
			if err := suspend("null"); err != nil {
				w.fail(fmt.Errorf("resume workflow %s: %w", name, err))
			}
		})
		return err
	}
	return nil
}

// collectGarbage stands in for the garbage collector, which a bare API server lacks.
func (w *world) collectGarbage(ctx context.Context) error {
	for {
		if err := rig.Sleep(ctx, collectEvery); err != nil {
			return err
		}
		for _, pod := range w.garbage() {
			if err := deletePod(ctx, w.client, pod.name, pod.uid); err != nil {
				return fmt.Errorf("collect pod %s: %w", pod.name, err)
			}
		}
	}
}

// finishAll lets all work end, and then deletes every workflow. If things come to a standstill first, the checks say where.
func (w *world) finishAll(ctx context.Context) error {
	w.logf("waiting for %d workflows to end", w.snapshot().unfinished)
	submitted := w.submitted()
	podsGone := func(left int) bool { return left == 0 || w.leavesPods }
	if err := w.settle(ctx, func(c snapshot) bool { return c.idle(submitted) && podsGone(c.pods) }); err != nil {
		return err
	}
	names := w.selectWorkflows(func(*workflowState) bool { return true })
	if err := rig.Each(ctx, len(names), func(ctx context.Context, i int) error { return w.delete(ctx, names[i]) }); err != nil {
		return err
	}
	if err := w.settle(ctx, func(c snapshot) bool { return c.workflows == 0 && podsGone(c.pods) }); err != nil {
		return err
	}
	// The watches may lag, so a live read decides.
	if err := w.settle(ctx, func(c snapshot) bool {
		live, err := w.client.LivePods(ctx)
		return err == nil && podsGone(len(live)+c.pods)
	}); err != nil {
		return err
	}
	return w.await(ctx, "the segments of deleted workflows to go", func() bool {
		left, err := w.client.Segments().List(ctx, metav1.ListOptions{Limit: 1})
		return err == nil && len(left.Items) == 0
	})
}

// settle waits for a state for as long as there is progress, and otherwise returns errStandstill.
func (w *world) settle(ctx context.Context, done func(snapshot) bool) error {
	var last snapshot
	var reached bool
	moved := time.Now()
	err := rig.Await(ctx, func() bool {
		now := w.snapshot()
		reached = done(now)
		// Only a net gain counts, or a controller that went round in circles would keep this waiting.
		if last == (snapshot{}) || now.seen > last.seen || now.unfinished < last.unfinished || now.workflows < last.workflows {
			last, moved = now, time.Now()
		}
		return reached || time.Since(moved) >= w.spec.Patience
	})
	if err != nil || reached {
		return err
	}
	return fmt.Errorf("%w for %s", errStandstill, w.spec.Patience)
}

var errStandstill = errors.New("no workflow ended")

// judge empties the namespace, checks the whole history and adds the findings to the report.
func (w *world) judge(ctx context.Context) (findings, error) {
	finishErr := w.finishAll(ctx)
	if finishErr != nil && !errors.Is(finishErr, errStandstill) {
		return findings{}, finishErr
	}
	w.mu.Lock()
	history, pods := slices.Clone(w.history), w.created
	w.mu.Unlock()
	w.userMu.Lock()
	defer w.userMu.Unlock()
	found, err := check(history, w.plans, w.deleted)
	if err != nil {
		return found, err
	}
	w.printf("\n%d workflows and %d pods, in %d stored versions, on Kubernetes %s\n",
		len(w.plans), pods, len(history), w.client.Kubernetes)
	return found, errors.Join(finishErr, w.printFindings(found, invariants))
}

// printFindings returns an error for the violations, and for an invariant that was never put to the test.
func (w *world) printFindings(found findings, invariants []invariant) error {
	w.printf("\n%-52s %8s %10s\n", "Invariant", "checks", "violations")
	var problems []error
	for _, what := range invariants {
		violations := found.violations[what]
		w.printf("%-52s %8d %10d\n", what, found.checked[what], len(violations))
		if found.checked[what] == 0 {
			problems = append(problems, fmt.Errorf("%q was never put to the test", what))
		}
		for _, violation := range violations[:min(len(violations), maxShown)] {
			problems = append(problems, fmt.Errorf("%s: %s", what, violation))
		}
	}
	return errors.Join(problems...)
}

func (w *world) printf(format string, args ...any) { fmt.Fprintf(w.report, format, args...) }

// save writes a file, if files were asked for.
func (w *world) save(name string, content []byte) error {
	if w.spec.SaveDir == "" {
		return nil
	}
	return rig.Save(w.spec.SaveDir, name, content)
}
