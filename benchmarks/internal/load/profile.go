package load

import (
	"context"
	"fmt"
	"path/filepath"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/tiphys-io/tiphys/benchmarks/internal/rig"
)

// cpuSlice is the length in seconds of one CPU profile. The endpoint cannot be
// stopped early and a trial's length is unknown, so it is profiled in slices.
const cpuSlice = 5

func (t *trial) profiling() bool {
	return t.spec.ProfileDir != "" && t.spec.probed()
}

// profileCPU profiles the controller until the returned function is called.
func (t *trial) profileCPU(ctx context.Context) (stop func() error) {
	if !t.profiling() || t.spec.scenario.restarts { // a slice would end with its process
		return func() error { return nil }
	}
	var stopped atomic.Bool
	var profiler errgroup.Group
	profiler.Go(func() (err error) {
		for n := 1; err == nil && (n == 1 || !stopped.Load()); n++ {
			err = t.saveProfile(ctx, fmt.Sprintf("profile?seconds=%d", cpuSlice), fmt.Sprintf("cpu-%03d", n))
		}
		return err
	})
	return func() error {
		stopped.Store(true)
		return profiler.Wait()
	}
}

func (t *trial) profileHeap(ctx context.Context, name string) error {
	if !t.profiling() {
		return nil
	}
	return t.saveProfile(ctx, "heap?gc=1", name)
}

func (t *trial) saveProfile(ctx context.Context, endpoint, name string) error {
	profile, err := t.controller.Page(ctx, "/debug/pprof/"+endpoint)
	if err != nil {
		return err
	}
	dir := filepath.Join(t.spec.ProfileDir, fmt.Sprintf("%s-%d-run%d", t.spec.Scenario, t.spec.Size, t.spec.Run))
	return rig.Save(dir, name+".pprof", profile)
}
