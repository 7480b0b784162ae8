// Package meter reads what processes and API servers have used, from /proc and
// from Prometheus metrics, so that nothing stands in the path of a request.
package meter

import (
	"fmt"
	"runtime"

	"github.com/prometheus/procfs"
)

// Usage is what a process has used since it started.
type Usage struct {
	CPUSeconds   float64
	RSS, PeakRSS float64
	// Written counts the bytes given to write calls: requests, TLS framing and logs.
	// It is zero where the kernel does not account for I/O.
	Written float64
}

// Process reads a process's usage. It fails where there is no /proc.
func Process(pid int) (Usage, error) {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return Usage{}, err
	}
	stat, err := proc.Stat()
	if err != nil {
		return Usage{}, err
	}
	status, err := proc.NewStatus()
	if err != nil {
		return Usage{}, err
	}
	usage := Usage{CPUSeconds: stat.CPUTime(), RSS: float64(status.VmRSS), PeakRSS: float64(status.VmHWM)}
	if io, err := proc.IO(); err == nil {
		usage.Written = float64(io.WChar)
	}
	return usage, nil
}

// Hardware describes this machine in one line.
func Hardware() string {
	text := fmt.Sprintf("%s/%s, %d cores", runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	fs, err := procfs.NewDefaultFS()
	if err != nil {
		return text
	}
	if cpus, err := fs.CPUInfo(); err == nil && len(cpus) > 0 && cpus[0].ModelName != "" {
		text += " of " + cpus[0].ModelName
	}
	if memory, err := fs.Meminfo(); err == nil && memory.MemTotalBytes != nil {
		text += fmt.Sprintf(", %.0f GiB", float64(*memory.MemTotalBytes)/(1<<30))
	}
	return text
}
