package execapi

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
)

// A pod outlives an upgrade of the controller, so reports of version 1 are read too:
//
//	tiphys-report/1 inline <checksum> <packed report>
//	tiphys-report/1 log <checksum> <number of frames>
//
// The frames end the log of the step's own container, in lines of this form:
//
//	tiphys-frame/1 <report's checksum> <index> <piece's checksum> <piece>
const (
	version1    = "1"
	inFrames    = "log"
	frameMarker = "tiphys-frame/1 "
	// logSlack is how many other lines may follow or fall among the frames.
	logSlack = 200
)

func parseVersion1(route, sum, body string) (Envelope, error) {
	if route == inline && sum == checksum(body) {
		return Envelope{packed: body}, nil
	}
	if lines, ok := parseLines(body); route == inFrames && ok {
		return Envelope{sum: sum, lines: lines}, nil
	}
	return Envelope{}, errCut
}

// upgradeVersion1 moves missing files from Unreadable, where version 1 lists them, to Missing.
func upgradeVersion1(r *Report) {
	for name, reason := range r.Unreadable {
		if strings.HasSuffix(reason, "no such file or directory") {
			lazymap.Set(&r.Missing, name, reason)
			delete(r.Unreadable, name)
		}
	}
}

func (e Envelope) assembleFrames(log []byte) ([]byte, error) {
	pieces, missing := make([]string, e.lines), e.lines
	for line := range bytes.Lines(log) {
		if index, piece, ok := parseFrame(line, e.sum); ok && index < len(pieces) && pieces[index] == "" {
			pieces[index] = piece
			missing--
		}
	}
	if missing > 0 {
		return nil, fmt.Errorf("the log lacks %d of its %d parts", missing, e.lines)
	}
	packed := strings.Join(pieces, "")
	if checksum(packed) != e.sum {
		return nil, errors.New("its parts in the log do not match its checksum")
	}
	return Unpack(packed, maxPayload)
}

// parseFrame accepts text before the marker: a timestamp, or the start of a
// line that the step left unfinished on its other stream.
func parseFrame(line []byte, reportSum string) (index int, piece string, ok bool) {
	start := bytes.LastIndex(line, []byte(frameMarker))
	if start < 0 || len(line)-start > 2*lineSize {
		return 0, "", false
	}
	fields := strings.SplitN(strings.TrimSpace(string(line[start+len(frameMarker):])), " ", 4)
	if len(fields) < 4 || fields[0] != reportSum || len(fields[3]) > lineSize || fields[2] != checksum(fields[3]) {
		return 0, "", false
	}
	index, err := strconv.Atoi(fields[1])
	return index, fields[3], err == nil && index >= 0
}
