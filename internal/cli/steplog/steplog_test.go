package steplog

import (
	"slices"
	"strings"
	"testing"
)

func TestScanBreaksAnEndlessLine(t *testing.T) {
	var sizes []int
	err := scan(strings.NewReader(strings.Repeat("x", maxLine+1)), func(line string) { sizes = append(sizes, len(line)) })
	if err != nil || !slices.Equal(sizes, []int{maxLine, 1}) {
		t.Errorf("got lines of %v bytes, %v", sizes, err)
	}
}
