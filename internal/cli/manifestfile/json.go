package manifestfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"go.yaml.in/yaml/v3"
)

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
