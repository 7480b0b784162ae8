package load

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/tiphys-io/tiphys/benchmarks/internal/report"
	"github.com/tiphys-io/tiphys/benchmarks/internal/rig"
)

// cpuSlice is the length in seconds of one CPU profile. The endpoint cannot be
// stopped early and a trial's length is unknown, so it is profiled in slices.
const cpuSlice = 5

func (t *trial) profiling() bool {
	return t.spec.ProfileDir != "" && t.spec.Contestant == report.Tiphys
}

// profileCPU profiles the controller until the returned function is called.
func (t *trial) profileCPU(ctx context.Context) (stop func() error) {
	if !t.profiling() || t.spec.scenario().Restarts { // a slice would end with its process
		return func() error { return nil }
	}
	stopped, done := make(chan struct{}), make(chan error, 1)
	go func() {
		for n := 1; ; n++ {
			err := t.saveProfile(ctx, fmt.Sprintf("profile?seconds=%d", cpuSlice), fmt.Sprintf("cpu-%03d", n))
			select {
			case <-stopped:
			default:
				if err == nil {
					continue
				}
			}
			done <- err
			return
		}
	}()
	return func() error {
		close(stopped)
		return <-done
	}
}

func (t *trial) profileHeap(ctx context.Context, name string) error {
	if !t.profiling() {
		return nil
	}
	return t.saveProfile(ctx, "heap?gc=1", name)
}

func (t *trial) saveProfile(ctx context.Context, endpoint, name string) error {
	profile, err := rig.Fetch(ctx, t.controller.Health, "/debug/pprof/"+endpoint)
	if err != nil {
		return err
	}
	dir := filepath.Join(t.spec.ProfileDir, fmt.Sprintf("%s-%d-run%d", t.spec.Scenario, t.spec.Size, t.spec.Run))
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, name+".pprof"), profile, 0o644)
}
