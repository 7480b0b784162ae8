package sim

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
)

// batchSize seeds are run by one process.
const batchSize = 1000

var tallyFile = flag.String("tally", "", "where TestBatch writes its result")

// runInProcesses uses several cores, which one process cannot: see fixJitter.
func runInProcesses(t *testing.T, seeds seedRange) tally {
	var (
		batches errgroup.Group
		mu      sync.Mutex
		done    uint64
	)
	sum, dir, start := tally{Counts: counts{}}, t.TempDir(), time.Now()
	batches.SetLimit(cmp.Or(*jobs, runtime.GOMAXPROCS(0)))
	enough := func() bool {
		mu.Lock()
		defer mu.Unlock()
		return len(sum.Failures) >= *most
	}
	for first := seeds.first; first <= seeds.last; first += batchSize {
		batch := seedRange{first, min(first+batchSize-1, seeds.last)}
		batches.Go(func() error {
			if enough() {
				return nil
			}
			part, err := runBatch(t, batch, filepath.Join(dir, batch.String()))
			if err != nil {
				part.Failures = []string{fmt.Sprintf("seeds %s: %v", &batch, err)}
			}
			mu.Lock()
			defer mu.Unlock()
			sum.Counts.add(part.Counts)
			sum.Failures, done = append(sum.Failures, part.Failures...), done+batch.size()
			for _, failure := range part.Failures {
				fmt.Println(failure) // at once, since the run may go on for long
			}
			fmt.Printf("%d of %d schedules, %d failed, %s\n",
				done, seeds.size(), len(sum.Failures), time.Since(start).Round(time.Second))
			return nil
		})
	}
	_ = batches.Wait() // its errors are among the failures
	return sum
}

func runBatch(t *testing.T, batch seedRange, file string) (part tally, err error) {
	process := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestBatch$", "-test.timeout=30m",
		"-seeds="+batch.String(), "-tally="+file, "-only="+*only, fmt.Sprint("-failures=", *most))
	if output, err := process.CombinedOutput(); err != nil {
		return part, fmt.Errorf("%w\n%s", err, output)
	}
	data, err := os.ReadFile(file)
	if err != nil {
		return part, err
	}
	err = json.Unmarshal(data, &part)
	return part, err
}

func TestBatch(t *testing.T) {
	if *tallyFile == "" {
		t.Skip("this is a process of TestSchedules")
	}
	data, err := json.Marshal(runSeeds(t, seeds))
	if err == nil {
		err = os.WriteFile(*tallyFile, data, 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
}
