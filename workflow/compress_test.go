package workflow

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"errors"
	"io"
	"strings"
	"testing"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
)

func pack(t *testing.T, format, text string) string {
	t.Helper()
	var packed bytes.Buffer
	var writer io.WriteCloser
	switch format {
	case "gzip":
		writer = gzip.NewWriter(&packed)
	case "brotli":
		writer = brotli.NewWriter(&packed)
	default:
		var err error
		if writer, err = zstd.NewWriter(&packed); err != nil {
			t.Fatal(err)
		}
	}
	_, err := io.WriteString(writer, text)
	if err := errors.Join(err, writer.Close()); err != nil {
		t.Fatal(err)
	}
	return base64.StdEncoding.EncodeToString(packed.Bytes())
}

func TestExpandReadsEachFormat(t *testing.T) {
	for _, format := range []string{"gzip", "zstd", "brotli"} {
		status := Status{CompressedNodes: pack(t, format, `{"a":{"id":"a","phase":"Running"}}`)}
		if err := status.Expand(); err != nil || status.CompressedNodes != "" || status.Nodes["a"].Phase != Running {
			t.Errorf("%s: got %+v, %v", format, status, err)
		}
	}
}

func TestExpandPrefersPlainNodes(t *testing.T) {
	status := Status{Nodes: Nodes{"plain": {}}, CompressedNodes: pack(t, "gzip", `{"packed":{}}`)}
	if err := status.Expand(); err != nil || len(status.Nodes) != 1 || status.Nodes["plain"] == nil || status.CompressedNodes != "" {
		t.Errorf("got %+v, %v", status, err)
	}
}

func TestExpandNamesWhatIsWrong(t *testing.T) {
	whole := pack(t, "gzip", `{"a":{"id":"a"}}`)
	for name, test := range map[string]struct{ value, want string }{
		"not base64":     {"!", "status.compressedNodes: illegal base64"},
		"not compressed": {base64.StdEncoding.EncodeToString([]byte("{} plain")), "status.compressedNodes: "},
		"cut short":      {whole[:len(whole)-8], "status.compressedNodes: unexpected EOF"},
		"not nodes":      {pack(t, "zstd", `[1]`), "status.compressedNodes: json"},
		"null node":      {pack(t, "gzip", `{"a":null}`), "status.nodes[a]: the node is null"},
	} {
		status := Status{CompressedNodes: test.value}
		if err := status.Expand(); err == nil || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%s: got %v, want %q", name, err, test.want)
		}
	}
}

func TestDecompressBoundsItsOutput(t *testing.T) {
	mebibyte, err := base64.StdEncoding.DecodeString(pack(t, "gzip", strings.Repeat(" ", 1<<20)))
	if err != nil {
		t.Fatal(err)
	}
	_, err = Decompress(base64.StdEncoding.EncodeToString(bytes.Repeat(mebibyte, MaxNodesSize>>20+1)))
	if err == nil || !strings.Contains(err.Error(), "expands to more than") {
		t.Errorf("got %v", err)
	}
}
