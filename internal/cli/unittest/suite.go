package unittest

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/internal/base/nearmiss"
	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
	"github.com/tiphys-io/tiphys/internal/cli/stub"
	"github.com/tiphys-io/tiphys/internal/cli/unittest/world"
)

// A suite is one document of a file: the cases of one workflow.
type suite struct {
	manifestfile.Place
	// file has the workflow, and name chooses among several there.
	file, name string
	uses       []string
	// givens are those that all cases share.
	givens
	cases []*testCase
}

type testCase struct {
	manifestfile.Place
	name string
	givens
	actions []world.Action
	expect  expectation
}

// givens are what a run starts from.
type givens struct {
	entrypoint            written
	parameters, artifacts []entry
	at                    time.Time
	configMaps            map[string]map[string]string
	packages              map[string]string
	stub.Set
}

// written is a text with its place. The zero value was left out.
type written struct {
	manifestfile.Place
	text string
	// isJSON is set if it was written as a list or a map.
	isJSON bool
}

func (w written) isSet() bool { return w.File != "" }

// An entry is a named value.
type entry struct {
	name string
	written
}

func readText(v manifestfile.Value) written { return written{Place: v.Place, text: v.Text()} }

func readValue(v manifestfile.Value) written {
	return written{Place: v.Place, text: v.TextOrJSON(), isJSON: v.IsList() || v.IsMap()}
}

func readEntries(v manifestfile.Value) (entries []entry) {
	for name, value := range v.Entries() {
		entries = append(entries, entry{name, readValue(value)})
	}
	return entries
}

func readMap(v manifestfile.Value) map[string]string {
	values := map[string]string{}
	for _, e := range readEntries(v) {
		values[e.name] = e.text
	}
	return values
}

// readSuites returns all the suites of a file, or else its problems.
func readSuites(path string) (suites []*suite, problems manifestfile.Problems) {
	documents, problems := manifestfile.Read(strings.NewReader(""), path)
	for i := range documents {
		d := &documents[i]
		if d.Kind != "" {
			stem := strings.TrimSuffix(path, filepath.Ext(path))
			return nil, append(problems, d.Problem("", "this is a %s, and not its tests; those go in %s.test.yaml", d.Kind, stem))
		}
		suites = append(suites, readSuite(d.Value(&problems)))
	}
	if suites == nil && problems == nil {
		problems = manifestfile.Problems{{File: path, Message: "the file has no cases"}}
	}
	return suites, problems
}

// isForeign reports whether a file that is named like tests is a manifest, or another program's, such as a chart's values.
func isForeign(path string) bool {
	documents, problems := manifestfile.Read(nil, path)
	fields := new(suite).fields()
	isOurs := func(d manifestfile.Document) bool {
		for key := range d.Value(new(manifestfile.Problems)).Entries() {
			if fields[key] != nil || nearmiss.Closest(key, maps.Keys(fields)) != "" {
				return d.Kind == ""
			}
		}
		return false
	}
	return problems == nil && len(documents) > 0 && !slices.ContainsFunc(documents, isOurs)
}

func readSuite(v manifestfile.Value) *suite {
	s := &suite{Place: v.Place}
	if !v.Read(s.fields()) {
		return s
	}
	if len(s.cases) == 0 {
		v.Fail("there are no cases")
	}
	if s.file == "" {
		stem := strings.TrimSuffix(strings.TrimSuffix(v.File, filepath.Ext(v.File)), manifestfile.TestInfix)
		if s.file = withExtension(stem); s.file == "" || !manifestfile.IsTestFile(v.File) {
			v.Fail("no workflow is beside these tests; call them NAME.test.yaml after NAME.yaml, or add workflow: FILE")
		}
	}
	return s
}

func (s *suite) fields() manifestfile.Fields {
	fields := s.givens.fields()
	fields["workflow"] = func(v manifestfile.Value) {
		if !v.IsMap() {
			s.file = stub.ReadPath(v)
			return
		}
		v.Read(manifestfile.Fields{
			"file": func(v manifestfile.Value) { s.file = stub.ReadPath(v) },
			"name": func(v manifestfile.Value) { s.name = v.Text() },
		})
	}
	fields["uses"] = func(v manifestfile.Value) {
		for _, item := range v.Items() {
			s.uses = append(s.uses, stub.ReadPath(item))
		}
	}
	fields["cases"] = s.readCases
	return fields
}

func (s *suite) readCases(v manifestfile.Value) {
	if !v.IsList() {
		v.Fail(`want a list, in which each case starts with "- name:"`)
		return
	}
	lines := map[string]int{}
	for _, item := range v.Items() {
		c := &testCase{Place: item.Place, expect: expectation{Place: item.Place}}
		fields := c.fields()
		fields["name"] = func(v manifestfile.Value) { c.name = v.Text() }
		fields["actions"] = c.readActions
		fields["expect"] = c.expect.read
		switch {
		case !item.Read(fields):
		case c.name == "":
			item.Fail("a case needs a name")
		case lines[c.name] > 0:
			item.Fail("the case on line %d is called %q too", lines[c.name], c.name)
		}
		lines[c.name], s.cases = c.Line, append(s.cases, c)
	}
}

func (c *testCase) readActions(v manifestfile.Value) {
	fields := manifestfile.Fields{}
	for _, verb := range world.Verbs() {
		fields[verb] = func(v manifestfile.Value) {
			c.actions = append(c.actions, world.Action{Place: v.Place, Verb: verb, After: v.Duration()})
		}
	}
	v.Read(fields)
}

func (g *givens) fields() manifestfile.Fields {
	fields := g.Fields()
	fields["entrypoint"] = func(v manifestfile.Value) { g.entrypoint = readText(v) }
	fields["parameters"] = func(v manifestfile.Value) { g.parameters = readEntries(v) }
	fields["artifacts"] = func(v manifestfile.Value) { g.artifacts = readEntries(v) }
	fields["packages"] = func(v manifestfile.Value) { g.packages = readMap(v) }
	fields["configMaps"] = func(v manifestfile.Value) {
		for name, keys := range v.Entries() {
			lazymap.Set(&g.configMaps, name, readMap(keys))
		}
	}
	fields["at"] = func(v manifestfile.Value) {
		text := v.Text()
		var err error
		if g.at, err = time.Parse(time.RFC3339, text); err != nil || g.at.Year() < 2000 {
			v.Fail("want a time from the year 2000 on, such as 2030-01-31T02:00:00Z, not %.40q", text)
		}
	}
	return fields
}
