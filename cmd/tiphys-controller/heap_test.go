package main

import (
	"runtime"
	"runtime/metrics"
	"testing"
	"time"
)

func TestAHugeHeapGetsLessHeadroom(t *testing.T) {
	if percent := gcPercent(1 << 30); percent != 50 {
		t.Errorf("a gigabyte has the percentage %d, want 50", percent)
	}
}

func TestOnlyASmallHeapGetsMoreHeadroom(t *testing.T) {
	t.Setenv("GOGC", "")
	await := func(what string, fits func(percent uint64) bool) {
		percent := []metrics.Sample{{Name: "/gc/gogc:percent"}}
		for deadline := time.Now().Add(time.Minute); ; time.Sleep(10 * time.Millisecond) {
			runtime.GC()
			if metrics.Read(percent); fits(percent[0].Value.Uint64()) {
				return
			}
			if time.Now().After(deadline) {
				t.Fatalf("%s has the percentage %d", what, percent[0].Value.Uint64())
			}
		}
	}
	keepHeadroom()
	large := make([]byte, 2*minHeadroom)
	await("a large heap", func(percent uint64) bool { return percent == 100 })
	runtime.KeepAlive(large)
	await("a small heap", func(percent uint64) bool { return percent > 100 })
}
