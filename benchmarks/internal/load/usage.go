package load

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"time"

	"github.com/tiphys-io/tiphys/benchmarks/internal/meter"
	"github.com/tiphys-io/tiphys/benchmarks/internal/report"
	"github.com/tiphys-io/tiphys/benchmarks/internal/rig"
)

const (
	handlerHistogram = "tiphys_event_handler_duration_seconds"
	cpuCounter       = "process_cpu_seconds_total"
	// countingLag covers the API server counting a write only after its watch event has gone out.
	countingLag = 250 * time.Millisecond
)

// reading is the state of every meter at one moment. A meter that is not there reads zero.
type reading struct {
	server, tiphys meter.Metrics
	controller     meter.Usage
	ownWrites      map[string]float64
	ownBytes       float64
	pods           int
	// The harness's CPU time is read on both sides of the scrapes, to leave out their parsing.
	harnessCPUBefore, harnessCPUAfter float64
}

// read takes a reading. The scrapes are costly, so it is never called while a clock runs.
func (t *trial) read(ctx context.Context) (*reading, error) {
	r := &reading{}
	var err error
	r.harnessCPUBefore = ownCPU()
	defer func() { r.harnessCPUAfter = ownCPU() }()
	if r.controller, err = t.controllerUsage(); err != nil {
		return nil, err
	}
	if err := rig.Sleep(ctx, countingLag); err != nil {
		return nil, err
	}
	t.tracker.locked(func() { r.pods = len(t.tracker.pods) })
	r.ownWrites, r.ownBytes = t.client.Sent()
	text, err := t.client.Core.RESTClient().Get().AbsPath("/metrics").SetHeader("Accept", "text/plain").DoRaw(ctx)
	if err != nil {
		t.note("no figures from the API server's /metrics: %v", err)
	} else if r.server, err = meter.Parse(text); err != nil {
		return nil, err
	}
	if !t.spec.probed() {
		return r, nil
	}
	r.tiphys, err = t.controller.Scrape(ctx)
	return r, err
}

func ownCPU() float64 {
	usage, _ := meter.Process(os.Getpid()) // Zero where there is no /proc.
	return usage.CPUSeconds
}

func (t *trial) controllerUsage() (meter.Usage, error) {
	if t.controller == nil || runtime.GOOS != "linux" {
		return meter.Usage{}, nil
	}
	usage, err := meter.Process(t.controller.PID)
	if err != nil {
		return usage, fmt.Errorf("meter the controller: %w", err)
	}
	return usage, nil
}

// recordUsage turns two readings into figures.
func (t *trial) recordUsage(before, after *reading) {
	if after.controller.PeakRSS > 0 {
		t.set(report.ControllerCPU, after.controller.CPUSeconds-before.controller.CPUSeconds)
		t.set(report.PeakRSS, after.controller.PeakRSS)
	}
	if after.harnessCPUBefore > 0 {
		t.set(report.HarnessCPU, after.harnessCPUBefore-before.harnessCPUAfter)
	}
	if from, to := before.server.Sum(cpuCounter), after.server.Sum(cpuCounter); from > 0 && to > 0 && !t.spec.scenario.Local {
		t.set(report.ServerCPU, to-from)
	}
	if bound, beyond := after.tiphys.QuantileBound(handlerHistogram, 0.99, before.tiphys); bound > 0 {
		t.set(report.HandlerP99, bound)
		if beyond {
			t.result.AtLeast = append(t.result.AtLeast, report.HandlerP99)
		}
	} else if t.spec.probed() {
		t.note("%s has no observations", handlerHistogram)
	}
	if t.result.TimedOut {
		t.result.AtLeast = append(t.result.AtLeast, report.ControllerCPU, report.PeakRSS, report.HarnessCPU, report.ServerCPU)
		return
	}
	pods := float64(after.pods - t.unmeteredPods)
	if pods == 0 { // HTTP steps have none
		return
	}
	if cpu, ok := t.result.Figures[report.ControllerCPU]; ok {
		t.set(report.CPUPerPod, cpu/pods)
	}
	if !t.spec.scenario.Local { // Its one process cannot be told apart into client and server.
		t.recordWrites(before, after, pods)
	}
}

// heartbeats are the resources that a cluster writes by itself.
var heartbeats = []string{"leases", "endpoints", "endpointslices", "nodes"}

// recordWrites charges the contestant with what the API server saw and the harness did not send.
func (t *trial) recordWrites(before, after *reading, pods float64) {
	except, realKubelet := heartbeats, !t.spec.scenario.simulated()
	if realKubelet {
		except = append([]string{"events"}, except...) // A real node emits its own.
	}
	if before.server != nil && after.server != nil {
		earlier, total := before.server.Writes(except), 0.0
		t.result.Writes = map[string]float64{}
		for kind, count := range after.server.Writes(except) {
			count -= earlier[kind] + after.ownWrites[kind] - before.ownWrites[kind]
			if count > 0 {
				t.result.Writes[kind] = count
				total += count
			}
		}
		t.set(report.WritesPerPod, total/pods)
	}
	// The histogram cannot tell a real kubelet's status writes from the controller's.
	if seen := after.server.BodyBytes(except); seen > 0 && before.server != nil && !realKubelet {
		t.set(report.BytesPerPod, (seen-before.server.BodyBytes(except)-(after.ownBytes-before.ownBytes))/pods)
		t.result.BytesSource = meter.BodySizes
	} else if written := after.controller.Written - before.controller.Written; written > 0 {
		t.set(report.BytesPerPod, written/pods)
		t.result.BytesSource = "the controller's wchar in /proc/PID/io"
	}
}
