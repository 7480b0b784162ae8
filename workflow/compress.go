package workflow

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// MaxNodesSize bounds the JSON of a workflow's nodes before compression.
// Anyone who may create a workflow can write its status, so this also bounds
// what a crafted compressedNodes can make a reader allocate.
const MaxNodesSize = 128 << 20

// Expand moves CompressedNodes into Nodes. Nodes wins if both are present.
func (s *Status) Expand() error {
	if s.CompressedNodes != "" && len(s.Nodes) == 0 {
		data, err := Decompress(s.CompressedNodes)
		if err != nil {
			return err
		}
		if err := json.Unmarshal(data, &s.Nodes); err != nil {
			return fmt.Errorf("status.compressedNodes: %w", err)
		}
	}
	s.CompressedNodes = ""
	for id, node := range s.Nodes {
		if node == nil {
			return fmt.Errorf("status.nodes[%s]: the node is null", id)
		}
	}
	return nil
}

// Decompress returns the JSON in a compressedNodes value: base64 of gzip, zstd or brotli.
func Decompress(compressedNodes string) ([]byte, error) {
	data, err := decompress(compressedNodes)
	if err != nil {
		return nil, fmt.Errorf("status.compressedNodes: %w", err)
	}
	return data, nil
}

func decompress(encoded string) ([]byte, error) {
	packed, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil {
		return nil, err
	}
	var reader io.Reader
	switch source := bytes.NewReader(packed); {
	case bytes.HasPrefix(packed, []byte{0x1f, 0x8b}):
		if reader, err = gzip.NewReader(source); err != nil {
			return nil, err
		}
	case bytes.HasPrefix(packed, []byte{0x28, 0xb5, 0x2f, 0xfd}):
		decoder, err := zstd.NewReader(source, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(MaxNodesSize))
		if err != nil {
			return nil, err
		}
		defer decoder.Close()
		reader = decoder
	default: // brotli has no magic number
		reader = brotli.NewReader(source)
	}
	data, err := io.ReadAll(io.LimitReader(reader, MaxNodesSize+1))
	if len(data) > MaxNodesSize {
		return nil, fmt.Errorf("expands to more than %d MiB", MaxNodesSize>>20)
	}
	return data, err
}
