package cli

import (
	"cmp"
	"errors"
	"testing"
	"time"
)

func TestTimeFlag(t *testing.T) {
	for _, test := range []struct{ text, zone, start, end string }{
		{"2026-03-29", "Europe/Berlin", "2026-03-29T00:00:00+01:00", "2026-03-29T23:59:59+02:00"},
		{"2026-03-29T02:30", "Europe/Berlin", "2026-03-29T03:00:00+02:00", ""},
		{"2026-10-25 02:30", "Europe/Berlin", "2026-10-25T02:30:00+02:00", ""},
		{"2026-10-25T03:00", "Europe/Berlin", "2026-10-25T03:00:00+01:00", ""},
		{"2025-09-07", "America/Santiago", "2025-09-07T01:00:00-03:00", "2025-09-07T23:59:59-03:00"},
		{"2026-03-29T02:30:00-05:00", "Europe/Berlin", "2026-03-29T02:30:00-05:00", ""},
		{"Sun, 29 Mar 2026 02:30:00 GMT", "Europe/Berlin", "2026-03-29T02:30:00Z", ""},
	} {
		var flag timeFlag
		zone, err := time.LoadLocation(test.zone)
		if err = errors.Join(err, flag.Set(test.text)); err != nil {
			t.Fatal(err)
		}
		start, end := flag.in(zone).Format(time.RFC3339), flag.endIn(zone).Format(time.RFC3339)
		if start != test.start || end != cmp.Or(test.end, test.start) {
			t.Errorf("%s in %s is from %s to %s", test.text, zone, start, end)
		}
	}
	for _, text := range []string{"", "yesterday", "2026-02-30", "1970-01-01", "Sun, 29 Mar 2026 02:30:00 EST"} {
		if new(timeFlag).Set(text) == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}
