package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/tiphys-io/tiphys/benchmarks/internal/load"
	"github.com/tiphys-io/tiphys/benchmarks/internal/report"
)

// benchmark decides which trials run, and in what order.
type benchmark struct {
	*options
	runTrial func(ctx context.Context, spec load.Spec, progress func(string)) (*report.Trial, error)
	display  *display
	report   report.Report
	failures int
}

// run goes through every case. Contestants take turns, so that drift in the
// machine's speed falls on all alike. A failed trial does not stop the others.
func (b *benchmark) run(ctx context.Context) error {
	for _, c := range b.cases {
		requeueTime, err := b.tuneArgo(ctx, c)
		if err != nil {
			return err
		}
		for run := 1; run <= b.runs; run++ {
			for _, who := range b.entrants(c) {
				spec := load.Spec{Settings: b.settings, Case: c, Contestant: who, Run: run, SkipRelease: b.skipsRelease(who, c)}
				if who == report.Argo {
					spec.RequeueTime = requeueTime
				}
				if _, err := b.trial(ctx, spec, fmt.Sprintf("run %d/%d", run, b.runs), false); err != nil {
					return err
				}
			}
		}
	}
	if b.failures > 0 {
		return fmt.Errorf("%d of %d trials FAILED", b.failures, len(b.report.Trials))
	}
	return nil
}

// tuneArgo returns the DEFAULT_REQUEUE_TIME at which Argo does best in a case, or the first if none gives a figure.
func (b *benchmark) tuneArgo(ctx context.Context, c report.Case) (string, error) {
	best, bestScore := b.requeueTimes[0].String(), math.Inf(1)
	if len(b.requeueTimes) == 1 || !slices.Contains(b.entrants(c), report.Argo) {
		return best, nil
	}
	figure := load.Lookup(c.Scenario).TuneBy
	for _, candidate := range b.requeueTimes {
		spec := load.Spec{Settings: b.settings, Case: c, Contestant: report.Argo, SkipRelease: true}
		spec.RequeueTime = candidate.String()
		result, err := b.trial(ctx, spec, "tuning at "+spec.RequeueTime, true)
		if err != nil {
			return "", err
		}
		if score, ok := result.Figures[figure]; ok && result.Error == "" && !result.TimedOut && score < bestScore {
			best, bestScore = spec.RequeueTime, score
		}
	}
	return best, nil
}

// trial runs one trial and saves the report. An error means that the benchmark cannot go on.
func (b *benchmark) trial(ctx context.Context, spec load.Spec, label string, tuning bool) (*report.Trial, error) {
	b.display.begin(fmt.Sprintf("%s %s, %s", spec.Case, spec.Contestant, label))
	result, err := b.runTrial(ctx, spec, b.display.update)
	if ctx.Err() != nil {
		b.display.end("interrupted")
		return nil, errors.Join(errors.New("interrupted"), err)
	}
	if err != nil {
		b.display.end("could not run")
		return nil, err
	}
	result.Tuning = tuning
	// Argo running out of time is a result. Anyone else doing so may be a hang or a leak.
	if !tuning && (result.Error != "" || result.TimedOut && spec.Contestant != report.Argo) {
		b.failures++
	}
	b.display.end(result.Outcome())
	b.report.Trials = append(b.report.Trials, *result)
	return result, b.save(&b.report)
}
