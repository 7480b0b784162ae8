package load

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tiphys-io/tiphys/benchmarks/internal/meter"
	"github.com/tiphys-io/tiphys/benchmarks/internal/report"
	"github.com/tiphys-io/tiphys/benchmarks/internal/rig"
	"github.com/tiphys-io/tiphys/workflow"
)

const (
	// livenessTimeout is that of the Deployment's probe.
	livenessTimeout = 10 * time.Second
	healthPause     = 100 * time.Millisecond
)

// restart times a start with all its workflows running, beside a plain list of them. It then
// deletes them while no controller runs, so that the next start meets them all as a backlog.
func (t *trial) restart(ctx context.Context, size int) error {
	b := t.tracker.expect("restart", size, shape{steps: 1, keepRunning: true})
	if _, err := t.startAll(ctx, b); err != nil {
		return err
	}
	if err := t.whileStopped(func() error { return t.timeLists(ctx) }); err != nil {
		return err
	}
	if err := t.timed(report.Ready, time.Now(), t.controller.AwaitReady(ctx)); err != nil {
		return err
	}
	t.setRatio(report.ReadyToListed, report.Ready, report.Listed)

	if err := t.meterNextController(ctx); err != nil {
		return err
	}
	if err := t.whileStopped(func() error { return t.remove(ctx, b) }); err != nil {
		return err
	}
	start := time.Now()
	if err := t.controller.AwaitPage(ctx, "/healthz"); err != nil {
		return err
	}
	released := make(chan struct{})
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return t.probeHealth(ctx, start, released) })
	group.Go(func() error {
		defer close(released)
		return t.timed(report.Released, start, t.tracker.await(ctx, b.allReleased))
	})
	return group.Wait()
}

// meterNextController notes this controller's peak memory, and then starts the meters again from zero.
func (t *trial) meterNextController(ctx context.Context) error {
	now, err := t.read(ctx)
	if err != nil {
		return err
	}
	if peak := now.controller.PeakRSS; peak > 0 {
		t.set(report.EarlierPeakRSS, peak)
	}
	now.tiphys, now.controller = nil, meter.Usage{}
	t.before = now
	return nil
}

// whileStopped stops the controller, which gives up its lease, calls f and starts another.
func (t *trial) whileStopped(f func() error) (err error) {
	stopped := t.controller
	t.controller = nil
	if err := errors.Join(stopped.Close(), f()); err != nil {
		return err
	}
	t.controller, err = rig.StartController(stopped.Command)
	return err
}

func (t *trial) timeLists(ctx context.Context) error {
	if err := t.timed(report.Streamed, time.Now(), t.listAll(ctx, true)); err != nil {
		return err
	}
	return t.timed(report.Listed, time.Now(), t.listAll(ctx, false))
}

// listAll reads the workflows and the pods side by side, each in one call, and decodes nothing.
// A streamed list is the kind that an informer asks for.
func (t *trial) listAll(ctx context.Context, streamed bool) error {
	options := &metav1.ListOptions{}
	if streamed {
		options = &metav1.ListOptions{
			Watch: true, SendInitialEvents: new(true), AllowWatchBookmarks: true,
			ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan,
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	for path, format := range map[string]string{
		t.client.Path(workflow.Resource):                     runtime.ContentTypeJSON,
		"/api/v1/namespaces/" + t.client.Namespace + "/pods": runtime.ContentTypeProtobuf,
	} {
		group.Go(func() error {
			body, err := t.client.Core.RESTClient().Get().AbsPath(path).SetHeader("Accept", format).
				SpecificallyVersionedParams(options, metav1.ParameterCodec, metav1.SchemeGroupVersion).Stream(ctx)
			if err != nil {
				return fmt.Errorf("list %s: %w", path, err)
			}
			if streamed {
				err = discardUntil(body, metav1.InitialEventsAnnotationKey)
			} else {
				_, err = io.Copy(io.Discard, body)
			}
			return errors.Join(err, body.Close())
		})
	}
	return group.Wait()
}

func discardUntil(r io.Reader, mark string) error {
	window, kept := make([]byte, 64<<10), 0
	for {
		n, err := r.Read(window[kept:])
		seen := window[:kept+n]
		if bytes.Contains(seen, []byte(mark)) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("the stream ended before %s: %w", mark, err)
		}
		kept = copy(window, seen[max(0, len(seen)-len(mark)):]) // the mark may span two reads
	}
}

// probeHealth probes liveness and reads the lease until done. A leader that lost its lease would exit, which fails the trial.
func (t *trial) probeHealth(ctx context.Context, start time.Time, done <-chan struct{}) error {
	var slowest, oldest time.Duration
	for {
		probe, cancel := context.WithTimeout(ctx, livenessTimeout)
		asked := time.Now()
		_, err := t.controller.Page(probe, "/healthz")
		cancel()
		if err != nil {
			return errors.Join(context.Cause(ctx), fmt.Errorf("the liveness probe failed behind a backlog: %w", err))
		}
		slowest = max(slowest, time.Since(asked))
		asked = time.Now()
		lease, err := t.client.Lease(ctx)
		if err != nil {
			return errors.Join(context.Cause(ctx), err)
		}
		if renewed := lease.Spec.RenewTime; renewed != nil && renewed.After(start) {
			oldest = max(oldest, asked.Sub(renewed.Time))
		}
		select {
		case <-done:
			t.set(report.LivenessMax, slowest.Seconds())
			t.set(report.LeaseAgeMax, oldest.Seconds())
			return nil
		case <-time.After(healthPause):
		}
	}
}
