package unittest

import (
	"encoding/json"
	"reflect"
	"strconv"
	"strings"

	"github.com/tiphys-io/tiphys/internal/cli/display"
)

// maxQuoted is how much of a value a failure shows.
const maxQuoted = 200

// equal compares as JSON if a list or a map is expected, and else character for character. got is nil if there is no value.
func (c *checker) equal(subject string, expected written, got *string) {
	switch {
	case got == nil:
		c.fail(expected.Place, subject, quote(expected), "it has none")
	case expected.text == *got || expected.isJSON && sameJSON(expected.text, *got):
	default:
		happened := written{text: *got, isJSON: expected.isJSON && json.Valid([]byte(*got))}
		cutCommonStart(&expected.text, &happened.text)
		c.fail(expected.Place, subject, quote(expected), quote(happened))
	}
}

func (c *checker) contains(subject string, part written, got *string) {
	switch {
	case got == nil:
		c.fail(part.Place, subject, "text with "+quote(part), "it has none")
	case !strings.Contains(*got, part.text):
		c.fail(part.Place, subject, "text with "+quote(part), strconv.Quote(display.Clip(*got, 10*maxQuoted)))
	}
}

func sameJSON(a, b string) bool {
	// Numbers keep their digits, since two that differ may be one float64.
	decode := func(text string) (value any) {
		decoder := json.NewDecoder(strings.NewReader(text))
		decoder.UseNumber()
		_ = decoder.Decode(&value) // it is valid
		return value
	}
	return json.Valid([]byte(b)) && reflect.DeepEqual(decode(a), decode(b))
}

// cutCommonStart makes sure that the first difference between two long texts is among what is shown of them.
func cutCommonStart(a, b *string) {
	first, second := []rune(*a), []rune(*b)
	same := 0
	for same < min(len(first), len(second)) && first[same] == second[same] {
		same++
	}
	if same > maxQuoted*3/4 {
		from := same - maxQuoted/4
		*a, *b = "…"+string(first[from:]), "…"+string(second[from:])
	}
}

func quote(value written) string {
	text := display.Clip(value.text, maxQuoted)
	if value.isJSON {
		return text
	}
	return strconv.Quote(text)
}
