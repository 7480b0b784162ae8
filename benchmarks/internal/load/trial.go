// Package load runs one trial: one contestant in one scenario, on a cluster that
// is already up. It owns the load, the simulated kubelet, the controller's
// process and the checks on what happened.
package load

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/benchmarks/internal/report"
	"github.com/tiphys-io/tiphys/benchmarks/internal/rig"
	"github.com/tiphys-io/tiphys/internal/testing/dbserver"
	"github.com/tiphys-io/tiphys/workflow"
)

const (
	setupLimit = 3 * time.Minute
	// endLimit is how long after a scenario a real kubelet has to report its pods' last phase.
	endLimit = time.Minute
)

var errTimeLimit = errors.New("time limit reached")

// Settings are the same for every trial of a benchmark.
type Settings struct {
	Tiphys, TiphysCLI, Argo, ArgoCRDs       string
	TiphysArgs                              []string
	Image, ExecutorImage, ArgoExecutorImage string
	// HostIP is the address at which pods reach the harness.
	HostIP string

	QPS, Burst, WorkflowWorkers, PodCleanupWorkers int

	// TimeLimit bounds the scenario, not its set-up.
	TimeLimit  time.Duration
	ProfileDir string
	// PodTime is how long a pod runs in the semaphore scenario.
	PodTime time.Duration
}

// Spec describes one trial.
type Spec struct {
	Settings
	report.Case
	rig.Cluster
	Contestant report.Contestant
	Run        int
	// RequeueTime is Argo's DEFAULT_REQUEUE_TIME.
	RequeueTime string
	// SkipRelease ends the trial without waiting for finalizers to come off.
	SkipRelease bool

	scenario *Scenario // Run sets it.
}

type trial struct {
	spec       *Spec
	client     *rig.Client
	tracker    *tracker
	driver     driver
	kubelet    *kubelet        // nil if the pods really run
	controller *rig.Controller // nil for the floor and the ledger
	// server and database are nil unless the scenario archives.
	server   *dbserver.Server
	database *rig.Database
	// before is the reading that usage is measured from. The warm-up's pods precede it.
	before        *reading
	unmeteredPods int

	mu     sync.Mutex // guards result while a scenario runs
	result *report.Trial
}

// Run carries out a trial and calls progress once a second. What went wrong is in the result.
func Run(ctx context.Context, spec *Spec, progress func(string)) *report.Trial {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	spec.scenario = Lookup(spec.Scenario)
	t := &trial{spec: spec, tracker: newTracker(fail), result: &report.Trial{
		Case: spec.Case, Contestant: spec.Contestant, RequeueTime: spec.RequeueTime, Figures: map[report.Figure]float64{},
	}}
	var reporter sync.WaitGroup
	reporter.Go(func() {
		for rig.Sleep(ctx, time.Second) == nil {
			progress(t.tracker.String())
		}
	})
	if err := t.run(ctx); err != nil {
		t.result.Error = err.Error()
	}
	fail(nil)
	reporter.Wait()
	return t.result
}

func (t *trial) run(ctx context.Context) (err error) {
	setup, cancel := context.WithTimeoutCause(ctx, setupLimit, fmt.Errorf("not ready after %s", setupLimit))
	defer cancel()
	defer func() { err = t.tearDown(ctx, err) }()
	crds, err := readCRDs(t.spec)
	if err == nil && t.spec.scenario.Local {
		err = t.startLocalCluster(setup)
	}
	if err == nil {
		t.client, err = t.spec.Connect(setup, crds)
	}
	if err != nil {
		return fmt.Errorf("prepare the cluster: %w", err)
	}
	t.result.Kubernetes = t.client.Kubernetes
	if err := t.start(ctx, setup); err != nil {
		if setup.Err() != nil {
			err = context.Cause(setup)
		}
		return fmt.Errorf("set up: %w", err)
	}
	return t.measure(ctx)
}

// start brings up the kubelet and the contestant, which live as long as ctx, and
// runs one workflow through them so that no trial pays for cold caches.
func (t *trial) start(ctx, setup context.Context) error {
	config := controllerConfig(t.spec)
	if t.spec.scenario.archives {
		if err := t.startDatabase(setup); err != nil {
			return err
		}
		config["persistence"] = t.database.Persistence()
	}
	if err := t.client.PrepareNamespace(setup, config); err != nil {
		return err
	}
	simulated := t.spec.scenario.simulated()
	if simulated {
		t.kubelet = &kubelet{client: t.client, pool: newPool(ctx, t.tracker.fail)}
		t.tracker.onCreated = t.kubelet.admit
	} else if t.spec.Contestant == report.Argo {
		if err := allowArgosPods(setup, t.client); err != nil {
			return err
		}
	}
	if err := t.startContestant(ctx, setup, user{workload{t.spec.Image, simulated}, t.client}); err != nil {
		return err
	}
	onWorkflow := func(wf *metav1.PartialObjectMetadata, _ bool) {
		t.tracker.observePhase(wf.Name, workflow.Phase(wf.Labels[workflow.LabelPhase]))
		if wf.Labels[workflow.LabelArchiving] == workflow.ArchivingArchived {
			t.tracker.observeMarked(wf.Name)
		}
	}
	err := rig.Follow(ctx, t.client, t.client.Workflows().Watch, t.tracker.observePod, onWorkflow, t.tracker.fail)
	if err != nil {
		return err
	}
	warmUp := t.probe()
	t.unmeteredPods = warmUp.steps
	if err := t.complete(setup, warmUp); err != nil {
		return err
	}
	return t.tracker.await(setup, func() bool { return warmUp.allReleased() && (t.database == nil || warmUp.allMarked()) })
}

func (t *trial) startContestant(ctx, setup context.Context, u user) (err error) {
	if who := t.spec.Contestant; who == report.Floor || who == report.Ledger {
		s := &standIn{
			user: u, ledger: who == report.Ledger, tracker: t.tracker,
			advance: newPool(ctx, t.tracker.fail), releases: newPool(ctx, t.tracker.fail),
		}
		t.driver = s
		t.tracker.onFinished = s.finished
		s.client, err = rig.NewClient(t.client.Config, t.client.Namespace)
		return err
	}
	t.driver = u
	if t.spec.scenario.Local {
		return nil
	}
	if t.controller, err = rig.StartController(controllerCommand(t.spec, t.client.Namespace, t.tracker.fail)); err != nil {
		return err
	}
	return t.controller.AwaitReady(setup)
}

// startLocalCluster starts "tiphys up", which is then metered as the controller.
func (t *trial) startLocalCluster(setup context.Context) (err error) {
	dir := filepath.Join(t.spec.Dir, "cluster")
	args := []string{"up", "--dir", dir, "--allow-unconfined"}
	if t.controller, err = rig.StartController(rig.Command{Program: t.spec.TiphysCLI, Args: args, Fail: t.tracker.fail}); err != nil {
		return err
	}
	t.spec.Kubeconfig = filepath.Join(dir, "kubeconfig")
	return rig.Await(setup, func() bool { return strings.Contains(t.controller.Log(), "export KUBECONFIG=") })
}

// measure runs the scenario between two readings, then checks the outcome.
func (t *trial) measure(ctx context.Context) (err error) {
	if t.before, err = t.read(ctx); err != nil {
		return err
	}
	stopProfile := t.profileCPU(ctx)
	switch err := t.runScenario(ctx); {
	case errors.Is(err, errTimeLimit) && ctx.Err() == nil:
		t.result.TimedOut = true
		t.note("stopped at the time limit of %s with %s", t.spec.TimeLimit, t.tracker)
	case err != nil:
		return err
	}
	after, err := t.read(ctx)
	if err != nil {
		return err
	}
	t.recordUsage(t.before, after)
	if err := errors.Join(stopProfile(), t.profileHeap(ctx, "heap")); err != nil {
		return fmt.Errorf("profile: %w", err)
	}
	if t.result.TimedOut {
		return nil
	}
	ending, cancel := context.WithTimeout(ctx, endLimit)
	defer cancel()
	_ = t.tracker.await(ending, t.tracker.podsSucceeded) // verify reports it
	live, err := t.client.LivePods(ctx)
	if err != nil {
		return err
	}
	if err := errors.Join(context.Cause(ctx), t.tracker.verify(live, !t.spec.SkipRelease)); err != nil {
		return err
	}
	if t.database != nil {
		return t.verifyRecords(ctx)
	}
	return t.verifyStored(ctx)
}

func (t *trial) runScenario(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, t.spec.TimeLimit, errTimeLimit)
	defer cancel()
	if t.spec.untuned() {
		t.note("at its default settings")
	}
	if err := t.spec.scenario.run(t, ctx, t.spec.Size); err != nil {
		return err
	}
	if t.spec.SkipRelease {
		t.note("did not wait for pods to be released; usage is counted until then")
		return nil
	}
	return t.tracker.await(ctx, func() bool {
		return !slices.ContainsFunc(t.tracker.batches, func(b *batch) bool { return !b.allReleased() })
	})
}

// tearDown stops what the trial started, also after an interrupt, and adds what it can to the trial's error.
func (t *trial) tearDown(ctx context.Context, err error) error {
	t.tracker.fail(nil)
	err = explain(ctx, t.client, err)
	if t.controller != nil {
		err = errors.Join(t.controller.WithLog(err), t.controller.Close())
	}
	if t.client != nil {
		err = errors.Join(err, t.client.Close(ctx))
	}
	return errors.Join(err, t.stopDatabase())
}

func (t *trial) set(f report.Figure, value float64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.result.Figures[f] = value
}

func (t *trial) setRatio(f, numerator, denominator report.Figure) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.result.Figures[f] = t.result.Figures[numerator] / t.result.Figures[denominator]
}

func (t *trial) setPercentiles(samples []float64, p50, p90, p99 report.Figure) {
	t.set(p50, report.Percentile(samples, 50))
	t.set(p90, report.Percentile(samples, 90))
	t.set(p99, report.Percentile(samples, 99))
}

// timed records the time since start for a wait that has just ended with err,
// and returns err. A wait that the time limit cut short gives a lower bound.
func (t *trial) timed(f report.Figure, start time.Time, err error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if errors.Is(err, errTimeLimit) {
		t.result.AtLeast = append(t.result.AtLeast, f)
	} else if err != nil {
		return err
	}
	t.result.Figures[f] = time.Since(start).Seconds()
	return err
}

func (t *trial) note(format string, args ...any) {
	t.result.Notes = append(t.result.Notes, fmt.Sprintf(format, args...))
}
