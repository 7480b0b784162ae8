package source

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"sort"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

var startsAsJSON = regexp.MustCompile(`^\s*(//|/\*|(\[\s*)*\{\s*["/])`)

// parse returns the root of each document, up to the first syntax error.
func parse(text []byte) ([]*yaml.Node, error) {
	if countMarks(text) > maxMarks {
		return nil, problemAt(0, "the file is too dense: more than %d of its characters are among %s", maxMarks, marks)
	}
	if !startsAsJSON.Match(text) {
		return parseYAML(text)
	}
	roots, err := parseJSON(text)
	if err != nil {
		// It may be YAML in flow style, or JSON with "---" between documents.
		if roots, err := parseYAML(text); err == nil {
			return roots, nil
		}
	}
	return roots, err
}

// marks are the characters that can start a value or a pair.
const marks = ",:-?[{"

func countMarks(text []byte) int {
	n := 0
	for _, mark := range []byte(marks) {
		n += bytes.Count(text, []byte{mark})
	}
	return n
}

func parseYAML(text []byte) ([]*yaml.Node, error) {
	var roots []*yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return roots, nil
		} else if err != nil {
			return roots, explainSyntax(text, err)
		}
		roots = append(roots, document.Content...)
	}
}

var (
	syntaxError   = regexp.MustCompile(`(?s)^yaml: (?:line (\d+): )?(.*)`)
	unknownAnchor = regexp.MustCompile(`^unknown anchor '(.*)' referenced`)
	tabIndent     = regexp.MustCompile(`^[ -]*\t`)
)

// slips come from pasting, and are hard to see in the parser's message.
var slips = []struct {
	pattern *regexp.Regexp
	message string
}{
	{regexp.MustCompile("^```"), "this is a Markdown code fence; remove it"},
	{regexp.MustCompile(`^\s*(//|/\*)`), "comments in YAML start with #"},
	{regexp.MustCompile(`^[ -]*([\w.]+:)?\x{a0}`), "a no-break space (U+00A0) stands where YAML needs a plain space"},
}

// explainSyntax finds the cause and the line where the parser's message lacks them.
func explainSyntax(text []byte, err error) error {
	match := syntaxError.FindStringSubmatch(err.Error())
	if match == nil {
		return err
	}
	line, _ := strconv.Atoi(match[1]) // it is left out for the first line
	message := match[2]
	switch anchor := unknownAnchor.FindStringSubmatch(message); {
	case anchor != nil:
		line = findLine(text, 1, func(l string) bool { return strings.Contains(l, "*"+anchor[1]) })
		return problemAt(line, "the alias *%s has no anchor; if it is text, put it in quotes", anchor[1])
	case strings.Contains(message, "exceeded max depth"):
		return tooDeep(max(line, 1))
	case strings.Contains(message, "control characters"):
		line = findLine(text, 1, func(l string) bool { return strings.ContainsFunc(l, isUnprintable) })
	}
	// For a tab inside a value, the parser names the line where the value starts.
	line = max(line, 1)
	if tab := findLine(text, line, tabIndent.MatchString); tab > 0 && (tab == line || strings.Contains(message, "tab character")) {
		return problemAt(tab, "a tab is used for indentation; YAML allows only spaces")
	}
	for _, slip := range slips {
		// A slip at the end of one line may only show on the next.
		if at := findLine(text, line-1, slip.pattern.MatchString); at > 0 && at <= line {
			return problemAt(at, "%s", slip.message)
		}
	}
	switch message {
	case "mapping values are not allowed in this context":
		message += `; check the indentation, and quote text that holds ": "`
	case "found character that cannot start any token":
		message += "; quote text that starts with @, % or `"
	case "did not find expected key", "did not find expected '-' indicator":
		line = firstFailure(text, line, message)
		message += "; check the indentation and the quotes"
	}
	return problemAt(line, "invalid YAML: %s", message)
}

// firstFailure places an error for which the parser names only the enclosing
// block. The fault is on the first line at which the text so far fails alike.
func firstFailure(text []byte, from int, message string) int {
	if len(text) > 256<<10 { // each probe parses the text again
		return from
	}
	var ends []int
	end := 0
	for line := range bytes.Lines(text) {
		end += len(line)
		ends = append(ends, end)
	}
	return max(from, 1+sort.Search(len(ends)-1, func(i int) bool { return failsWith(text[:ends[i]], message) }))
}

func failsWith(text []byte, message string) bool {
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		if err := decoder.Decode(new(yaml.Node)); err != nil {
			return strings.HasSuffix(err.Error(), message)
		}
	}
}

// findLine returns the number of the first matching line at or after from, or 0.
func findLine(text []byte, from int, matches func(string) bool) int {
	number := 0
	for line := range strings.Lines(string(text)) {
		if number++; number >= from && matches(line) {
			return number
		}
	}
	return 0
}

func isUnprintable(r rune) bool {
	return r >= 0x7F && r <= 0x9F && r != 0x85 || r == 0xFFFE || r == 0xFFFF
}

func tooDeep(line int) error {
	return problemAt(line, "values are nested more than %d deep, or an anchor contains itself", maxDepth)
}
