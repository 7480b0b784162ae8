package manifestfile

import (
	"bytes"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// decodeText returns a file as UTF-8. A byte order mark selects UTF-16, and is removed.
func decodeText(data []byte) ([]byte, error) {
	text, _, err := transform.Bytes(transform.Chain(unicode.BOMOverride(transform.Nop), encoding.UTF8Validator), data)
	if err != nil {
		return nil, problemAt(lineAt(text, len(text)), "the text is not valid UTF-8; save the file as UTF-8")
	}
	// The YAML parser refuses these too, but names no line.
	if i := bytes.IndexFunc(text, isControl); i >= 0 {
		const advice = "save the file as UTF-8, and escape such characters in a double-quoted string"
		return nil, problemAt(lineAt(text, i), "control character %U is not allowed; %s", text[i], advice)
	}
	// Concatenated files have a mark at the start of each, which would become part of a key.
	return bytes.ReplaceAll(text, []byte("\n\ufeff"), []byte("\n")), nil
}

func isControl(r rune) bool { return r < ' ' && r != '\t' && r != '\n' && r != '\r' }

func lineAt(text []byte, offset int) int {
	return 1 + bytes.Count(text[:offset], []byte("\n"))
}
