package report

import (
	"math"
	"strconv"
)

// Figure names a measured quantity. The name ends in its unit.
type Figure string

// The figures. A scenario reports those that make sense for it.
const (
	Complete      Figure = "completeSeconds"
	Running       Figure = "runningSeconds"
	Released      Figure = "releasedSeconds"
	PerStep       Figure = "perStepSeconds"
	PerPod        Figure = "perPodSeconds"
	Throughput    Figure = "podsPerSecond"
	LatencyP50    Figure = "latencyP50Seconds"
	LatencyP90    Figure = "latencyP90Seconds"
	LatencyP99    Figure = "latencyP99Seconds"
	Behind        Figure = "behindSeconds"
	AloneP50      Figure = "aloneP50Seconds"
	BesideP50     Figure = "besideP50Seconds"
	BesideP90     Figure = "besideP90Seconds"
	BesideP99     Figure = "besideP99Seconds"
	SlotsBusy     Figure = "slotsBusyPercent"
	SlotsIdle     Figure = "slotsIdlePercent"
	Listed        Figure = "listedSeconds"
	Streamed      Figure = "streamedSeconds"
	Ready         Figure = "readySeconds"
	ReadyToListed Figure = "readyToListedRatio"
	LivenessMax   Figure = "livenessMaxSeconds"
	LeaseAgeMax   Figure = "leaseAgeMaxSeconds"
	WritesPerPod  Figure = "perPodWrites"
	BytesPerPod   Figure = "perPodBytes"
	ControllerCPU Figure = "controllerCPUSeconds"
	PeakRSS       Figure = "peakRSSBytes"
	PerWorkflow   Figure = "perWorkflowRSSBytes"
	HandlerP99    Figure = "handlerP99Seconds"
	ServerCPU     Figure = "apiServerCPUSeconds"
	HarnessCPU    Figure = "harnessCPUSeconds"
)

// row says how a figure is shown.
type row struct {
	figure Figure
	label  string
	format func(float64) string
	// charted rows get a panel in the chart.
	charted bool
}

var rows = []row{
	{PerStep, "time per step", seconds, true},
	{Complete, "all complete", seconds, true},
	{Running, "all running", seconds, true},
	{Listed, "all listed", seconds, true},
	{Streamed, "all streamed", seconds, true},
	{Ready, "ready after a restart", seconds, true},
	{ReadyToListed, "ready / listed", digits, false},
	{Released, "all pods released", seconds, true},
	{PerPod, "time per pod", seconds, false},
	{Throughput, "pods a second", digits, false},
	{LatencyP50, "workflow latency p50", seconds, false},
	{LatencyP90, "workflow latency p90", seconds, false},
	{LatencyP99, "workflow latency p99", seconds, false},
	{Behind, "a workflow submitted behind", seconds, true},
	{AloneP50, "small workflow alone p50", seconds, true},
	{BesideP50, "small workflow beside p50", seconds, true},
	{BesideP90, "small workflow beside p90", seconds, false},
	{BesideP99, "small workflow beside p99", seconds, false},
	{SlotsBusy, "slots busy behind a queue", percent, false},
	{SlotsIdle, "slots idle behind a queue", percent, true},
	{LivenessMax, "slowest liveness probe", seconds, false},
	{LeaseAgeMax, "longest since a renewal", seconds, false},
	{WritesPerPod, "API writes per pod", digits, false},
	{BytesPerPod, "bytes written per pod", size, false},
	{PerWorkflow, "memory per workflow", size, true},
	{ControllerCPU, "controller CPU", seconds, true},
	{PeakRSS, "controller peak RSS", size, true},
	{HandlerP99, "handler p99, bucket bound", seconds, false},
	{ServerCPU, "API server CPU", seconds, false},
	{HarnessCPU, "harness CPU", seconds, false},
}

// digits rounds to three significant digits, but keeps all before the point.
func digits(v float64) string {
	decimals := 0
	switch abs := math.Abs(v); {
	case abs == 0:
	case abs < 9.995:
		decimals = 2
	case abs < 99.95:
		decimals = 1
	}
	return strconv.FormatFloat(v, 'f', decimals, 64)
}

func percent(v float64) string { return digits(v) + " %" }

func seconds(v float64) string {
	switch {
	case v >= 1 || v == 0:
		return digits(v) + " s"
	case v >= 1e-3:
		return digits(v*1e3) + " ms"
	}
	return digits(v*1e6) + " µs"
}

func size(v float64) string {
	switch abs := math.Abs(v); {
	case abs >= 1e6:
		return digits(v/1e6) + " MB"
	case abs >= 1e3:
		return digits(v/1e3) + " KB"
	}
	return digits(v) + " B"
}
