package steplog

import (
	"crypto/rand"
	"slices"
	"strings"
	"testing"

	"github.com/tiphys-io/tiphys/internal/report"
)

func TestScanDropsOnlyWhatTheExecutorAdded(t *testing.T) {
	_, frames := report.Encode(&report.Report{Result: new(rand.Text())}, "", 1)
	for _, stamp := range []string{"", "2030-03-04T05:06:07Z "} {
		var want, got []string
		var log strings.Builder
		for _, line := range []string{"a ", "", "b", ""} {
			want = append(want, stamp+line)
			log.WriteString(stamp + line + "\n")
		}
		for _, ending := range []string{"", stamp + "\n" + stamp + frames[0]} {
			got = nil
			err := scan(strings.NewReader(log.String()+ending), stamp != "", func(line string) { got = append(got, line) })
			if err != nil || !slices.Equal(got, want) {
				t.Errorf("with the ending %q: got %q, %v, want %q", ending, got, err, want)
			}
		}
	}
}

func TestScanBreaksAnEndlessLine(t *testing.T) {
	var sizes []int
	err := scan(strings.NewReader(strings.Repeat("x", maxLine+1)), false, func(line string) { sizes = append(sizes, len(line)) })
	if err != nil || !slices.Equal(sizes, []int{maxLine, 1}) {
		t.Errorf("got lines of %v bytes, %v", sizes, err)
	}
}
