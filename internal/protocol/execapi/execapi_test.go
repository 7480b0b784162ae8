package execapi

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"
	"unicode/utf8"
)

func noise(size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return string(data)
}

func decode(termination, log string) (*Report, error) {
	envelope, err := Find(termination)
	if err != nil {
		return nil, err
	}
	return envelope.Open([]byte(log))
}

func TestReportsArriveWholeByTheShortestRoute(t *testing.T) {
	largest := &Report{Parameters: map[string]string{}}
	for i, value := range split(noise(MaxTotal), MaxValue) {
		largest.Parameters[strconv.Itoa(i)] = value
	}
	for name, tc := range map[string]struct {
		report *Report
		framed bool
	}{
		"nothing":      {&Report{}, false},
		"empty result": {&Report{Result: new("")}, false},
		"every kind": {&Report{
			Result: new("a\n\"é\x00"), Parameters: map[string]string{"p": ""}, Saved: []bool{true, false}, Stopped: true,
			Missing: map[string]string{"m": "gone"}, Unreadable: map[string]string{"u": "no such file or directory"},
		}, false},
		"too large":  {&Report{ResultTooLarge: true}, false},
		"repetitive": {&Report{Result: new(strings.Repeat("ab", MaxValue/2))}, false},
		"random":     {&Report{Result: new(noise(MaxValue))}, true},
		"largest":    {largest, true},
	} {
		termination, frames := Encode(tc.report, "note", 2048)
		if len(termination) > 2048 || (len(frames) > 0) != tc.framed || Text(termination) != "note" {
			t.Errorf("%s: %d frames after %.100q", name, len(frames), termination)
		}
		for _, frame := range frames {
			if len(frame) > 4096 || strings.Count(frame, "\n") != 1 {
				t.Fatalf("%s: bad frame of %d bytes", name, len(frame))
			}
		}
		if got, err := decode(termination, strings.Join(frames, "")); err != nil || !reflect.DeepEqual(got, tc.report) {
			t.Errorf("%s: the report differs (error: %v)", name, err)
		}
	}
}

func TestALogAloneDoesNotGiveAReportAway(t *testing.T) {
	report := &Report{Result: new(noise(10_000))}
	termination, lines := Encode(report, "", 2048)
	other, otherLines := Encode(report, "", 2048)
	log := strings.Join(lines, "")
	if lines[0] == otherLines[0] || termination == other {
		t.Error("two reports were sealed alike")
	}
	for name, tc := range map[string]struct{ termination, log, want string }{
		"another key":    {other, log, "altered"},
		"a changed byte": {termination, log[:100] + log[101:], "altered"},
		"a missing line": {termination, strings.Join(lines[1:], ""), "lacks 1 of its 4 parts"},
	} {
		if _, err := decode(tc.termination, tc.log); err == nil || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("%s: error %v, want %q", name, err, tc.want)
		}
	}
}

func TestVersion1IsRead(t *testing.T) {
	const missing = "open /a: no such file or directory"
	stored := &Report{Result: new(noise(10_000)), Unreadable: map[string]string{"a": missing, "b": "too large"}}
	want := &Report{Result: stored.Result, Missing: map[string]string{"a": missing}, Unreadable: map[string]string{"b": "too large"}}
	packed := pack(stored.marshal(), 0)
	pieces, log := split(packed, 4000), "tiphys-frame/1 is a marker\n"
	for i, piece := range pieces {
		log += fmt.Sprintf("other\nunfinished linetiphys-frame/1 %s %d %s %s\r\n", checksum(packed), i, checksum(piece), piece)
	}
	for _, route := range []string{"inline " + checksum(packed) + " " + packed, fmt.Sprint("log ", checksum(packed), " ", len(pieces))} {
		if got, err := decode("tiphys-report/1 "+route+"\n", log); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%.6s: the report differs (error: %v)", route, err)
		}
	}
}

func TestACutReportIsNeverAcceptedOrShown(t *testing.T) {
	termination, _ := Encode(&Report{Result: new("secret value")}, "", 2048)
	for size := len(reportMarker); size < len(termination)-1; size++ {
		if _, err := decode(termination[:size], ""); err == nil || Text(termination[:size]) != "" {
			t.Errorf("%q: error %v, text %q", termination[:size], err, Text(termination[:size]))
		}
	}
}

func TestTextKeepsWhatTheRuntimeAndTheStepSaid(t *testing.T) {
	for message, want := range map[string]string{"": "runtime", "step\n": "runtime: step"} {
		termination, _ := Encode(&Report{}, message, 2048)
		termination = "runtime: " + termination
		if _, err := decode(termination, ""); err != nil || Text(termination) != want {
			t.Errorf("text %q, want %q (error: %v)", Text(termination), want, err)
		}
	}
}

func TestALongMessageGivesWayToTheReport(t *testing.T) {
	termination, frames := Encode(&Report{Result: new("r")}, strings.Repeat("€", 2000)+"end", 2048)
	if len(termination) > 2048 || len(frames) > 0 || !utf8.ValidString(termination) || !strings.HasSuffix(termination, "€end") {
		t.Errorf("%d bytes and %d frames", len(termination), len(frames))
	}
}

func TestForgedReportsAreRefused(t *testing.T) {
	forge := func(payload string) string {
		packed := pack([]byte(payload), 0)
		return header(Whole, inline, packed)
	}
	for name, termination := range map[string]string{
		"compression bomb": forge(strings.Repeat("r", 2*maxPayload)),
		"endless records":  forge(strings.Repeat("p\x00\x00", MaxParameters+4)),
		"false length":     forge("r\x00\xff\xff\xff\xff\xff\xff\xff\xff\x7f"),
		"oversized value":  forge(string((&Report{Result: new(strings.Repeat("x", MaxValue+1))}).marshal())),
		"unknown record":   forge("x\x00\x00"),
		"endless frames":   header(Whole, sealed, "key.2000000000"),
		"another version":  strings.Replace(forge(""), "/2", "/3", 1),
	} {
		if _, err := decode(termination, ""); err == nil {
			t.Errorf("%s was accepted", name)
		}
	}
}

// FuzzDecode also wraps its input in a valid checksum, to reach the parsers behind it.
func FuzzDecode(f *testing.F) {
	seed := &Report{Result: new(noise(100)), Parameters: map[string]string{"a": "b"}}
	for _, limit := range []int{64, 2048} {
		termination, frames := Encode(seed, "note", limit)
		f.Add(termination, strings.Join(frames, ""))
	}
	f.Add(string(seed.marshal()), pack(make([]byte, 300), 0))
	f.Fuzz(func(t *testing.T, first, second string) {
		if len(Text(first)) > len(first) {
			t.Error("the text is longer than the message")
		}
		payload := pack([]byte(first), len(first))
		for _, termination := range []string{first, header(Whole, inline, payload), header(Whole, inline, second)} {
			r, err := decode(termination, second)
			if err != nil {
				continue
			}
			r.Stopped = false // it is in the header
			if again, err := unmarshal(r.marshal()); err != nil || !reflect.DeepEqual(again, r) {
				t.Errorf("an accepted report does not survive encoding (error: %v)", err)
			}
		}
	})
}

func TestAgentsReportFitsInTheLargestPod(t *testing.T) {
	for _, count := range []int{1, 7, 8, 9, 200} {
		saved := make([]bool, count)
		for i := range saved {
			saved[i] = i%3 == 1
		}
		termination, frames := Encode(&Report{Saved: saved}, "", MessageLimit(103))
		envelope, err := Find(termination)
		if err != nil || len(frames) > 0 {
			t.Fatalf("%d artifacts: %d frames, error %v", count, len(frames), err)
		}
		if got, err := envelope.Open(nil); err != nil || !slices.Equal(got.Saved, saved) {
			t.Errorf("%d artifacts: %+v, error %v", count, got, err)
		}
	}
}
