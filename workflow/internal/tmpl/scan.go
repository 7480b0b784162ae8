package tmpl

import (
	"fmt"
	"strings"
)

const spaces = " \t\r\n"

// A tag is text[start:end], braces included.
type tag struct {
	start, end int
	body       string // between the braces, after any "="
	expression bool
}

// A scanner finds the tags of a text in linear time.
type scanner struct {
	text      string
	pos       int
	plainOnly bool // set inside another tag
	unclosed  int
	err       error
}

// next returns the next tag and moves past it. After the last, check err.
func (s *scanner) next() (tag, bool) {
	for s.err == nil {
		i := strings.Index(s.text[s.pos:], "{{")
		if i < 0 {
			break
		}
		// In a run of braces the last two open the tag: {{{x}}} is a value between braces.
		body := s.pos + i + 2
		for body < len(s.text) && s.text[body] == '{' {
			body++
		}
		t := tag{start: body - 2}
		s.pos = body
		end := -1
		if after, ok := expressionStart(s.text, body); !ok {
			end = plainEnd(s.text, body, 1)
		} else if !s.plainOnly {
			t.expression, body = true, after
			end = s.expressionEnd(body)
		}
		if end >= 0 {
			t.body, t.end = s.text[body:end], end+2
			s.pos = t.end
			return t, true
		}
	}
	return tag{}, false
}

// enter makes the scanner look inside t, which turned out to be text.
func (s *scanner) enter(t tag) { s.pos = t.start + 2 }

// expressionStart returns the position after the "=" with which the body at i begins.
func expressionStart(text string, i int) (int, bool) {
	rest, ok := strings.CutPrefix(strings.TrimLeft(text[i:], spaces), "=")
	return len(text) - len(rest), ok
}

// plainEnd returns the position of the "}}" that ends the plain tag whose body is at i,
// or -1. The only braces that a body may hold are those of other plain tags.
func plainEnd(text string, i, depth int) int {
	for ; i+1 < len(text); i++ {
		c := text[i]
		if c != '{' && c != '}' {
			continue
		}
		if text[i+1] != c {
			return -1
		}
		if c == '}' {
			return i
		}
		if _, expression := expressionStart(text, i+2); expression || depth == maxTagDepth {
			return -1
		}
		i = plainEnd(text, i+2, depth+1)
		if i < 0 {
			return -1
		}
		i++
	}
	return -1
}

// expressionEnd is plainEnd for an expression.
func (s *scanner) expressionEnd(body int) int {
	rest := s.text[body:]
	if end := balancedEnd(rest); end >= 0 {
		return body + end
	}
	s.unclosed++
	if s.unclosed > maxUnclosed {
		s.err = fmt.Errorf(`"{{=" is left open more than the limit of %d times`, maxUnclosed)
		return -1
	}
	// A tag with an unbalanced quote is still a tag, so that the mistake is reported.
	if end := strings.Index(rest, "}}"); end >= 0 && !HasTag(rest[:end]) {
		return body + end
	}
	return -1
}

// balancedEnd finds the first "}}" that is outside string literals and nested braces.
func balancedEnd(text string) int {
	var (
		depth int
		quote byte
	)
	for i := 0; i+1 < len(text); i++ {
		switch c := text[i]; {
		case quote != 0:
			if c == quote {
				quote = 0
			} else if c == '\\' && quote != '`' {
				i++
			}
		case c == '\'' || c == '"' || c == '`':
			quote = c
		case c == '{':
			depth++
		case c == '}' && depth > 0:
			depth--
		case c == '}' && text[i+1] == '}':
			return i
		}
	}
	return -1
}

// replaceTags returns the scanner's text with a word in place of each tag.
func replaceTags(s scanner, word string) string {
	var filled strings.Builder
	copied := 0
	for t, ok := s.next(); ok; t, ok = s.next() {
		filled.WriteString(s.text[copied:t.start] + word)
		copied = t.end
	}
	return filled.String() + s.text[copied:]
}

// HasTag reports whether text may hold a tag, and so may only be known at run time.
func HasTag(text string) bool { return strings.Contains(text, "{{") }

// WholeTag returns the variable that text names, if text is exactly one plain tag
// with no other tag inside it.
func WholeTag(text string) (name string, ok bool) {
	s := scanner{text: text, plainOnly: true}
	t, ok := s.next()
	if !ok || t.start != 0 || t.end != len(text) || HasTag(t.body) {
		return "", false
	}
	name = strings.Trim(t.body, spaces)
	return name, name != ""
}
