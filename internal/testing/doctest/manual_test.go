package doctest

import (
	"bytes"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const root = "../../.."

var repository = os.DirFS(root)

func TestManualHasNoBrokenReference(t *testing.T) {
	for _, fault := range brokenReferences(t, Read(t, root)) {
		t.Error(fault)
	}
}

func TestEachKindOfBrokenReferenceIsFound(t *testing.T) {
	m := Read(t, root)
	m.Blocks, m.Spans, m.links = nil, nil, nil
	m.add("docs/page.md", []byte(strings.ReplaceAll(`# The 'first' one
[a](#the-first-one) [b](install.md#rights) [c](../LICENSE) [d](https://example.com/x) 'internal/cli' 'pods/log' 'make test' 'TestScenarios'

| [e](#second) | ![f](absent.svg) |
|---|---|
| [g](install.md#wrongs) | 'internal/absent' 'overlays/absent' 'make absent' 'TestAbsent' |

'''console
$ make bench BENCH="a b" \
    SIZE=1
make is not typed here
$ cat examples/{dag,absent}.yaml ./cmd/... docs/*.md docs/PAGE.md | wc < examples/gone.yaml
'''
`, "'", "`")))
	want := []string{
		"docs/page.md:4: docs/page.md has no heading for #second",
		"docs/page.md:4: the link absent.svg leads to no file",
		"docs/page.md:6: docs/install.md has no heading for #wrongs",
		"docs/page.md:6: there is no test TestAbsent",
		"docs/page.md:6: the repository has no internal/absent",
		"docs/page.md:6: the repository has no manifests/overlays/absent",
		"docs/page.md:6: the Makefile has no target absent",
		"docs/page.md:9: the Makefile has no variable SIZE",
		"docs/page.md:12: the repository has no examples/absent.yaml",
		"docs/page.md:12: the repository has no examples/gone.yaml",
	}
	if got := brokenReferences(t, m); !slices.Equal(got, want) {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func brokenReferences(t *testing.T, m *Manual) (faults []string) {
	makefile, err := fs.ReadFile(repository, "Makefile")
	if err != nil {
		t.Fatal(err)
	}
	report := func(s Snippet, fault string) {
		if fault != "" {
			faults = append(faults, s.Place()+": "+fault)
		}
	}
	for _, link := range m.links {
		report(link, m.checkLink(link))
	}
	var commands []Command
	tests := testNames(t)
	for _, span := range m.Spans {
		if testName.MatchString(span.Text) && !tests[span.Text] {
			report(span, "there is no test "+span.Text)
		}
		inline, _ := span.Commands() // most spans are not shell
		commands = append(commands, inline...)
	}
	for _, c := range append(commands, m.Commands(t)...) {
		for i, word := range append(c.Words, c.Stdin) {
			if c.Words[0] == "make" && 0 < i && i < len(c.Words) {
				report(c.Snippet, checkMakeArgument(makefile, word))
			} else if i == 0 || !strings.HasPrefix(word, "workflow/") { // as an argument, that is kubectl's KIND/NAME
				report(c.Snippet, checkPath(word))
			}
		}
	}
	return faults
}

var (
	testName = regexp.MustCompile(`^Test[A-Z]\w*$`)
	testFunc = regexp.MustCompile(`(?m)^func (Test\w+)\(`)
)

func testNames(t *testing.T) map[string]bool {
	names := map[string]bool{}
	err := fs.WalkDir(repository, ".", func(file string, entry fs.DirEntry, err error) error {
		if err == nil && file != "." && entry.IsDir() && strings.HasPrefix(entry.Name(), ".") {
			return fs.SkipDir
		}
		if err != nil || !strings.HasSuffix(file, "_test.go") {
			return err
		}
		source, err := fs.ReadFile(repository, file)
		for _, match := range testFunc.FindAllSubmatch(source, -1) {
			names[string(match[1])] = true
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return names
}

func (m *Manual) checkLink(link Snippet) string {
	address, err := url.Parse(link.Text)
	if err != nil {
		return err.Error()
	} else if address.IsAbs() {
		return ""
	}
	file := link.File
	if address.Path != "" {
		file = path.Join(path.Dir(file), address.Path)
		if _, err := fs.Stat(repository, file); err != nil {
			return fmt.Sprintf("the link %s leads to no file", link.Text)
		}
	}
	if address.Fragment != "" && !m.anchors[file+"#"+address.Fragment] {
		return fmt.Sprintf("%s has no heading for #%s", file, address.Fragment)
	}
	return ""
}

var placeholder = regexp.MustCompile(`(^|/)[A-Z]{2,}`)

// checkPath looks at the words that begin with one of the repository's directories.
func checkPath(word string) string {
	name := strings.TrimSuffix(strings.TrimPrefix(word, "./"), "...")
	top, _, nested := strings.Cut(name, "/")
	if top == "overlays" || top == "components" {
		top, name = "manifests", "manifests/"+name
	}
	if info, err := fs.Stat(repository, top); !nested || err != nil || !info.IsDir() || top == "bin" || top == "dist" || placeholder.MatchString(name) {
		return ""
	}
	if found, _ := fs.Glob(repository, path.Clean(name)); found == nil {
		return "the repository has no " + name
	}
	return ""
}

func checkMakeArgument(makefile []byte, word string) string {
	switch variable, _, assigns := strings.Cut(word, "="); {
	case strings.HasPrefix(word, "-"):
	case assigns && !bytes.Contains(makefile, []byte("$("+variable+")")):
		return "the Makefile has no variable " + variable
	case !assigns && !bytes.Contains(makefile, []byte("\n"+word+":")):
		return "the Makefile has no target " + word
	}
	return ""
}
