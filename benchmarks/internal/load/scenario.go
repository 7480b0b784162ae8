package load

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tiphys-io/tiphys/benchmarks/internal/report"
	"github.com/tiphys-io/tiphys/benchmarks/internal/rig"
)

const (
	// quietPeriod without a pod or workflow event means that a controller has caught up.
	quietPeriod = 2 * time.Second
	probesAlone = 10
	// probePause keeps the probes from becoming a load of their own.
	probePause = 200 * time.Millisecond
)

// Scenario is one kind of load.
type Scenario struct {
	Name        string
	DefaultSize int
	// RealKubelet is set if the pods must really run.
	RealKubelet bool
	// Restarts is set if the controller is restarted, under a lease. Only Tiphys takes part, as only it says when it is ready.
	Restarts bool
	// TuneBy is the figure by which Argo's best setting is chosen. It is known before any pod is released.
	TuneBy report.Figure

	// atDefaults runs Tiphys with no tuning.
	atDefaults bool
	run        func(t *trial, ctx context.Context, size int) error
}

// Scenarios lists every scenario.
var Scenarios = []Scenario{
	{Name: "many", DefaultSize: 2000, TuneBy: report.Complete, run: (*trial).many},
	{Name: "chain", DefaultSize: 50, TuneBy: report.Complete, run: single(shape{chain: true}), atDefaults: true},
	{Name: "fanout", DefaultSize: 5000, TuneBy: report.Complete, run: single(shape{})},
	{Name: "storm", DefaultSize: 1000, TuneBy: report.Behind, run: (*trial).storm},
	{Name: "scale", DefaultSize: 20000, TuneBy: report.Running, run: (*trial).scale},
	{Name: "beside", DefaultSize: 5000, TuneBy: report.BesideP50, run: (*trial).beside},
	{Name: "semaphore", DefaultSize: 2000, TuneBy: report.Complete, run: (*trial).semaphore},
	{Name: "restart", DefaultSize: 20000, Restarts: true, run: (*trial).restart},
	{Name: "sequence", DefaultSize: 10, TuneBy: report.Complete, RealKubelet: true, run: single(shape{chain: true})},
	{Name: "sequence-outputs", DefaultSize: 10, TuneBy: report.Complete, RealKubelet: true,
		run: single(shape{chain: true, outputs: true})},
	{Name: "parallel", DefaultSize: 50, TuneBy: report.Complete, RealKubelet: true, run: single(shape{})},
	{Name: "parallel-outputs", DefaultSize: 50, TuneBy: report.Complete, RealKubelet: true, run: single(shape{outputs: true})},
}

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
		b := t.tracker.expect("single", 1, shape{steps: size, chain: s.chain, outputs: s.outputs})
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
	group.Go(func() error { return t.timed(report.Behind, time.Now(), t.complete(ctx, t.probe())) })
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

// beside times small workflows, one at a time: first alone, then for as long as a fan-out runs.
func (t *trial) beside(ctx context.Context, size int) error {
	alone, err := t.probeUntil(ctx, func(done int) bool { return done == probesAlone })
	if err != nil {
		return err
	}
	t.set(report.AloneP50, report.Percentile(alone, 50))

	wide := t.tracker.expect("wide", 1, shape{steps: size})
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return t.timed(report.Complete, time.Now(), t.complete(ctx, wide)) })
	group.Go(func() error {
		if err := t.tracker.await(ctx, wide.anyPod); err != nil {
			return err
		}
		during, err := t.probeUntil(ctx, func(int) bool { return wide.allComplete() })
		if err == nil {
			t.setPercentiles(during, report.BesideP50, report.BesideP90, report.BesideP99)
		}
		return err
	})
	return group.Wait()
}

func (t *trial) probe() *batch { return t.tracker.expect("probe", 1, shape{steps: 1, probe: true}) }

// probeUntil runs at least one small workflow, and returns the latencies. enough runs under the tracker's lock.
func (t *trial) probeUntil(ctx context.Context, enough func(done int) bool) ([]float64, error) {
	var latencies []float64
	for stop := false; !stop; {
		b := t.probe()
		if err := t.complete(ctx, b); err != nil {
			return nil, err
		}
		latencies = append(latencies, b.latencies...)
		if err := rig.Sleep(ctx, probePause); err != nil {
			return nil, err
		}
		t.tracker.locked(func() { stop = enough(len(latencies)) })
	}
	return latencies, nil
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
