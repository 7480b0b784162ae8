package load

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tiphys-io/tiphys/benchmarks/internal/report"
	"github.com/tiphys-io/tiphys/benchmarks/internal/rig"
	"github.com/tiphys-io/tiphys/workflow"
)

// These scenarios time probes, which are one-step workflows, beside a load that could starve them.

const (
	probesAlone = 10
	// probePause keeps the probes from becoming a load of their own.
	probePause = 200 * time.Millisecond
)

// beside times a fan-out alone, probes alone, and then both together.
func (t *trial) beside(ctx context.Context, size int) error {
	alone := t.tracker.expect("alone", 1, shape{steps: size})
	if err := t.timed(report.LoopAlone, time.Now(), t.complete(ctx, alone)); err != nil {
		return err
	}
	if !t.spec.SkipRelease {
		if err := t.tracker.await(ctx, alone.allReleased); err != nil {
			return err
		}
	}
	if err := t.timeAlone(ctx); err != nil {
		return err
	}
	wide := t.tracker.expect("wide", 1, shape{steps: size})
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return t.timed(report.Complete, time.Now(), t.complete(ctx, wide)) })
	group.Go(func() error {
		if err := t.tracker.await(ctx, wide.anyPod); err != nil {
			return err
		}
		return t.timeBeside(ctx, func(int) bool { return wide.allComplete() })
	})
	if err := group.Wait(); err != nil {
		return err
	}
	t.setRatio(report.LoopToAlone, report.Complete, report.LoopAlone)
	return nil
}

// webhook times probes while the workflows of another namespace wait for an admission webhook that never answers.
func (t *trial) webhook(ctx context.Context, size int) error {
	if err := t.timeAlone(ctx); err != nil {
		return err
	}
	stalled, err := t.spec.StallNamespace(ctx, t.client)
	if err != nil {
		return err
	}
	tenant := user{workload{image: t.spec.Image, simulated: true}, stalled}
	err = rig.Each(ctx, size, func(ctx context.Context, i int) error {
		return tenant.submit(ctx, &job{shape: shape{steps: 1}, name: fmt.Sprint("stalled-", i)})
	})
	if err != nil {
		return err
	}
	if err := t.timeBehind(ctx); err != nil {
		return err
	}
	// At the default size, the probes go on while the first creates time out and are tried again.
	end := time.Now().Add(3 * rig.WebhookTimeout)
	if err := t.timeBeside(ctx, func(done int) bool { return done >= size/2 || time.Now().After(end) }); err != nil {
		return err
	}
	return checkStalled(ctx, stalled)
}

// oversized submits workflows that must be refused for their size, with a probe behind them.
// It then does the same while no controller runs, so that the next start meets them all at once.
func (t *trial) oversized(ctx context.Context, size int) error {
	first := t.tracker.expect("oversized", size, shape{oversized: true})
	start := time.Now()
	if err := t.submit(ctx, first); err != nil {
		return err
	}
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() error { return t.timeBehind(groupCtx) })
	group.Go(func() error { return t.timed(report.Refused, start, t.tracker.await(groupCtx, first.allComplete)) })
	if err := group.Wait(); err != nil {
		return err
	}
	if err := t.meterNextController(ctx); err != nil {
		return err
	}

	second, probe := t.tracker.expect("oversized", size, shape{oversized: true}), t.probe()
	if err := t.whileStopped(func() error { return errors.Join(t.submit(ctx, second), t.submit(ctx, probe)) }); err != nil {
		return err
	}
	start = time.Now()
	if err := t.timed(report.BehindRestart, start, t.tracker.await(ctx, probe.allComplete)); err != nil {
		return err
	}
	return t.timed(report.RefusedRestart, start, t.tracker.await(ctx, second.allComplete))
}

// costly times probes that share one worker with a loop whose every item has a costly condition.
func (t *trial) costly(ctx context.Context, size int) error {
	if err := t.timeAlone(ctx); err != nil {
		return err
	}
	b := t.tracker.expect("costly", 1, shape{steps: 1, costlyItems: size})
	start := time.Now()
	if err := t.submit(ctx, b); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return t.timed(report.FirstNodes, start, t.awaitNodes(ctx, b.jobs[0])) })
	group.Go(func() error { return t.timed(report.Complete, start, t.tracker.await(ctx, b.allComplete)) })
	group.Go(func() error {
		if err := t.timeBehind(ctx); err != nil {
			return err
		}
		return t.timeBeside(ctx, func(int) bool { return b.allComplete() })
	})
	return group.Wait()
}

// awaitNodes waits until a workflow's stored status has a node.
func (t *trial) awaitNodes(ctx context.Context, j *job) error {
	if err := t.tracker.await(ctx, func() bool { return j.phase != "" }); err != nil {
		return err
	}
	var nodes workflow.Nodes
	var readErr error
	err := rig.Await(ctx, func() bool {
		nodes, readErr = t.client.Nodes(ctx, j.name)
		return len(nodes) > 0 || readErr != nil && ctx.Err() == nil
	})
	return errors.Join(err, readErr)
}

func (t *trial) probe() *batch { return t.tracker.expect("probe", 1, shape{steps: 1, probe: true}) }

// timeBehind times one probe, for a caller that has just submitted its load.
func (t *trial) timeBehind(ctx context.Context) error {
	return t.timed(report.Behind, time.Now(), t.complete(ctx, t.probe()))
}

func (t *trial) timeAlone(ctx context.Context) error {
	latencies, err := t.probeUntil(ctx, func(done int) bool { return done == probesAlone })
	if err == nil {
		t.set(report.AloneP50, report.Percentile(latencies, 50))
	}
	return err
}

// timeBeside must follow timeAlone.
func (t *trial) timeBeside(ctx context.Context, enough func(done int) bool) error {
	latencies, err := t.probeUntil(ctx, enough)
	if err == nil {
		t.setPercentiles(latencies, report.BesideP50, report.BesideP90, report.BesideP99)
		t.setRatio(report.BesideToAlone, report.BesideP50, report.AloneP50)
	}
	return err
}

// probeUntil runs at least one probe, and returns the latencies. enough runs under the tracker's lock.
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
