package tmpl

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/tiphys-io/tiphys/workflow"
)

// Expand replaces each {{name}} and {{=expression}} in text with its value, byte for byte.
// It makes one pass, so a value that looks like a tag stays as it is. So does a tag that
// needs something Unknown or Optional. A plain tag inside another tag is replaced first.
func Expand(text string, s Scope) (string, error) {
	if !HasTag(text) {
		return text, nil
	}
	e := newExpander(s)
	return e.expand(text, mode{})
}

// ExpandOrKeep is for text that may or may not be meant as a template. If it does not expand, it stays as it is.
func ExpandOrKeep(text string, s Scope) string {
	if expanded, err := Expand(text, s); err == nil {
		return expanded
	}
	return text
}

// An expander holds the limits that all the strings of one call share.
type expander struct {
	scope    Scope
	meter    meter
	produced int
}

func newExpander(s Scope) expander { return expander{scope: s, meter: meter{env: s.Env()}} }

type mode struct {
	plainOnly   bool // leave expressions alone
	keepDollars bool // protect values from the kubelet; see escapeDollars
}

// field expands one of several strings.
func (e *expander) field(text string, keepDollars bool) (string, error) {
	out, err := e.expand(text, mode{keepDollars: keepDollars})
	if err != nil || out == text {
		return out, err
	}
	e.produced += len(out)
	if e.produced > maxTotalSize {
		return "", errTotalSize
	}
	return out, nil
}

func (e *expander) expand(text string, m mode) (string, error) {
	var out strings.Builder
	copied := 0
	s := scanner{text: text, plainOnly: m.plainOnly}
	for t, ok := s.next(); ok; t, ok = s.next() {
		value, known, err := e.resolve(t)
		switch {
		case err != nil:
			return "", err
		case known && m.keepDollars:
			value = escapeDollars(value)
		case known:
		case t.expression:
			inner := mode{plainOnly: true, keepDollars: m.keepDollars}
			if value, err = e.expand(text[t.start:t.end], inner); err != nil {
				return "", err
			}
		default:
			s.enter(t)
			continue
		}
		if out.Len()+t.start-copied+len(value) > workflow.MaxValueSize {
			return "", errValueSize
		}
		if t.start == 0 && t.end == len(text) {
			return value, nil
		}
		if copied == 0 {
			out.Grow(len(text) + len(value))
		}
		out.WriteString(text[copied:t.start])
		out.WriteString(value)
		copied = t.end
	}
	switch {
	case s.err != nil:
		return "", s.err
	case copied == 0:
		return text, nil
	case out.Len()+len(text)-copied > workflow.MaxValueSize:
		return "", errValueSize
	}
	out.WriteString(text[copied:])
	return out.String(), nil
}

func (e *expander) resolve(t tag) (value string, known bool, err error) {
	body := t.body
	if HasTag(body) {
		if body, err = e.expand(body, mode{plainOnly: true}); err != nil {
			return "", false, err
		}
		// The body is thrown away, so the limits on output do not see it.
		if err := e.meter.charge(float64(len(body))); err != nil {
			return "", false, err
		}
	}
	body = strings.Trim(body, spaces)
	if t.expression {
		return e.expression(body)
	}
	value, state := e.scope.Lookup(body)
	if state == Absent {
		return "", false, &AbsentError{Name: body}
	}
	return value, state == Present, e.meter.env.spend(float64(len(value) / copyShare))
}

func (e *expander) expression(source string) (value string, known bool, err error) {
	p, err := compileFor(source, e.meter.env)
	if err != nil {
		if holdsVariableTag(source) {
			return "", false, nil // it may parse once a wider scope has filled that in
		}
		return "", false, err
	}
	value, err = p.text(e.scope, &e.meter)
	absent, isAbsent := errors.AsType[*AbsentError](err)
	if errors.Is(err, errUnknownVariable) || isAbsent && absent.Optional {
		return "", false, nil
	}
	return value, err == nil, err
}

// holdsVariableTag reports whether an expression has a plain tag outside its string literals.
func holdsVariableTag(source string) bool {
	s := scanner{text: quoted.ReplaceAllString(source, ""), plainOnly: true}
	_, ok := s.next()
	return ok
}

// escapeDollars doubles each run of two or more "$", which the kubelet would halve.
// A single "$" is kept, so $(VAR) still expands.
func escapeDollars(value string) string {
	if !strings.Contains(value, "$$") {
		return value
	}
	var out strings.Builder
	for {
		start := strings.Index(value, "$$")
		if start < 0 {
			return out.String() + value
		}
		end := len(value) - len(strings.TrimLeft(value[start:], "$"))
		out.WriteString(value[:end])
		out.WriteString(value[start:end])
		value = value[end:]
	}
}

// ExpandJSON expands the strings and keys of a JSON value. Everything else keeps its text.
func ExpandJSON(raw json.RawMessage, s Scope) (json.RawMessage, error) {
	text := string(raw)
	if !mayHoldTag(text) {
		return raw, nil
	}
	if !json.Valid(raw) {
		return nil, fmt.Errorf("%s is not valid JSON", excerpt(text))
	}
	e := newExpander(s)
	out := make(json.RawMessage, 0, len(raw))
	for {
		start := strings.IndexByte(text, '"')
		if start < 0 {
			return append(out, text...), nil
		}
		end := start + 1
		for ; text[end] != '"'; end++ {
			if text[end] == '\\' {
				end++
			}
		}
		literal, err := e.jsonString(text[start : end+1])
		if err != nil {
			return nil, err
		}
		out = append(append(out, text[:start]...), literal...)
		text = text[end+1:]
	}
}

// JSONStrings calls visit for each string or key of a JSON value that holds "{{".
func JSONStrings(raw json.RawMessage, visit func(text string)) {
	if !mayHoldTag(string(raw)) {
		return
	}
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.UseNumber()
	for token, err := decoder.Token(); err == nil; token, err = decoder.Token() {
		if text, ok := token.(string); ok && HasTag(text) {
			visit(text)
		}
	}
}

// mayHoldTag allows for braces that JSON spells as escapes.
func mayHoldTag(jsonText string) bool {
	return HasTag(jsonText) || strings.Contains(jsonText, `\u007`)
}

func (e *expander) jsonString(literal string) (string, error) {
	if !mayHoldTag(literal) {
		return literal, nil
	}
	var text string
	if err := json.Unmarshal([]byte(literal), &text); err != nil {
		return "", err
	}
	expanded, err := e.field(text, false)
	if err != nil || expanded == text {
		return literal, err
	}
	return encodeJSON(expanded, false)
}

// excerpt quotes enough of text for a message to identify it.
func excerpt(text string) string { return strconv.Quote(truncate(text, 120)) }

func truncate(text string, length int) string {
	if len(text) <= length {
		return text
	}
	return strings.ToValidUTF8(text[:length], "") + "..."
}
