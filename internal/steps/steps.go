// Package steps finds the nodes of a workflow by the names that people give them, such as
// "build.test" or "each(3)", and puts them in the order in which people expect them. It does no I/O.
package steps

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/internal/nearmiss"
	"github.com/tiphys-io/tiphys/workflow"
)

// A segment is one step on the way to a node. Its marks are what follows in parentheses: a loop's item, an attempt.
type segment struct {
	name  string
	marks []string
}

// A loop's text holds no parentheses, though it may hold dots and brackets.
var token = regexp.MustCompile(`\([^)]*\)|\[\d+\]|[^.(\[]+`)

func parse(text string) (path []segment) {
	for _, part := range token.FindAllString(text, -1) {
		switch last := len(path) - 1; {
		case part[0] == '[':
		case part[0] == '(' && last >= 0:
			path[last].marks = append(path[last].marks, part[1:len(part)-1])
		default:
			path = append(path, segment{name: part})
		}
	}
	return path
}

// pathOf begins with the workflow, whose name may hold dots.
func pathOf(workflowName, nodeName string) []segment {
	path := parse("root" + strings.TrimPrefix(nodeName, workflowName))
	path[0].name = workflowName
	return path
}

// covers reports whether the segment that a person gave stands for one of a node.
func (given segment) covers(s segment) bool {
	return given.name == s.name && len(given.marks) <= len(s.marks) &&
		slices.EqualFunc(given.marks, s.marks[:len(given.marks)], func(given, mark string) bool {
			return given == mark || strings.HasPrefix(mark, given+":")
		})
}

// A Selector stands for some steps, and for all that is inside them, whether it has begun or not.
type Selector struct {
	workflowName string
	path         []segment
	// named holds, by name, the nodes that were chosen in another way than by path.
	named map[string]*workflow.Node
}

// Select reads text as a run of step names, each of which may have the index of an item or an
// attempt. Failing that, it is a node's ID, full name, display name, pod or template.
func Select(wf *workflow.Workflow, text string) Selector {
	s := Selector{workflowName: wf.Name, path: parse(text)}
	byIdentity, byLabel := map[string]*workflow.Node{}, map[string]*workflow.Node{}
	byPath := false
	for _, node := range wf.Status.Nodes {
		switch {
		case node.ID == text || node.Name == text || node.Type.HasPod() && workflow.PodName(&wf.ObjectMeta, node) == text:
			byIdentity[node.Name] = node
		case node.DisplayName == text || node.TemplateName == text || node.TemplateRef != nil && node.TemplateRef.Template == text:
			byLabel[node.Name] = node
		}
		byPath = byPath || s.Contains(node.Name)
	}
	switch {
	case text == "":
	case len(byIdentity) > 0:
		s.path, s.named = nil, byIdentity
	case !byPath:
		s.named = byLabel
	}
	return s
}

// Contains reports whether the node of that name is one of the steps, or inside one.
func (s Selector) Contains(nodeName string) bool {
	if s.named[nodeName] != nil || isInside(nodeName, s.named) {
		return true
	}
	path := pathOf(s.workflowName, nodeName)
	for i := 0; len(s.path) > 0 && i+len(s.path) <= len(path); i++ {
		if slices.EqualFunc(s.path, path[i:i+len(s.path)], segment.covers) {
			return true
		}
	}
	return false
}

// isInside reports whether the node of that name is inside one of the others.
func isInside(name string, others map[string]*workflow.Node) bool {
	for i := range len(name) {
		if strings.IndexByte(".[(", name[i]) >= 0 && others[name[:i]] != nil {
			return true
		}
	}
	return false
}

// outermost returns the steps themselves, without what is inside them, by name.
func (s Selector) outermost(wf *workflow.Workflow) (nodes []*workflow.Node) {
	chosen := map[string]*workflow.Node{}
	for _, node := range wf.Status.Nodes {
		if s.Contains(node.Name) {
			chosen[node.Name] = node
		}
	}
	for _, name := range slices.Sorted(maps.Keys(chosen)) {
		if !isInside(name, chosen) {
			nodes = append(nodes, chosen[name])
		}
	}
	return nodes
}

// Find returns the steps that text selects, which must exist, without what is inside them.
func Find(wf *workflow.Workflow, text string) ([]*workflow.Node, error) {
	if nodes := Select(wf, text).outermost(wf); len(nodes) > 0 {
		return nodes, nil
	}
	const shown = 12
	names := Names(wf)
	hint := nearmiss.Hint(text, slices.Values(names))
	switch {
	case hint != "":
	case len(names) > shown:
		hint = fmt.Sprintf("; there are %s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	case len(names) > 0:
		hint = "; there are " + strings.Join(names, ", ")
	}
	return nil, fmt.Errorf("no step %q has begun%s", text, hint)
}

// Names returns the paths of the steps that have begun, sorted. A loop is one step.
func Names(wf *workflow.Workflow) []string {
	names := map[string]bool{}
	for _, node := range wf.Status.Nodes {
		if path := pathOf(wf.Name, node.Name); len(path) > 1 {
			names[format(path[1:], false)] = true
		}
	}
	return slices.Sorted(maps.Keys(names))
}

// Declares reports whether text may name a step that has yet to begin.
func Declares(wf *workflow.Workflow, text string) bool {
	path := parse(text)
	if len(path) == 0 {
		return false
	}
	name, spec := path[len(path)-1].name, wf.EffectiveSpec()
	if wf.Status.Phase == "" || name == "onExit" || path[0].name == "hooks" {
		return true // Its templates are not all known.
	}
	var declares func(workflow.Template) bool
	declares = func(t workflow.Template) bool {
		all := slices.Concat(t.Steps...)
		if t.DAG != nil {
			for _, task := range t.DAG.Tasks {
				all = append(all, task.Step)
			}
		}
		return slices.ContainsFunc(all, func(s workflow.Step) bool { return s.Name == name || s.Inline != nil && declares(*s.Inline) })
	}
	return slices.ContainsFunc(slices.AppendSeq(slices.Clone(spec.Templates), maps.Values(wf.Status.StoredTemplates)), declares)
}

// maxItemWidth is how much of a loop's item a name shows.
const maxItemWidth = 24

var itemOrGroup = regexp.MustCompile(`\(\d+:[^)]*\)|\[\d+\]`)

// Name shortens a node's full name to the steps that lead to it: "wf[0].build[1].test" becomes "build.test".
func Name(workflowName, nodeName string) string {
	path := itemOrGroup.ReplaceAllStringFunc(strings.TrimPrefix(nodeName, workflowName), func(part string) string {
		if part[0] == '[' {
			return ""
		} else if item := []rune(strings.TrimSuffix(part, ")")); len(item) > maxItemWidth {
			return string(item[:maxItemWidth-1]) + "…)"
		}
		return part
	})
	if path, nested := strings.CutPrefix(path, "."); nested {
		return path
	}
	return workflowName + path
}

// Handle returns a short text that selects one node and no other.
func Handle(wf *workflow.Workflow, node *workflow.Node) string {
	if path := pathOf(wf.Name, node.Name); len(path) > 1 {
		text := format(path[1:], true)
		if nodes := Select(wf, text).outermost(wf); len(nodes) == 1 && nodes[0].ID == node.ID {
			return text
		}
	}
	return node.ID
}

func format(path []segment, indexes bool) string {
	parts := make([]string, len(path))
	for i, s := range path {
		parts[i] = s.name
		for _, mark := range s.marks {
			if index, _, _ := strings.Cut(mark, ":"); indexes {
				parts[i] += "(" + index + ")"
			}
		}
	}
	return strings.Join(parts, ".")
}

// Timer returns how long a Suspend node waits as its template has it, or "" if it waits for a person.
func Timer(wf *workflow.Workflow, node *workflow.Node) string {
	if t := wf.TemplateOf(node); t != nil && t.Suspend != nil {
		return string(t.Suspend.Duration)
	}
	return ""
}
