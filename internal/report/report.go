// Package report owns the formats that pass between the controller and the
// executor in a step's pod: the executor's arguments, the files staged for it
// and the report of the step's outputs.
//
// The executor links it, so it uses the standard library alone, and it does no
// I/O. A step can forge its report, so decoding trusts no length that it reads.
package report

import (
	"bytes"
	"compress/flate"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"slices"

	"github.com/tiphys-io/tiphys/internal/lazymap"
)

// Limits on what one step may report.
const (
	// MaxValue is the size in bytes of the longest result or parameter.
	MaxValue = 256 << 10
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
	Result     *string
	Parameters map[string]string
	// Unreadable maps each parameter that has no value to the reason.
	Unreadable map[string]string
	// Saved says, of each artifact that the agent was given, whether it was stored.
	Saved []bool
}

// A payload is a list of records: a kind, then a name and a value, each behind
// its length. Unlike JSON, that carries any bytes unchanged and at their own size.
const (
	kindResult     = 'r'
	kindParameter  = 'p'
	kindUnreadable = 'u'
	kindSaved      = 's'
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
	for _, name := range slices.Sorted(maps.Keys(r.Parameters)) {
		add(kindParameter, name, r.Parameters[name])
	}
	for _, name := range slices.Sorted(maps.Keys(r.Unreadable)) {
		add(kindUnreadable, name, r.Unreadable[name])
	}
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
		if !nameOK || !valueOK || records > MaxParameters {
			return nil, errMalformed
		}
		switch payload[0] {
		case kindResult:
			r.Result = &value
		case kindParameter:
			lazymap.Set(&r.Parameters, name, value)
		case kindUnreadable:
			lazymap.Set(&r.Unreadable, name, value)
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
		if bits[i] = packed[i/8]&(1<<(i%8)) != 0; bits[i] {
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

// The first character of packed text says how the rest was made.
const (
	packedPlain    = "p"
	packedDeflated = "z"
)

// alphabet has no "$" for the kubelet to expand and no "/" to be taken for a path.
var alphabet = base64.RawURLEncoding

// pack renders data as one word of ASCII. It tries compression on data longer
// than threshold, and keeps it if it helps.
func pack(data []byte, threshold int) string {
	if len(data) > threshold {
		var deflated bytes.Buffer
		// The level is valid and a bytes.Buffer accepts every write.
		w, _ := flate.NewWriter(&deflated, flate.DefaultCompression)
		_, _ = w.Write(data)
		_ = w.Close()
		if deflated.Len() < len(data) {
			return packedDeflated + alphabet.EncodeToString(deflated.Bytes())
		}
	}
	return packedPlain + alphabet.EncodeToString(data)
}

// unpack reverses pack, and refuses to produce more than limit bytes.
func unpack(packed string, limit int) ([]byte, error) {
	if packed == "" {
		return nil, errMalformed
	}
	data, err := alphabet.DecodeString(packed[1:])
	if err != nil {
		return nil, errMalformed
	}
	switch packed[:1] {
	case packedPlain:
	case packedDeflated:
		data, err = io.ReadAll(io.LimitReader(flate.NewReader(bytes.NewReader(data)), int64(limit)+1))
		if err != nil {
			return nil, errMalformed
		}
	default:
		return nil, errMalformed
	}
	if len(data) > limit {
		return nil, fmt.Errorf("it is larger than %d KiB", limit>>10)
	}
	return data, nil
}

func checksum(text string) string {
	return fmt.Sprintf("%08x", crc32.ChecksumIEEE([]byte(text)))
}

// split cuts text into pieces of at most size bytes.
func split(text string, size int) []string {
	pieces := make([]string, 0, len(text)/size+1)
	for len(text) > size {
		pieces, text = append(pieces, text[:size]), text[size:]
	}
	return append(pieces, text)
}
