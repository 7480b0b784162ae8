package report

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"
)

// The first line of a termination message holds the report or announces it:
//
//	tiphys-report/1 inline <checksum> <packed report>
//	tiphys-report/1 log <checksum> <number of frames>
//
// The step's own message follows, so the kubelet's cut takes that first. An
// announced report is in the container's log, in lines of this form:
//
//	tiphys-frame/1 <report's checksum> <index> <piece's checksum> <piece>
const (
	reportMarker = "tiphys-report/"
	frameMarker  = "tiphys-frame/" + version + " "
	version      = "1"
	inline       = "inline"
	inLog        = "log"
)

const (
	// MaxMessage is how much of a container's termination log the kubelet reads.
	MaxMessage = 4 << 10
	// podMessages is what the kubelet shares out evenly among a pod's containers.
	podMessages = 12 << 10
	// spareContainers is how many sidecars may be injected without cutting a report.
	spareContainers = 4

	// framePiece keeps a frame within PIPE_BUF, so that no other writer can split it.
	framePiece = 4000
	maxFrames  = maxPayload*4/3/framePiece + 2
	// logSlack is how many other lines may follow or fall among the frames.
	logSlack = 200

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
// newline included, that must end the container's log.
func Encode(r *Report, message string, limit int) (termination string, frames []string) {
	message = strings.ToValidUTF8(message, "\uFFFD")
	packed := pack(r.marshal(), compressReportsAbove)
	sum, pieces := checksum(packed), split(packed, framePiece)

	line := header(inline, sum, packed)
	// A long message is cut to half the room before it sends the report the slow way.
	if len(line)+min(len(message), limit/2) > limit {
		line = header(inLog, sum, strconv.Itoa(len(pieces)))
		for i, piece := range pieces {
			frames = append(frames, fmt.Sprintf("%s%s %d %s %s\n", frameMarker, sum, i, checksum(piece), piece))
		}
	}
	return line + Tail(message, max(0, limit-len(line))), frames
}

func header(route, sum, body string) string {
	return reportMarker + version + " " + route + " " + sum + " " + body + "\n"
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
	if after = strings.TrimSpace(after); after == "" {
		before = strings.TrimSuffix(before, ": ")
	}
	return strings.TrimSpace(before + after)
}

// An Envelope is the report line of a termination message.
type Envelope struct {
	sum    string
	packed string // if the report is inline
	frames int    // if it is in the log
}

// Find returns the envelope in a termination message. Its errors, and those of
// Open, are clauses about the report that quote nothing from it.
func Find(termination string) (Envelope, error) {
	_, rest, found := strings.Cut(termination, reportMarker)
	if !found {
		return Envelope{}, errMissing
	}
	line, _, _ := strings.Cut(rest, "\n")
	fields := strings.SplitN(line, " ", 4)
	switch {
	case len(fields) < 4:
		return Envelope{}, errCut
	case fields[0] != version:
		return Envelope{}, errors.New("the executor's version does not match the controller's")
	case fields[1] == inline && fields[2] == checksum(fields[3]):
		return Envelope{sum: fields[2], packed: fields[3]}, nil
	case fields[1] == inLog:
		if frames, err := strconv.Atoi(fields[3]); err == nil && 0 < frames && frames <= maxFrames {
			return Envelope{sum: fields[2], frames: frames}, nil
		}
	}
	return Envelope{}, errCut
}

// LogLines returns how many of the log's last lines Open needs, or 0 for none.
func (e Envelope) LogLines() int64 {
	if e.frames == 0 {
		return 0
	}
	return int64(e.frames + logSlack)
}

// Open returns the report, taking it from log if it was announced.
func (e Envelope) Open(log []byte) (*Report, error) {
	packed := e.packed
	if e.frames > 0 {
		var err error
		if packed, err = e.assemble(log); err != nil {
			return nil, err
		}
	}
	payload, err := unpack(packed, maxPayload)
	if err != nil {
		return nil, err
	}
	return unmarshal(payload)
}

func (e Envelope) assemble(log []byte) (string, error) {
	pieces, missing := make([]string, e.frames), e.frames
	for line := range bytes.Lines(log) {
		f, ok := parseFrame(line)
		if ok && f.report == e.sum && f.index < len(pieces) && pieces[f.index] == "" {
			pieces[f.index] = f.piece
			missing--
		}
	}
	if missing > 0 {
		return "", fmt.Errorf("the log lacks %d of its %d parts", missing, e.frames)
	}
	packed := strings.Join(pieces, "")
	if checksum(packed) != e.sum {
		return "", errors.New("its parts in the log do not match its checksum")
	}
	return packed, nil
}

type frame struct {
	report, piece string
	index         int
}

// parseFrame accepts text before the marker: a timestamp, or the start of a
// line that the step left unfinished on its other stream.
func parseFrame(line []byte) (frame, bool) {
	start := bytes.LastIndex(line, []byte(frameMarker))
	if start < 0 || len(line)-start > 2*framePiece {
		return frame{}, false
	}
	fields := strings.SplitN(strings.TrimSpace(string(line[start+len(frameMarker):])), " ", 4)
	if len(fields) < 4 || len(fields[3]) > framePiece || fields[2] != checksum(fields[3]) {
		return frame{}, false
	}
	index, err := strconv.Atoi(fields[1])
	return frame{report: fields[0], index: index, piece: fields[3]}, err == nil && index >= 0
}

// IsFrame reports whether a log line is part of a report, not the step's own output.
func IsFrame(line string) bool {
	if !strings.Contains(line, frameMarker) {
		return false
	}
	_, ok := parseFrame([]byte(line))
	return ok
}
