package manifestfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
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
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			return roots, nil
		}
		if err != nil {
			return roots, syntaxProblem(text, err)
		}
		roots = append(roots, document.Content...)
	}
}

var (
	parserError = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`)
	tabIndent   = regexp.MustCompile(`^[ -]*\t`)
)

// syntaxProblem passes on the parser's message, whose line may be where the enclosing value or block starts. It also
// names the two characters that look like a space in an editor.
func syntaxProblem(text []byte, err error) error {
	match := parserError.FindStringSubmatch(err.Error())
	start, _ := strconv.Atoi(match[1]) // The first line has no number.
	start = max(start, 1)
	message := match[2]
	for i, line := range strings.Split(string(text), "\n") {
		atFault := i+1 == start || i+1 > start && strings.Contains(message, "tab character")
		if atFault && tabIndent.MatchString(line) {
			return problemAt(i+1, "a tab is used for indentation; YAML allows only spaces")
		}
	}
	if i := bytes.IndexRune(text, '\u00a0'); i >= 0 {
		message += fmt.Sprintf("; line %d has a no-break space (U+00A0), which YAML reads as text", lineAt(text, i))
	}
	return problemAt(start, "invalid YAML on or after this line: %s", message)
}

func tooDeep(line int) error {
	return problemAt(line, "values are nested more than %d deep, or an anchor contains itself", maxDepth)
}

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

// parseJSON reads a stream of JSON values as YAML nodes. A YAML parser would
// refuse some valid JSON, such as an escaped emoji.
func parseJSON(text []byte) ([]*yaml.Node, error) {
	p := jsonParser{decoder: json.NewDecoder(bytes.NewReader(text)), text: text, line: 1}
	p.decoder.UseNumber()
	var roots []*yaml.Node
	for len(bytes.TrimSpace(text[p.offset:])) > 0 {
		root, err := p.value(0)
		if err != nil {
			return roots, err
		}
		roots = append(roots, root)
	}
	return roots, nil
}

type jsonParser struct {
	decoder              *json.Decoder
	text                 []byte
	offset, line, values int
}

func (p *jsonParser) token() (json.Token, error) {
	token, err := p.decoder.Token()
	end := int(p.decoder.InputOffset())
	p.line += bytes.Count(p.text[p.offset:end], []byte("\n"))
	p.offset = end
	switch {
	case err == nil:
		return token, nil
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return nil, problemAt(p.line, "invalid JSON: the file ends in the middle of a value")
	case bytes.HasPrefix(p.text[end:], []byte("/")):
		return nil, problemAt(p.line, "invalid JSON: comments are not allowed")
	default:
		return nil, problemAt(p.line, "invalid JSON: %v", err)
	}
}

func (p *jsonParser) value(depth int) (*yaml.Node, error) {
	token, err := p.token()
	if err != nil {
		return nil, err
	}
	p.values++
	if p.values > maxValues { // maxMarks does not bound top-level values, which need no separator.
		return nil, tooMany(p.line)
	}
	node := &yaml.Node{Kind: yaml.ScalarNode, Line: p.line}
	switch token := token.(type) {
	case json.Delim:
		node.Kind = yaml.SequenceNode
		if token == '{' {
			node.Kind = yaml.MappingNode
		}
		return node, p.children(node, depth)
	case string:
		node.Value, node.Style = token, yaml.DoubleQuotedStyle
	case nil:
		node.Value = "null"
	default:
		node.Value = fmt.Sprint(token)
	}
	return node, nil
}

func (p *jsonParser) children(parent *yaml.Node, depth int) error {
	if depth > maxDepth {
		return tooDeep(p.line)
	}
	for p.decoder.More() {
		child, err := p.value(depth + 1)
		if err != nil {
			return err
		}
		parent.Content = append(parent.Content, child)
	}
	_, err := p.token()
	return err
}
