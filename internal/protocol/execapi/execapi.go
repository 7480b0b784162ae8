// Package execapi owns the formats that pass between the controller and the
// executor in a step's pod: the executor's arguments, the files staged for it
// and the report of the step's outputs.
//
// The executor links it, so it uses the standard library alone, and it opens no
// file. A step can forge its report, so decoding trusts no length that it reads.
package execapi

import (
	"encoding/binary"
	"errors"
	"maps"
	"slices"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
)

// Limits on what one step may report.
const (
	// MaxValue is the size in bytes of the longest result or parameter.
	MaxValue = 1 << 20
	// MaxTotal bounds the sum of the result and all parameters.
	MaxTotal = 2 << 20
	// MaxParameters is the largest number of output parameters.
	MaxParameters = 1000

	// maxPayload adds room for names and for the reasons in Unreadable.
	maxPayload = MaxTotal + 256<<10
)

// Report holds a step's outputs.
type Report struct {
	// Result is the command's standard output, if that was asked for.
	Result *string
	// ResultTooLarge says that it is left out for being longer than MaxValue.
	ResultTooLarge bool
	Parameters     map[string]string
	// Missing maps each parameter whose file does not exist to the error that says so.
	// Unreadable does the same for those that have no value for another reason.
	Missing, Unreadable map[string]string
	// Saved says, of each artifact that the agent was given, whether it was stored.
	Saved []bool
	// Progress is the last line of the step's progress file, if it has written one.
	Progress string
	// Stopped says that the command was sent a signal to stop before it ended.
	Stopped bool
}

// SetResult records a result whole, or else that it is too large.
func (r *Report) SetResult(result string) {
	if len(result) > MaxValue {
		r.ResultTooLarge = true
		return
	}
	r.Result = &result
}

// A payload is a list of records: a kind, then a name and a value, each after
// its length. Unlike JSON, that carries any bytes unchanged and at their own size.
const (
	kindResult     = 'r'
	kindTooLarge   = 'l'
	kindParameter  = 'p'
	kindMissing    = 'm'
	kindUnreadable = 'u'
	kindSaved      = 's'
	kindProgress   = 'g'
)

var errMalformed = errors.New("it is malformed")

func (r *Report) marshal() []byte {
	var payload []byte
	add := func(kind byte, name, value string) {
		payload = append(payload, kind)
		payload = append(binary.AppendUvarint(payload, uint64(len(name))), name...)
		payload = append(binary.AppendUvarint(payload, uint64(len(value))), value...)
	}
	if r.Result != nil {
		add(kindResult, "", *r.Result)
	}
	if r.ResultTooLarge {
		add(kindTooLarge, "", "")
	}
	if r.Progress != "" {
		add(kindProgress, "", r.Progress)
	}
	addEach := func(kind byte, values map[string]string) {
		for _, name := range slices.Sorted(maps.Keys(values)) {
			add(kind, name, values[name])
		}
	}
	addEach(kindParameter, r.Parameters)
	addEach(kindMissing, r.Missing)
	addEach(kindUnreadable, r.Unreadable)
	if len(r.Saved) > 0 {
		add(kindSaved, "", packBits(r.Saved))
	}
	return payload
}

func unmarshal(payload []byte) (*Report, error) {
	r := &Report{}
	for records := 0; len(payload) > 0; records++ {
		name, rest, nameOK := cutField(payload[1:])
		value, rest, valueOK := cutField(rest)
		if !nameOK || !valueOK || records > MaxParameters+2 {
			return nil, errMalformed
		}
		switch payload[0] {
		case kindResult:
			r.Result = &value
		case kindTooLarge:
			r.ResultTooLarge = true
		case kindMissing:
			lazymap.Set(&r.Missing, name, value)
		case kindParameter:
			lazymap.Set(&r.Parameters, name, value)
		case kindUnreadable:
			lazymap.Set(&r.Unreadable, name, value)
		case kindProgress:
			r.Progress = value
		case kindSaved:
			r.Saved = unpackBits(value)
		default:
			return nil, errMalformed
		}
		payload = rest
	}
	return r, nil
}

// packBits is compact because the agent's report must fit its share of a large pod's
// termination messages. The highest bit that is set marks the end.
func packBits(bits []bool) string {
	packed := make([]byte, len(bits)/8+1)
	for i, set := range append(slices.Clip(bits), true) {
		if set {
			packed[i/8] |= 1 << (i % 8)
		}
	}
	return string(packed)
}

func unpackBits(packed string) []bool {
	bits, end := make([]bool, 8*len(packed)), 0
	for i := range bits {
		bits[i] = packed[i/8]&(1<<(i%8)) != 0
		if bits[i] {
			end = i
		}
	}
	return bits[:end]
}

func cutField(data []byte) (field string, rest []byte, ok bool) {
	size, n := binary.Uvarint(data)
	if n <= 0 || size > MaxValue || size > uint64(len(data)-n) {
		return "", nil, false
	}
	end := n + int(size)
	return string(data[n:end]), data[end:], true
}
