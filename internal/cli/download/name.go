package download

import (
	"strings"
	"unicode"
)

// FileName makes one part of a path from a name that the workflow's author has chosen.
func FileName(name string) string {
	const maxLength = 160
	name = strings.Map(func(r rune) rune {
		if r == '/' || r == '\\' || !unicode.IsPrint(r) {
			return '_'
		}
		return r
	}, name)
	if name == "" || name[0] == '.' {
		name = "_" + name
	}
	return strings.ToValidUTF8(name[:min(len(name), maxLength)], "")
}
