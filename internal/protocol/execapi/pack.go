package execapi

import (
	"bytes"
	"compress/flate"
	"encoding/base64"
	"fmt"
	"hash/crc32"
	"io"
	"strings"
)

// The first byte of compressed data says how the rest was made.
const (
	packedPlain    = 'p'
	packedDeflated = 'z'
)

// alphabet has no "$" for the kubelet to expand and no "/" to be taken for a path.
var alphabet = base64.RawURLEncoding

// pack renders data as one word of ASCII, compressed if it is longer than threshold.
func pack(data []byte, threshold int) string { return encodeWord(compress(data, threshold)) }

// Pack renders data as one word of ASCII, and compresses it if that helps.
func Pack(data []byte) string { return pack(data, 0) }

// encodeWord encodes the data as base64, after its first byte, which is already a letter.
func encodeWord(compressed []byte) string {
	return string(compressed[:1]) + alphabet.EncodeToString(compressed[1:])
}

// compress tries compression on data longer than threshold, and keeps it if it helps.
func compress(data []byte, threshold int) []byte {
	if len(data) > threshold {
		deflated := bytes.NewBuffer([]byte{packedDeflated})
		// The level is valid and a bytes.Buffer accepts every write.
		w, _ := flate.NewWriter(deflated, flate.DefaultCompression)
		_, _ = w.Write(data)
		_ = w.Close()
		if deflated.Len() <= len(data) {
			return deflated.Bytes()
		}
	}
	return append([]byte{packedPlain}, data...)
}

// Unpack reverses Pack, and refuses to produce more than limit bytes.
func Unpack(packed string, limit int) ([]byte, error) {
	if packed == "" {
		return nil, errMalformed
	}
	compressed, err := alphabet.AppendDecode([]byte{packed[0]}, []byte(packed[1:]))
	if err != nil {
		return nil, errMalformed
	}
	return decompress(compressed, limit)
}

func decompress(compressed []byte, limit int) (data []byte, err error) {
	if len(compressed) == 0 {
		return nil, errMalformed
	}
	data = compressed[1:]
	switch compressed[0] {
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
		pieces = append(pieces, text[:size])
		text = text[size:]
	}
	return append(pieces, text)
}

const (
	// stagedPiece is below the 128 KiB that Linux allows one variable.
	stagedPiece = 120 << 10
	// maxStaged is above the longest text that substitution can produce.
	maxStaged = 16 << 20
	// Most scripts are short, and compressing those would only slow the controller.
	compressFilesAbove = 32 << 10
)

// Variable is an environment variable.
type Variable struct{ Name, Value string }

// StageFile returns the variables that carry the content of one of a container's files, by its number.
func StageFile(file int, content string) []Variable {
	pieces := split(pack([]byte(content), compressFilesAbove), stagedPiece)
	variables := make([]Variable, len(pieces))
	for i, piece := range pieces {
		variables[i] = Variable{Name: stagedName(file, i), Value: piece}
	}
	return variables
}

// StagedFile returns the content that StageFile put in the environment.
func StagedFile(file int, getenv func(name string) string) ([]byte, error) {
	var packed strings.Builder
	for i := 0; getenv(stagedName(file, i)) != ""; i++ {
		packed.WriteString(getenv(stagedName(file, i)))
	}
	content, err := Unpack(packed.String(), maxStaged)
	if err != nil {
		return nil, fmt.Errorf("content in $%s: %w", stagedName(file, 0), err)
	}
	return content, nil
}

// StagesFile reports whether a variable is one of those that carry the file.
func StagesFile(variable string, file int) bool {
	return strings.HasPrefix(variable, strings.TrimSuffix(stagedName(file, 0), "0"))
}

func stagedName(file, piece int) string {
	return fmt.Sprintf("TIPHYS_FILE_%d_%d", file, piece)
}
