package execapi

import (
	"errors"
	"strconv"
	"strings"
	"unicode/utf8"
)

// The first line of a termination message holds the report, or the key to it:
//
//	tiphys-report/2 <ending> inline <checksum> <packed report>
//	tiphys-report/2 <ending> sealed <checksum> <key>.<number of lines>
//
// The step's own message follows, so the kubelet truncates that first.
// A sealed (encrypted) report is the whole log of the pod's courier container.
const (
	reportMarker = "tiphys-report/"
	version      = "2"
	inline       = "inline"
	sealed       = "sealed"
)

// Ending says whether a command ended by itself. It is empty in a report of version 1.
type Ending string

const (
	// Whole means that nothing had asked the command to stop.
	Whole Ending = "whole"
	// Stopped means that the command had been sent a signal to stop, whatever its exit code.
	Stopped Ending = "stopped"
)

const (
	// MaxMessage is how much of a container's termination log the kubelet reads.
	MaxMessage = 4 << 10
	// podMessages is the total size that the kubelet divides evenly among a pod's containers.
	podMessages = 12 << 10
	// spareContainers is how many sidecars may be injected without cutting a report.
	spareContainers = 4

	compressReportsAbove = 256
)

var (
	errMissing = errors.New("the termination message does not hold it")
	errCut     = errors.New("the termination message was cut or altered")
)

// MessageLimit returns the size of termination message that is safe in a pod of
// so many containers, init containers included.
func MessageLimit(containers int) int {
	return min(MaxMessage, podMessages/(containers+spareContainers))
}

// Encode returns the termination message, of at most limit bytes, that carries r
// and the step's own message. If r does not fit, it also returns the lines,
// newline included, that the courier must print.
func Encode(r *Report, message string, limit int) (termination string, lines []string) {
	message = strings.ToValidUTF8(message, "\uFFFD")
	ending := Whole
	if r.Stopped {
		ending = Stopped
	}
	compressed := compress(r.marshal(), compressReportsAbove)
	line := header(ending, inline, encodeWord(compressed))
	// A long message is truncated to half the limit before the report is sent through the courier instead.
	if len(line)+min(len(message), limit/2) > limit {
		var key string
		key, lines = seal(compressed)
		line = header(ending, sealed, key+"."+strconv.Itoa(len(lines)))
	}
	return line + Tail(message, max(0, limit-len(line))), lines
}

func header(ending Ending, route, body string) string {
	return strings.Join([]string{reportMarker + version, string(ending), route, checksum(body), body}, " ") + "\n"
}

// Tail returns the end of text: at most size bytes, not starting inside a character.
func Tail(text string, size int) string {
	if len(text) <= size {
		return text
	}
	text = text[len(text)-size:]
	for i := 1; i < utf8.UTFMax && text != "" && !utf8.RuneStart(text[0]); i++ {
		text = text[1:]
	}
	return text
}

// Text returns a termination message without the report: what the container
// runtime put before it and what the step itself wrote.
func Text(termination string) string {
	before, rest, found := strings.Cut(termination, reportMarker)
	if !found {
		return strings.TrimSpace(termination)
	}
	_, after, _ := strings.Cut(rest, "\n")
	after = strings.TrimSpace(after)
	if after == "" {
		before = strings.TrimSuffix(before, ": ")
	}
	return strings.TrimSpace(before + after)
}

// An Envelope is the report line of a termination message.
type Envelope struct {
	Ending Ending

	packed string // if the report is inline
	key    string // if it is sealed
	sum    string // if it is in frames
	lines  int    // in either of those cases
}

// Find returns the envelope in a termination message. Its errors, and those of Open, are worded to follow a mention of
// the report, and never quote its content.
func Find(termination string) (Envelope, error) {
	_, rest, found := strings.Cut(termination, reportMarker)
	if !found {
		return Envelope{}, errMissing
	}
	line, _, _ := strings.Cut(rest, "\n")
	switch fields := strings.Split(line, " "); {
	case len(fields) < 4:
		return Envelope{}, errCut
	case fields[0] == version1:
		return parseVersion1(fields[1], fields[2], fields[3])
	case fields[0] != version:
		return Envelope{}, errors.New("the executor's version does not match the controller's")
	case len(fields) != 5 || fields[3] != checksum(fields[4]):
		return Envelope{}, errCut
	default:
		return parseEnvelope(Ending(fields[1]), fields[2], fields[4])
	}
}

func parseEnvelope(ending Ending, route, body string) (Envelope, error) {
	if route == inline {
		return Envelope{Ending: ending, packed: body}, nil
	}
	key, count, _ := strings.Cut(body, ".")
	lines, ok := parseLines(count)
	if route != sealed || key == "" || !ok {
		return Envelope{}, errCut
	}
	return Envelope{Ending: ending, key: key, lines: lines}, nil
}

func parseLines(text string) (int, bool) {
	lines, err := strconv.Atoi(text)
	return lines, err == nil && 0 < lines && lines <= maxLines
}

// Sealed reports whether the log that Open needs is the courier's.
func (e Envelope) Sealed() bool { return e.key != "" }

// LogLines returns how many of the log's last lines Open needs, or 0 for none.
func (e Envelope) LogLines() int64 {
	if e.lines == 0 || e.Sealed() {
		return int64(e.lines)
	}
	return int64(e.lines + logSlack)
}

// Open returns the report, taking it from log if it is not inline.
func (e Envelope) Open(log []byte) (*Report, error) {
	payload, err := e.payload(log)
	if err != nil {
		return nil, err
	}
	r, err := unmarshal(payload)
	if err != nil {
		return nil, err
	}
	r.Stopped = e.Ending == Stopped
	if e.Ending == "" {
		upgradeVersion1(r)
	}
	return r, nil
}

func (e Envelope) payload(log []byte) ([]byte, error) {
	switch {
	case e.Sealed():
		return unseal(e.key, e.lines, log)
	case e.lines > 0:
		return e.assembleFrames(log)
	default:
		return Unpack(e.packed, maxPayload)
	}
}
