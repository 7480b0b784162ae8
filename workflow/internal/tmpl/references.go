package tmpl

import (
	"slices"
	"strings"
)

// Reference is a use of a variable.
type Reference struct {
	// Name is the longest dotted path that is known without evaluating anything.
	Name         string
	InExpression bool
}

// References returns the variables that the tags of text use, in order. It is an error if an
// expression does not parse or calls an unknown function. A plain tag whose name is made
// from other tags yields only those.
func References(text string) ([]Reference, error) {
	return appendReferences(nil, scanner{text: text})
}

func appendReferences(refs []Reference, s scanner) ([]Reference, error) {
	for t, ok := s.next(); ok; t, ok = s.next() {
		body := strings.Trim(t.body, spaces)
		switch {
		case t.expression:
			used, err := tagReferences(body)
			if err != nil {
				return nil, err
			}
			refs = append(refs, used...)
		case HasTag(body):
			s.enter(t)
		case body != "":
			refs = append(refs, Reference{Name: body})
		}
	}
	return refs, s.err
}

// tagReferences allows for plain tags inside the expression, by parsing it with a
// placeholder for each.
func tagReferences(source string) ([]Reference, error) {
	const placeholder = "_tag_"
	refs, err := appendReferences(nil, scanner{text: source, plainOnly: true})
	if err != nil || len(refs) == 0 {
		return ExpressionReferences(source)
	}
	// A tag may stand for an operator or a function, so a failure to parse proves nothing.
	used, _ := ExpressionReferences(replaceTags(scanner{text: source, plainOnly: true}, placeholder))
	for _, ref := range used {
		if static, _, dynamic := strings.Cut(ref.Name, placeholder); dynamic {
			ref.Name = static[:max(strings.LastIndexByte(static, '.'), 0)]
		}
		if ref.Name != "" {
			refs = append(refs, ref)
		}
	}
	return refs, nil
}

// ExpressionReferences is References for an expression without braces.
func ExpressionReferences(expression string) ([]Reference, error) {
	p, err := compile(expression)
	if err != nil {
		return nil, err
	}
	return slices.Clone(p.references), nil
}
