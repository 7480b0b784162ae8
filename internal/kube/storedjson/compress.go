package storedjson

import (
	"bytes"
	"encoding/base64"

	"github.com/klauspost/compress/gzip"
)

// CompressAbove is the size of workflow beyond which its nodes are stored compressed.
const CompressAbove = 1 << 20

// Compress returns the value of compressedNodes, a JSON string: the base64 of the gzip of data.
func Compress(data []byte) ([]byte, error) {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	if _, err := writer.Write(data); err != nil {
		return nil, err
	}
	if err := writer.Close(); err != nil {
		return nil, err
	}
	return append(base64.StdEncoding.AppendEncode([]byte{'"'}, packed.Bytes()), '"'), nil
}
