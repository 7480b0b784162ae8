package source

import (
	"bytes"
	"encoding/binary"
	"errors"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// cleanText returns data as UTF-8 with LF line ends and no byte order marks.
func cleanText(data []byte) ([]byte, error) {
	data, err := fromUTF16(data)
	if err != nil {
		return nil, err
	}
	data = bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))
	data = bytes.ReplaceAll(data, []byte("\r"), []byte("\n"))
	// Files that were joined have a mark at the start of each.
	data = bytes.ReplaceAll(bytes.TrimLeft(data, "\ufeff"), []byte("\n\ufeff"), []byte("\n"))

	for i := 0; i < len(data); {
		r, size := utf8.DecodeRune(data[i:])
		switch {
		case r == utf8.RuneError && size == 1:
			return nil, problemAt(lineAt(data, i), "byte 0x%02X is not valid UTF-8; save the file as UTF-8", data[i])
		case r < ' ' && r != '\n' && r != '\t':
			return nil, problemAt(lineAt(data, i), "control character %U is not allowed; remove it, or escape it in a double-quoted string", r)
		}
		i += size
	}
	return data, nil
}

// fromUTF16 decodes data if it is UTF-16. Without a byte order mark, that shows
// in the zero half of the first character, which in a manifest is ASCII.
func fromUTF16(data []byte) ([]byte, error) {
	var order binary.ByteOrder
	switch {
	case len(data) < 2:
		return data, nil
	case len(data) >= 4 && (data[0] == 0 && data[1] == 0 || data[2] == 0 && data[3] == 0):
		return nil, errors.New("the file is UTF-32 or is not text; save it as UTF-8")
	case data[0] == 0xFF && data[1] == 0xFE, data[1] == 0:
		order = binary.LittleEndian
	case data[0] == 0xFE && data[1] == 0xFF, data[0] == 0:
		order = binary.BigEndian
	default:
		return data, nil
	}
	text := make([]byte, 0, len(data)/2)
	for ; len(data) >= 2; data = data[2:] {
		r := rune(order.Uint16(data))
		if utf16.IsSurrogate(r) {
			if len(data) < 4 {
				break
			}
			if r = utf16.DecodeRune(r, rune(order.Uint16(data[2:]))); r == unicode.ReplacementChar {
				break
			}
			data = data[2:]
		}
		text = utf8.AppendRune(text, r)
	}
	if len(data) > 0 {
		return nil, problemAt(lineAt(text, len(text)), "the file starts as UTF-16 but is not valid UTF-16 here; save it as UTF-8")
	}
	return text, nil
}

func lineAt(text []byte, offset int) int {
	return 1 + bytes.Count(text[:offset], []byte("\n"))
}
