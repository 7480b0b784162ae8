package source

import (
	"bytes"
	"errors"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

var startsAsJSON = regexp.MustCompile(`^\s*(\[\s*)*\{\s*"`)

// parse returns the root of each document, up to the first syntax error.
func parse(text []byte) ([]*yaml.Node, error) {
	if !startsAsJSON.Match(text) {
		return parseYAML(text)
	}
	roots, err := parseJSON(text)
	if err != nil {
		// It may be YAML in flow style, or JSON with comments or "---" between documents.
		if roots, err := parseYAML(text); err == nil {
			return roots, nil
		}
	}
	return roots, err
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
	{regexp.MustCompile(`^\s*(//|/\*)`), "JSON has no comments, and those of YAML start with #"},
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
	if strings.Contains(message, "mapping values are not allowed") {
		message += `; check the indentation, and quote text that holds ": "`
	} else if strings.HasPrefix(message, "did not find expected") {
		return explainBlock(text, line, message)
	}
	return problemAt(line, "invalid YAML: %s", message)
}

// explainBlock places an error for which the parser names only the enclosing
// block. The fault is on the first line at which the text so far fails alike.
func explainBlock(text []byte, line int, message string) error {
	if strings.HasSuffix(message, "key") || strings.HasSuffix(message, "'-' indicator") {
		lines := bytes.SplitAfter(text, []byte("\n"))
		for last := len(lines); line < last; {
			middle := (line + last) / 2
			if failsWith(bytes.Join(lines[:middle], nil), message) {
				last = middle
			} else {
				line = middle + 1
			}
		}
		message += "; check the indentation and the quotes"
	}
	return problemAt(line, "invalid YAML: %s", message)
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
