package display

import (
	"strings"
	"testing"
	"time"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
)

func TestMeterShowsProgressOnATerminalOnly(t *testing.T) {
	for _, test := range []struct {
		live  bool
		total int64
		want  string
	}{
		{true, 4 << 20, "Uploading: 50%, 2.0 MiB of 4.0 MiB, 1.0 MiB/s"},
		{true, 0, "Uploading: 2.0 MiB, 1.0 MiB/s"},
		{false, 4 << 20, ""},
	} {
		var out strings.Builder
		now := time.Unix(0, 0)
		meter := NewMeter(&out, "Uploading", test.total, func() time.Time { return now })
		meter.console.Live = test.live
		now = now.Add(2 * time.Second)
		for range 2 { // the second comes too soon to be shown
			_, _ = meter.Write(make([]byte, 2<<20))
		}
		meter.Close()
		if test.live {
			test.want = wrapOff + test.want + wrapOn + eraseLine
		}
		if out.String() != test.want {
			t.Errorf("got %q, want %q", out.String(), test.want)
		}
	}
}

func TestPackageTextCannotDriveATerminal(t *testing.T) {
	const odd = "a\x1b[2J\nb"
	p := storeapi.Package{Uploader: odd, Metadata: storeapi.Metadata{Description: odd, Contact: odd, Properties: map[string]string{"p": odd}}}
	text := strings.Join(append(Package(p), Packages([]storeapi.Package{p}, time.Now())...), " ")
	if strings.Count(text, `a\x1b[2J\nb`) != 5 || strings.ContainsAny(text, "\x1b\n") {
		t.Errorf("got %q", text)
	}
}
