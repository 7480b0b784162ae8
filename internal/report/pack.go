package report

import (
	"bytes"
	"compress/flate"
	"encoding/base64"
	"fmt"
	"hash/crc32"
	"io"
)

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
