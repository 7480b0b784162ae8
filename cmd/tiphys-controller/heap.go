package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// minHeadroom is how much garbage may pile up between collections, however small the heap.
//
// By default that is as much as the live heap, which here is mostly a few megabytes,
// while each workflow leaves a quarter of one behind. Collecting would take a sixth of the CPU.
const minHeadroom = 40 << 20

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
	return int(max(100, 100*minHeadroom/max(liveHeap, minHeap)))
}
