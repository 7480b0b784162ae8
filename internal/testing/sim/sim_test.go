// See fixJitter.
//go:debug randseednop=0

package sim

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/klog/v2"
)

const (
	// schedulesPerScenario consecutive seeds share their workflows, and the run without faults.
	schedulesPerScenario = 10
	// quickSeeds are enough for every counted event to happen.
	quickSeeds = 300
)

var (
	seeds = seedRange{0, quickSeeds - 1}
	jobs  = flag.Int("jobs", 1, "how many processes run the seeds; 0 means one for each core")
	most  = flag.Int("failures", 1, "stop after so many seeds have failed")
	only  = flag.String("only", "", "ignore the failures of checks whose names do not begin so")
)

type seedRange struct{ first, last uint64 }

func (r *seedRange) String() string { return fmt.Sprintf("%d-%d", r.first, r.last) }

func (r *seedRange) Set(text string) error {
	if !strings.Contains(text, "-") {
		text += "-" + text
	}
	if _, err := fmt.Sscanf(text, "%d-%d\n", &r.first, &r.last); err != nil || r.last < r.first {
		return errors.New("want a seed, or FIRST-LAST")
	}
	return nil
}

func (r *seedRange) size() uint64 { return r.last - r.first + 1 }

func TestMain(m *testing.M) {
	flag.Var(&seeds, "seeds", "the seed to replay with its trace, or the range FIRST-LAST to run")
	klog.SetLogger(logr.Discard())
	utilruntime.ErrorHandlers = nil // one of them sleeps, by a clock that it shares with earlier schedules
	debug.SetGCPercent(400)
	os.Exit(m.Run())
}

// runner runs schedules, and keeps the last scenario.
type runner struct {
	t         *testing.T
	scenario  *scenario
	faultFree result
}

func (r *runner) run(seed uint64, traced bool) result {
	if number := seed / schedulesPerScenario; r.scenario == nil || r.scenario.number != number {
		r.scenario = newScenario(number)
		r.faultFree = simulate(r.t, r.scenario, number, false, false)
	}
	if r.faultFree.violation != nil {
		return simulate(r.t, r.scenario, r.scenario.number, false, traced)
	}
	faulty := simulate(r.t, r.scenario, seed, true, traced)
	if faulty.violation == nil {
		faulty.violation = compareEndings(&faulty, r.faultFree.endings)
	}
	return faulty
}

// tally is what came of a range of seeds.
type tally struct {
	Counts   counts
	Failures []string
}

func runSeeds(t *testing.T, seeds seedRange) tally {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1)) // one goroutine runs at a time, and waking another thread for it is slow
	r, sum := &runner{t: t}, tally{Counts: counts{}}
	for seed := seeds.first; seed <= seeds.last && len(sum.Failures) < *most; seed++ {
		result := r.run(seed, false)
		sum.Counts.add(result.counts)
		if result.violation != nil && strings.HasPrefix(string(result.violation.check), *only) {
			failure := fmt.Sprintf("seed %d: %s\nreplay it with: make soak SEEDS=%[1]d", seed, result.violation)
			sum.Failures = append(sum.Failures, failure)
		}
	}
	return sum
}

func TestSchedules(t *testing.T) {
	if seeds.size() == 1 {
		r := &runner{t: t}
		result := r.run(seeds.first, true)
		fmt.Printf("%s\n%s", r.scenario, result.trace)
		if result.violation != nil {
			t.Fatalf("seed %d: %s", seeds.first, result.violation)
		}
		return
	}
	run := runSeeds
	if *jobs != 1 {
		run = runInProcesses
	}
	sum := run(t, seeds)
	for _, failure := range sum.Failures {
		t.Error(failure)
	}
	t.Logf("in seeds %s:\n%s", &seeds, sum.Counts)
	if missing := sum.Counts.missing(); len(missing) > 0 && !t.Failed() && seeds.size() >= quickSeeds {
		t.Errorf("these never happened: %q", missing)
	}
}

func TestASeedReplaysExactly(t *testing.T) {
	first, second := &runner{t: t}, &runner{t: t}
	for seed := seeds.first; seed <= seeds.last; seed += 3*schedulesPerScenario + 1 {
		procs := runtime.GOMAXPROCS(1)
		want := strings.Split(first.run(seed, true).trace, "\n")
		runtime.GOMAXPROCS(max(procs, 2)) // so that goroutines do run in another order
		got := strings.Split(second.run(seed, true).trace, "\n")
		runtime.GOMAXPROCS(procs)
		for i := range want {
			if i >= len(got) || got[i] != want[i] {
				t.Fatalf("seed %d: after\n%s\none run goes on with\n%s\nand the other with\n%s",
					seed, strings.Join(want[max(0, i-15):i], "\n"), want[i], got[min(i, len(got)-1)])
			}
		}
	}
}
