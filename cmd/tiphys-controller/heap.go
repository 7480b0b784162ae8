package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// Headroom is how much garbage may pile up between collections. By default that is as much as the live heap.
const (
	// minHeadroom is for a heap of a few megabytes, which would be collected every few dozen workflows.
	minHeadroom = 40 << 20
	// Beyond ampleHeadroom, memory is dearer than the collector's time, and half of the live heap will do.
	ampleHeadroom = 256 << 20
)

// keepHeadroom sets the garbage collector's percentage anew after each collection, unless GOGC does.
func keepHeadroom() {
	if os.Getenv("GOGC") != "" {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(gcPercent(live[0].Value.Uint64()))
	runtime.AddCleanup(new(*byte), func(struct{}) { keepHeadroom() }, struct{}{})
}

func gcPercent(liveHeap uint64) int {
	const minHeap = 4 << 20 // the runtime applies the percentage to no less
	live := max(liveHeap, minHeap)
	headroom := max(minHeadroom, min(live, ampleHeadroom), live/2)
	return int(100 * headroom / live)
}
