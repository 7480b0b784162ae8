// Package doctest reads the manual, so that tests can compare it with the product.
// Its own tests check links, paths and make targets. Those of internal/cli run the
// commands and lint the examples.
package doctest

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"testing"
	"unicode"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/text"
)

// A Snippet is a piece of a page.
type Snippet struct {
	// File is relative to the repository's root, and Line is where Text begins.
	File string
	Line int
	Text string
	// Language is that of a fenced block.
	Language string
}

// Place is what an error about the snippet starts with.
func (s Snippet) Place() string { return fmt.Sprintf("%s:%d", s.File, s.Line) }

// A Manual is all that the pages contain, in order.
type Manual struct {
	// Blocks are fenced, and Spans are code within a line.
	Blocks, Spans []Snippet

	links []Snippet
	// anchors has "file#fragment" for each heading.
	anchors map[string]bool
}

// Read reads the pages of the repository at root.
func Read(t testing.TB, root string) *Manual {
	t.Helper()
	m, repository := &Manual{anchors: map[string]bool{}}, os.DirFS(root)
	for _, pattern := range []string{"*.md", "docs/*.md", "benchmarks/*.md"} {
		files, err := fs.Glob(repository, pattern)
		if len(files) == 0 {
			t.Fatalf("%s has no %s (%v)", root, pattern, err)
		}
		for _, file := range files {
			source, err := fs.ReadFile(repository, file)
			if err != nil {
				t.Fatal(err)
			}
			m.add(file, source)
		}
	}
	return m
}

func (m *Manual) add(file string, source []byte) {
	at := func(offset int, content string) Snippet {
		return Snippet{File: file, Line: 1 + bytes.Count(source[:max(offset, 0)], []byte("\n")), Text: content}
	}
	page := goldmark.New(goldmark.WithExtensions(extension.Table)).Parser().Parse(text.NewReader(source))
	visit(page, func(node ast.Node) {
		switch node := node.(type) {
		case *ast.FencedCodeBlock:
			if lines := node.Lines(); lines.Len() > 0 {
				block := at(lines.At(0).Start, string(lines.Value(source)))
				block.Language = string(node.Language(source))
				m.Blocks = append(m.Blocks, block)
			}
		case *ast.CodeSpan:
			m.Spans = append(m.Spans, at(node.Pos(), plain(node, source)))
		case *ast.Link:
			m.links = append(m.links, at(node.Pos(), string(node.Destination)))
		case *ast.Image:
			m.links = append(m.links, at(node.Pos(), string(node.Destination)))
		case *ast.Heading:
			first := file + "#" + slug(plain(node, source))
			anchor := first
			for i := 1; m.anchors[anchor]; i++ {
				anchor = fmt.Sprint(first, "-", i)
			}
			m.anchors[anchor] = true
		}
	})
}

func visit(node ast.Node, see func(ast.Node)) {
	see(node)
	for child := node.FirstChild(); child != nil; child = child.NextSibling() {
		visit(child, see)
	}
}

// plain is a node's text without its markup.
func plain(node ast.Node, source []byte) string {
	var all strings.Builder
	visit(node, func(node ast.Node) {
		if part, ok := node.(*ast.Text); ok {
			all.Write(part.Value(source))
		}
	})
	return strings.ReplaceAll(all.String(), "\n", " ")
}

// slug is GitHub's anchor for a heading.
func slug(heading string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r == ' ':
			return '-'
		case r == '-' || r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r):
			return unicode.ToLower(r)
		}
		return -1
	}, heading)
}
