package report

import (
	"math"
	"strconv"
)

// Figure names a measured quantity. The name ends in its unit.
type Figure string

// The figures, in the order in which they are shown. A scenario reports those that make sense for it.
var (
	PerStep        = define(row{"perStepSeconds", "time per step", seconds, true})
	Complete       = define(row{"completeSeconds", "all complete", seconds, true})
	Archived       = define(row{"archivedSeconds", "all complete and in the archive", seconds, true})
	MarkedArchived = define(row{"markedArchivedSeconds", "all labelled as archived", seconds, false})
	Running        = define(row{"runningSeconds", "all running", seconds, true})
	Listed         = define(row{"listedSeconds", "all listed", seconds, true})
	Streamed       = define(row{"streamedSeconds", "all streamed", seconds, true})
	Ready          = define(row{"readySeconds", "ready after a restart", seconds, true})
	ReadyToListed  = define(row{"readyToListedRatio", "ready / listed", digits, false})
	Refused        = define(row{"refusedSeconds", "all refused", seconds, true})
	RefusedRestart = define(row{"refusedAfterRestartSeconds", "all refused, after a restart", seconds, false})
	FirstNodes     = define(row{"firstNodesSeconds", "first status with nodes", seconds, true})
	Released       = define(row{"releasedSeconds", "all pods released", seconds, true})
	PerPod         = define(row{"perPodSeconds", "time per pod", seconds, false})
	Throughput     = define(row{"podsPerSecond", "pods a second", digits, false})
	LatencyP50     = define(row{"latencyP50Seconds", "workflow latency p50", seconds, false})
	LatencyP90     = define(row{"latencyP90Seconds", "workflow latency p90", seconds, false})
	LatencyP99     = define(row{"latencyP99Seconds", "workflow latency p99", seconds, false})
	Behind         = define(row{"behindSeconds", "a workflow submitted behind", seconds, true})
	BehindRestart  = define(row{"behindAfterRestartSeconds", "one behind, after a restart", seconds, true})
	AloneP50       = define(row{"aloneP50Seconds", "small workflow alone p50", seconds, true})
	BesideP50      = define(row{"besideP50Seconds", "small workflow beside p50", seconds, true})
	BesideP90      = define(row{"besideP90Seconds", "small workflow beside p90", seconds, false})
	BesideP99      = define(row{"besideP99Seconds", "small workflow beside p99", seconds, false})
	BesideToAlone  = define(row{"besideToAloneRatio", "small workflow beside / alone", digits, false})
	LoopAlone      = define(row{"loopAloneSeconds", "loop alone", seconds, false})
	LoopToAlone    = define(row{"loopToAloneRatio", "loop beside / alone", digits, false})
	SlotsBusy      = define(row{"slotsBusyPercent", "slots busy behind a queue", percent, false})
	SlotsIdle      = define(row{"slotsIdlePercent", "slots idle behind a queue", percent, true})
	LivenessMax    = define(row{"livenessMaxSeconds", "slowest liveness probe", seconds, false})
	LeaseAgeMax    = define(row{"leaseAgeMaxSeconds", "longest since a renewal", seconds, false})
	WritesPerPod   = define(row{"perPodWrites", "API writes per pod", digits, false})
	BytesPerPod    = define(row{"perPodBytes", "bytes written per pod", size, false})
	PerWorkflow    = define(row{"perWorkflowRSSBytes", "memory per workflow", size, true})
	ControllerCPU  = define(row{"controllerCPUSeconds", "controller CPU", seconds, true})
	CPUPerPod      = define(row{"perPodCPUSeconds", "controller CPU per pod", seconds, false})
	EarlierPeakRSS = define(row{"earlierPeakRSSBytes", "peak RSS before the restart", size, false})
	PeakRSS        = define(row{"peakRSSBytes", "controller peak RSS", size, true})
	HandlerP99     = define(row{"handlerP99Seconds", "handler p99, bucket bound", seconds, false})
	ServerCPU      = define(row{"apiServerCPUSeconds", "API server CPU", seconds, false})
	HarnessCPU     = define(row{"harnessCPUSeconds", "harness CPU", seconds, false})
)

// row says how a figure is shown.
type row struct {
	figure Figure
	label  string
	format func(float64) string
	// charted rows get a panel in the chart.
	charted bool
}

var rows []row

func define(r row) Figure {
	rows = append(rows, r)
	return r.figure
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
