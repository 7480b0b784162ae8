package load

import (
	"math"
	"testing"
	"time"
)

func TestBusyShareCoversOnlyTheTimeWithAQueue(t *testing.T) {
	at := func(second int) time.Time { return time.Unix(int64(1000+second), 0) }
	const never = -1
	// There is one slot, pods run for 10 s, and the trial ends at 40 s.
	for name, tc := range map[string]struct {
		submitted, podSeen []int
		want               float64
	}{
		"back to back":       {[]int{0, 0, 0}, []int{0, 10, 20}, 1},
		"gaps":               {[]int{0, 0, 0}, []int{1, 13, 25}, 20.0 / 25},
		"queue begins late":  {[]int{0, 5}, []int{0, 15}, 5.0 / 10},
		"queue never drains": {[]int{0, 0, 0}, []int{0, 10, never}, 20.0 / 40},
		"no queue":           {[]int{0}, []int{0}, 0},
	} {
		var jobs []*job
		for i, second := range tc.podSeen {
			j := &job{shape: shape{slots: 1, podTime: 10 * time.Second}, submitted: at(tc.submitted[i])}
			if second != never {
				j.podSeen = at(second)
			}
			jobs = append(jobs, j)
		}
		if got, queued := busyShare(jobs, at(40)); math.Abs(got-tc.want) > 1e-9 || queued != (tc.want > 0) {
			t.Errorf("%s: share = %v and queued = %t, want %v", name, got, queued, tc.want)
		}
	}
}
