package validate

import (
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/internal/protocol/gathered"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/loops"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// These checks find, before any item has run, what would fail the step that gathers a loop's artifacts.

// taking is a list of artifacts that one call or one output takes from steps or tasks. It is checked once all templates are.
type taking struct {
	scope
	origin origin
	// paths are those of the artifacts.
	paths     []string
	artifacts []workflow.Artifact
	// callee is nil for an output, and if it is not known.
	callee *template
}

// noteArguments keeps the artifacts of a step, a task or a hook for checkTaking.
func (s *scope) noteArguments(path string, artifacts []workflow.Artifact, callee *template) {
	t := taking{scope: *s, origin: s.origin, artifacts: artifacts, callee: callee}
	for i := range artifacts {
		t.paths = append(t.paths, index(path+".arguments.artifacts", i))
	}
	s.noteTaking(t)
}

func (c *checker) noteTaking(t taking) {
	if c.reachable && t.graph != nil && len(t.artifacts) > 0 {
		c.takings = append(c.takings, t)
	}
}

// gathering is the way from an artifact down to the output that it is made of.
type gathering struct {
	// loops come outermost first.
	loops []*member
	// saver and its output are nil if the way cannot be followed to a pod.
	saver  *template
	output *workflow.Artifact
}

func trace(g *graph, source loops.Source) (found gathering) {
	for range workflow.MaxDepth {
		m := g.byName[source.Member]
		if m != nil && m.Loops() {
			found.loops = append(found.loops, m)
		}
		if m == nil || m.callee == nil {
			break
		}
		output := workflow.FindArtifact(m.callee.Outputs.Artifacts, source.Artifact)
		if output == nil {
			break
		}
		if m.callee.leaf() {
			found.saver, found.output = m.callee, output
			break
		}
		sources := loops.Sources(output)
		if len(sources) != 1 || output.SubPath != "" || m.callee.graph == nil {
			break
		}
		g, source = m.callee.graph, sources[0]
	}
	return found
}

func (c *checker) checkTaking(t taking) {
	total := 0
	for i := range t.artifacts {
		a, path := &t.artifacts[i], t.paths[i]
		sources := loops.Sources(a)
		for _, source := range sources {
			found := trace(t.graph, source)
			if t.inHook && len(found.loops) > 0 && found.loops[0] == t.member { // its hook sees one item
				found.loops = found.loops[1:]
			}
			if len(found.loops) == 0 {
				continue
			}
			c.guarded(a.Optional || len(sources) > 1, func() {
				whole := c.checkEntry(path, a, found.loops)
				c.checkKeyPerItem(path, found)
				c.checkTakesDirectory(path, a, t.callee, whole)
				before := total
				if total += c.gatheredCount(whole); total > workflow.MaxGathered && before <= workflow.MaxGathered {
					c.add(path, "%v", loops.TooManyGathered(total))
				}
			})
		}
	}
}

// checkEntry checks the subPath of a gathered artifact, and returns the loops that it leaves whole.
func (c *checker) checkEntry(path string, a *workflow.Artifact, around []*member) []*member {
	for name := range strings.SplitSeq(a.SubPath, "/") {
		if len(around) == 0 || tmpl.HasTag(name) { // a tag may stand for several names
			return nil
		}
		if name == "" || name == "." {
			continue
		}
		loop := around[0]
		count, known := loops.Count(loop.Step, c.withParameters)
		if index, ok := gathered.Index(name); !ok {
			c.add(path+".subPath", "%q is no entry of what is gathered from %q: those are named by their items' indexes, as in \"0/%[1]s\"",
				name, loop.Name)
		} else if known && index >= count && !a.Optional {
			c.add(path+".subPath", "there is no entry %d: %q has %d items, and the first is 0", index, loop.Name, count)
		}
		around = around[1:]
	}
	return around
}

// gatheredCount returns the number of items in loops that are inside each other, as far as that is known.
func (c *checker) gatheredCount(nested []*member) (total int) {
	items := 1
	for _, loop := range nested {
		count, _ := loops.Count(loop.Step, c.withParameters)
		items *= count
		if total += items; total > workflow.MaxGathered {
			break
		}
	}
	return total
}

func (c *checker) checkTakesDirectory(path string, a *workflow.Artifact, callee *template, whole []*member) {
	if len(whole) == 0 || callee == nil || callee.Resource == nil || callee.Resource.ManifestFrom == nil {
		return
	}
	if from := callee.Resource.ManifestFrom.Artifact; from != nil && from.Name == a.Name {
		c.add(path, "what is gathered from %q is a directory, and the manifest of %s is one file: choose an item with subPath",
			whole[0].Name, callee.title())
	}
}

// checkKeyPerItem refuses an output that all items would save in one place.
func (c *checker) checkKeyPerItem(path string, found gathering) {
	several := func(loop *member) bool {
		count, known := loops.Count(loop.Step, c.withParameters)
		return count > 1 || !known
	}
	if found.output == nil || !slices.ContainsFunc(found.loops, several) {
		return
	}
	place := &found.output.ArtifactLocation
	if folder := found.saver.ArchiveLocation; place.Address() == "" && folder != nil {
		place = folder
	}
	varies := false
	tmpl.Strings(place, func(_, text string) {
		references, err := tmpl.References(text)
		varies = varies || err != nil || strings.Contains(text, "{{=") ||
			slices.ContainsFunc(references, func(r tmpl.Reference) bool { return !strings.HasPrefix(r.Name, "workflow.") })
	})
	if place.Address() != "" && !varies {
		c.add(path, "every item of %q saves %q in the same place, so only one could be gathered: put {{pod.name}} in its key or URL",
			found.loops[0].Name, found.output.Name)
	}
}
