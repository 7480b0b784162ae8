package load

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tiphys-io/tiphys/benchmarks/internal/report"
	"github.com/tiphys-io/tiphys/benchmarks/internal/rig"
)

// quietPeriod without a pod or workflow event means that a controller has caught up.
const quietPeriod = 2 * time.Second

// Scenario is one kind of load.
type Scenario struct {
	Name        string
	DefaultSize int
	// Only lists the contestants that can take part, if not all can.
	Only []report.Contestant
	// RealKubelet is set if the pods must really run.
	RealKubelet bool
	// OwnCluster is set if the scenario changes more than its namespace.
	OwnCluster bool
	// Local is set if "tiphys up" is the cluster, the controller and the kubelet.
	Local bool
	// Serves is set if the pods must reach the harness.
	Serves bool
	// TuneBy is the figure by which Argo's best setting is chosen. It is known before any pod is released.
	TuneBy report.Figure

	// atDefaults runs Tiphys with no tuning.
	atDefaults bool
	// archives turns the archive on, in a PostgreSQL of the trial's own.
	archives bool
	// restarts is set if the controller is restarted, under a lease.
	restarts bool
	// workers, if set, replaces the number of workflow workers.
	workers int
	run     func(t *trial, ctx context.Context, size int) error
}

var (
	controllers = []report.Contestant{report.Tiphys, report.Argo}
	tiphysAlone = []report.Contestant{report.Tiphys}
)

// Scenarios lists every scenario.
var Scenarios = []Scenario{
	{Name: "many", DefaultSize: 2000, TuneBy: report.Complete, run: (*trial).many},
	{Name: "many-archived", DefaultSize: 2000, TuneBy: report.Archived, Only: controllers, archives: true, run: (*trial).manyArchived},
	{Name: "chain", DefaultSize: 50, TuneBy: report.Complete, run: single(shape{chain: true}), atDefaults: true},
	{Name: "fanout", DefaultSize: 5000, TuneBy: report.Complete, run: single(shape{})},
	{Name: "storm", DefaultSize: 1000, TuneBy: report.Behind, run: (*trial).storm},
	{Name: "scale", DefaultSize: 20000, TuneBy: report.Running, run: (*trial).scale},
	{Name: "beside", DefaultSize: 5000, TuneBy: report.BesideP50, run: (*trial).beside},
	{Name: "semaphore", DefaultSize: 2000, TuneBy: report.Complete, run: (*trial).semaphore},
	{Name: "restart", DefaultSize: 20000, Only: tiphysAlone, restarts: true, run: (*trial).restart},
	{Name: "outputs", DefaultSize: 100000, TuneBy: report.Complete, Only: controllers, run: (*trial).smallOutputs},
	{Name: "large-outputs", DefaultSize: 8, TuneBy: report.Complete, Only: controllers, OwnCluster: true,
		run: (*trial).largeOutputs},
	{Name: "webhook", DefaultSize: 200, TuneBy: report.Behind, Only: controllers, OwnCluster: true, run: (*trial).webhook},
	{Name: "oversized", DefaultSize: 32, Only: tiphysAlone, restarts: true, run: (*trial).oversized},
	{Name: "costly", DefaultSize: 20000, TuneBy: report.Complete, Only: controllers, workers: 1, run: (*trial).costly},
	{Name: "up", DefaultSize: 1000, Only: tiphysAlone, Local: true, run: single(shape{chain: true}), atDefaults: true},
	{Name: "sequence", DefaultSize: 10, TuneBy: report.Complete, RealKubelet: true, run: single(shape{chain: true})},
	{Name: "sequence-outputs", DefaultSize: 10, TuneBy: report.Complete, RealKubelet: true,
		run: single(shape{chain: true, outputs: true})},
	{Name: "sequence-saves", DefaultSize: 10, TuneBy: report.Complete, RealKubelet: true, Serves: true, run: withArtifacts(false)},
	{Name: "sequence-artifacts", DefaultSize: 10, TuneBy: report.Complete, RealKubelet: true, Serves: true, run: withArtifacts(true)},
	{Name: "http", DefaultSize: 200, TuneBy: report.Complete, Only: controllers, RealKubelet: true, Serves: true, run: withRequests(shape{})},
	{Name: "http-sequence", DefaultSize: 50, TuneBy: report.Complete, Only: controllers, RealKubelet: true, Serves: true,
		run: withRequests(shape{chain: true})},
	{Name: "parallel", DefaultSize: 50, TuneBy: report.Complete, RealKubelet: true, run: single(shape{})},
	{Name: "parallel-outputs", DefaultSize: 50, TuneBy: report.Complete, RealKubelet: true, run: single(shape{outputs: true})},
}

// simulated reports whether the harness plays the kubelet.
func (s *Scenario) simulated() bool { return !s.RealKubelet && !s.Local }

// Lookup returns the scenario of that name, or nil.
func Lookup(name string) *Scenario {
	for i := range Scenarios {
		if Scenarios[i].Name == name {
			return &Scenarios[i]
		}
	}
	return nil
}

// many runs one-step workflows.
func (t *trial) many(ctx context.Context, size int) error {
	b := t.tracker.expect("many", size, shape{steps: 1})
	start := time.Now()
	if err := t.timed(report.Complete, start, t.complete(ctx, b)); err != nil {
		return err
	}
	t.setPercentiles(b.latencies, report.LatencyP50, report.LatencyP90, report.LatencyP99)
	return t.timeRelease(ctx, b, start, 0)
}

// single runs one workflow of that shape, with as many steps as the size.
func single(s shape) func(*trial, context.Context, int) error {
	return func(t *trial, ctx context.Context, size int) error {
		s := s
		s.steps = size
		b := t.tracker.expect("single", 1, s)
		start := time.Now()
		if err := t.timed(report.Complete, start, t.complete(ctx, b)); err != nil {
			return err
		}
		if s.chain {
			t.set(report.PerStep, t.result.Figures[report.Complete]/float64(size))
		}
		return t.timeRelease(ctx, b, start, 0)
	}
}

// storm deletes running workflows, and submits a new one right behind the last deletion.
func (t *trial) storm(ctx context.Context, size int) error {
	b := t.tracker.expect("storm", size, shape{steps: 1, keepRunning: true})
	if _, err := t.startAll(ctx, b); err != nil {
		return err
	}
	var err error
	if t.before, err = t.read(ctx); err != nil { // Only the storm itself is metered.
		return err
	}
	start := time.Now()
	if err := t.remove(ctx, b); err != nil {
		return t.timed(report.Released, start, err)
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return t.timeBehind(ctx) })
	group.Go(func() error { return t.timeRelease(ctx, b, start, 0) })
	return group.Wait()
}

// scale has all its workflows running at once, then deletes them.
func (t *trial) scale(ctx context.Context, size int) error {
	b := t.tracker.expect("scale", size, shape{steps: 1, keepRunning: true})
	start := time.Now()
	settled, err := t.startAll(ctx, b)
	if err != nil {
		return t.timed(report.Running, start, err)
	}
	rampUp := settled.Sub(start)
	t.set(report.Running, rampUp.Seconds())
	usage, err := t.controllerUsage()
	if err != nil {
		return err
	}
	if usage.RSS > 0 {
		t.set(report.PerWorkflow, (usage.RSS-t.before.controller.RSS)/float64(size))
	}
	if err := t.profileHeap(ctx, "heap-running"); err != nil {
		return err
	}
	start = time.Now()
	if err := t.remove(ctx, b); err != nil {
		return t.timed(report.Released, start, err)
	}
	return t.timeRelease(ctx, b, start, rampUp)
}

func (t *trial) submit(ctx context.Context, b *batch) error {
	return rig.Each(ctx, len(b.jobs), func(ctx context.Context, i int) error {
		t.tracker.locked(func() { b.jobs[i].submitted = time.Now() })
		return t.driver.submit(ctx, b.jobs[i])
	})
}

func (t *trial) remove(ctx context.Context, b *batch) error {
	var early bool
	t.tracker.locked(func() { early = b.released > 0 })
	if early {
		return errors.New("a running pod was released before its workflow was deleted")
	}
	return rig.Each(ctx, len(b.jobs), func(ctx context.Context, i int) error { return t.driver.remove(ctx, b.jobs[i]) })
}

// complete submits a batch and waits until all of it has succeeded.
func (t *trial) complete(ctx context.Context, b *batch) error {
	if err := t.submit(ctx, b); err != nil {
		return err
	}
	return t.tracker.await(ctx, b.allComplete)
}

// startAll submits a batch and returns the moment at which its pods were running
// and the controller had stopped writing about them.
func (t *trial) startAll(ctx context.Context, b *batch) (time.Time, error) {
	if err := t.submit(ctx, b); err != nil {
		return time.Time{}, err
	}
	if err := t.tracker.await(ctx, b.allRunning); err != nil {
		return time.Time{}, err
	}
	return t.tracker.settle(ctx, quietPeriod)
}

// timeRelease waits for a batch's pods to be released. The rates cover the time since start and the time spent earlier.
func (t *trial) timeRelease(ctx context.Context, b *batch, start time.Time, earlier time.Duration) error {
	if t.spec.SkipRelease {
		return nil
	}
	if err := t.timed(report.Released, start, t.tracker.await(ctx, b.allReleased)); err != nil {
		return err
	}
	total := (earlier + time.Since(start)).Seconds()
	t.set(report.PerPod, total/float64(b.steps))
	t.set(report.Throughput, float64(b.steps)/total)
	return nil
}
