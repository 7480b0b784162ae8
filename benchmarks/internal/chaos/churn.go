package chaos

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/tiphys-io/tiphys/benchmarks/internal/report"
	"github.com/tiphys-io/tiphys/benchmarks/internal/rig"
	"github.com/tiphys-io/tiphys/workflow"
)

const (
	// A run has six parts. The first fills the bounded caches, and the last is compared with an earlier one.
	churnParts, samplesPerPart = 6, 20
	churnTTL                   = 5
)

// Churn is a steady load with no faults.
type Churn struct {
	Duration time.Duration
	// Rate is in workflows a second.
	Rate float64
}

// sample is what the controller uses at one moment, just after a garbage collection.
type sample struct{ heap, rss, goroutines float64 }

// gauges are what must stay flat, each with the part that it is compared with, and the share by which its median may rise.
var gauges = []struct {
	name      string
	read      func(sample) float64
	since     int
	tolerance float64
}{
	// The maps of client-go's three event caches grow once more after they are full, which at the default rate is in part 3.
	{"live heap, MB", func(s sample) float64 { return s.heap / 1e6 }, 4, 0.025},
	{"RSS, MB", func(s sample) float64 { return s.rss / 1e6 }, 2, 0.10},
	{"goroutines", func(s sample) float64 { return s.goroutines }, 2, 0.02},
}

func (w *world) churn(ctx context.Context) (err error) {
	churn := w.spec.Churn
	w.ttl = &workflow.TTLStrategy{SecondsAfterCompletion: new(int32(churnTTL))}
	command := w.controllerCommand(w.spec.Kubeconfig, "--pprof")
	command.Probed = true
	command.Fail = w.fail
	controller, err := rig.StartController(command)
	if err != nil {
		return err
	}
	defer func() {
		err = errors.Join(controller.WithLog(err), w.save("controller.log", []byte(controller.Log())), controller.Close())
	}()
	starting, cancel := w.withPatience(ctx, "the controller to be ready")
	defer cancel()
	if err := controller.AwaitReady(starting); err != nil {
		return err
	}

	var samples []sample
	group, running := errgroup.WithContext(ctx)
	group.Go(func() error {
		count := int(churn.Rate * churn.Duration.Seconds())
		return paced(running, count, churn.Duration, func(int) error { return w.submit(running, 1) })
	})
	group.Go(func() error {
		return paced(running, churnParts*samplesPerPart, churn.Duration, func(n int) error {
			s, profile, err := takeSample(running, controller)
			if err != nil {
				return fmt.Errorf("sample the controller: %w", err)
			}
			samples = append(samples, s)
			c := w.snapshot()
			w.logf("%d workflows so far, %d under way; live heap %.2f MB, RSS %.1f MB, %.0f goroutines",
				c.seen, c.unfinished, s.heap/1e6, s.rss/1e6, s.goroutines)
			if n%samplesPerPart != 0 {
				return nil
			}
			return w.save(fmt.Sprintf("heap-%d.pprof", n/samplesPerPart), profile)
		})
	})
	if err := group.Wait(); err != nil {
		return err
	}
	w.printf("%s at %g workflows a second\n", churn.Duration, churn.Rate)
	table, growth := flatness(samples)
	w.printf("\n%s", table)
	_, judgeErr := w.judge(ctx)
	return errors.Join(growth, judgeErr)
}

// paced calls f for 1 to count, evenly over a time. It catches up after a delay.
func paced(ctx context.Context, count int, over time.Duration, f func(n int) error) error {
	start := time.Now()
	for n := 1; n <= count; n++ {
		if err := rig.Sleep(ctx, time.Until(start.Add(over/time.Duration(count)*time.Duration(n)))); err != nil {
			return err
		}
		if err := f(n); err != nil {
			return err
		}
	}
	return nil
}

func takeSample(ctx context.Context, controller *rig.Controller) (_ sample, profile []byte, err error) {
	if profile, err = controller.Page(ctx, "/debug/pprof/heap?gc=1"); err != nil {
		return sample{}, nil, err
	}
	// The text form ends with the runtime's own figures, which are read right after its collection.
	text, err := controller.Page(ctx, "/debug/pprof/heap?gc=1&debug=1")
	if err != nil {
		return sample{}, nil, err
	}
	var s sample
	_, figures, _ := bytes.Cut(text, []byte("\n# HeapAlloc = "))
	if _, err := fmt.Fscan(bytes.NewReader(figures), &s.heap); err != nil {
		return sample{}, nil, fmt.Errorf("find HeapAlloc in the heap profile: %w", err)
	}
	metrics, err := controller.Scrape(ctx)
	if err != nil {
		return sample{}, nil, err
	}
	s.rss, s.goroutines = metrics.Sum("process_resident_memory_bytes"), metrics.Sum("go_goroutines")
	return s, profile, nil
}

// flatness compares the medians of an earlier part of a run and of the last.
func flatness(samples []sample) (table string, err error) {
	part := len(samples) / churnParts
	table = fmt.Sprintf("%-16s %8s %10s %12s %8s %8s\n", "Median", "sixth", "then", "last sixth", "change", "allowed")
	for _, gauge := range gauges {
		median := func(samples []sample) float64 {
			values := make([]float64, len(samples))
			for i, s := range samples {
				values[i] = gauge.read(s)
			}
			return report.Percentile(values, 50)
		}
		early, late := median(samples[(gauge.since-1)*part:gauge.since*part]), median(samples[len(samples)-part:])
		change := late/early - 1
		table += fmt.Sprintf("%-16s %8d %10.2f %12.2f %+7.1f%% %+7.1f%%\n",
			gauge.name, gauge.since, early, late, 100*change, 100*gauge.tolerance)
		if early == 0 {
			err = errors.Join(err, fmt.Errorf("%s: the controller reports none", gauge.name))
		} else if change > gauge.tolerance {
			err = errors.Join(err, fmt.Errorf("%s: grew from %.2f to %.2f", gauge.name, early, late))
		}
	}
	return table, err
}
