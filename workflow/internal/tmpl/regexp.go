package tmpl

import (
	"fmt"
	"regexp"
	"regexp/syntax"
	"strings"
	"unicode/utf8"
)

// wideRange finds ranges beyond ASCII, which the parser case-folds rune by rune.
var wideRange = regexp.MustCompile(`-(\\x\{|[^\x00-\x7f])`)

// payRegexp pays for compiling pattern and for one search of a text of the given length.
// It returns the pattern in canonical form and its cost for each byte searched.
func payRegexp(m *meter, pattern string, length float64) (*syntax.Regexp, float64, error) {
	if len(pattern) > maxPatternLength {
		return nil, 0, fmt.Errorf("the pattern is longer than the limit of %d KiB", maxPatternLength>>10)
	}
	parsing := 16*len(pattern) + (strings.Count(pattern, `\p`)+strings.Count(pattern, `\P`))<<14
	if strings.Contains(pattern, "(?") {
		parsing += len(wideRange.FindAllStringIndex(pattern, -1)) << 21
	}
	if err := m.charge(float64(parsing)); err != nil {
		return nil, 0, err
	}
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return nil, 0, err
	}
	size := instructions(parsed)
	rate := size * float64(2+parsed.MaxCap()/8)
	return parsed, rate, m.charge(size*128 + rate*length)
}

// instructions estimates the length of the program that re compiles to.
func instructions(re *syntax.Regexp) float64 {
	size := 1.0
	if re.Op == syntax.OpLiteral {
		size = float64(len(re.Rune))
	}
	for _, sub := range re.Sub {
		size += instructions(sub)
	}
	if re.Op == syntax.OpRepeat {
		size *= float64(max(re.Min, re.Max, 1))
	}
	return size
}

// guardRegexp guards a single search, given the positions of its arguments.
func guardRegexp(pattern, text int) guard {
	return func(m *meter, a arguments) error {
		_, _, err := payRegexp(m, a.text(pattern), a.size(text))
		return err
	}
}

// guardRegexpAll guards (pattern, text[, replacement]). Finding every match can be quadratic,
// as each search may read to the end, so it runs the searches first and pays for what they read.
func guardRegexpAll(m *meter, a arguments) error {
	parsed, rate, err := payRegexp(m, a.text(0), a.size(1))
	if err != nil {
		return err
	}
	// Each search starts one character early, which gives "^" and "\b" their context.
	probe, err := regexp.Compile(`(?s:.)(?:` + parsed.String() + `)`)
	if err != nil {
		return err
	}
	var (
		matches float64
		reader  strings.Reader
	)
	for rest := "\n" + a.text(1); ; matches++ {
		reader.Reset(rest)
		match := probe.FindReaderIndex(&reader)
		if err := m.charge(2*elementWeight + rate*float64(len(rest)-reader.Len())); err != nil {
			return err
		}
		if match == nil {
			break
		}
		_, first := utf8.DecodeRuneInString(rest)
		_, last := utf8.DecodeLastRuneInString(rest[:match[1]])
		rest = rest[max(match[1]-last, first):]
	}
	groups := float64(strings.Count(a.text(2), "$"))
	return m.reserve((matches+1)*(elementWeight+a.size(2)) + groups*a.size(1))
}
