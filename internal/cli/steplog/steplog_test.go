package steplog

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestScanBreaksAnEndlessLine(t *testing.T) {
	var sizes []int
	err := scan(strings.NewReader(strings.Repeat("x", maxLine+1)), func(line string) { sizes = append(sizes, len(line)) })
	if err != nil || !slices.Equal(sizes, []int{maxLine, 1}) {
		t.Errorf("got lines of %v bytes, %v", sizes, err)
	}
}

func TestBookmarkPassesEachLineOnce(t *testing.T) {
	const second = "2026-01-02T03:04:05."
	log := []string{second + "1Z before the tail", second + "3Z out", second + "2Z err", "the rest of it", second + "4Z out", second + "4Z out"}
	want := []string{"out", "err", "the rest of it", "out", "out"}
	for _, cut := range []int{2, 4, 5, 6} {
		var got []string
		mark := &bookmark{line: func(line string) { got = append(got, line) }}
		for _, line := range log[1:cut] {
			mark.pass(line)
		}
		opts := corev1.PodLogOptions{TailLines: new(int64(5))}
		mark.resume(&opts)
		for _, line := range log {
			mark.pass(line)
		}
		if !slices.Equal(got, want) || opts.TailLines != nil || opts.SinceTime == nil {
			t.Errorf("cut after %d lines: got %q, asking for %+v", cut, got, opts)
		}
	}
}
