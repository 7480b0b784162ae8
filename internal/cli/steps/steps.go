// Package steps finds the nodes of a workflow by the names that people give them, such as
// "build.test" or "each(3)", and puts them in the order in which people expect them. It does no I/O.
package steps

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/internal/base/nearmiss"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/nodename"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

// A Selector matches some steps and everything inside them, including nodes that do not exist yet.
type Selector struct {
	workflowName string
	path         nodename.Path
	// named holds, by name, the nodes that matched by ID, full name, display name, pod or template.
	named map[string]*workflow.Node
}

// Select reads text as a node's ID, full name or pod; or else as a path, such as "each(3).test";
// or else as a display name or a template.
func Select(wf *workflow.Workflow, text string) Selector {
	s := Selector{workflowName: wf.Name, path: nodename.ParsePath(text)}
	byIdentity := map[string]*workflow.Node{}
	byLabel := map[string]*workflow.Node{}
	byPath := false
	for _, node := range wf.Status.Nodes {
		switch {
		case node.ID == text || node.Name == text || node.Type.HasPod() && workflow.PodName(&wf.ObjectMeta, node) == text:
			byIdentity[node.Name] = node
		case node.DisplayName == text, node.TemplateName == text, node.TemplateRef != nil && node.TemplateRef.Template == text:
			byLabel[node.Name] = node
		}
		byPath = byPath || s.Contains(node.Name)
	}
	switch {
	case text == "":
	case len(byIdentity) > 0:
		s.path = nil
		s.named = byIdentity
	case !byPath:
		s.named = byLabel
	}
	return s
}

// Contains reports whether the node of that name is one of the steps, or inside one.
func (s Selector) Contains(nodeName string) bool {
	return s.named[nodeName] != nil || isInside(nodeName, s.named) || nodename.PathOf(s.workflowName, nodeName).Contains(s.path)
}

// isInside reports whether the node of that name is inside one of the others.
func isInside(name string, others map[string]*workflow.Node) bool {
	for outer := range nodename.Enclosing(name) {
		if others[outer] != nil {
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
		if path := nodename.PathOf(wf.Name, node.Name); len(path) > 1 {
			names[path[1:].Steps()] = true
		}
	}
	return slices.Sorted(maps.Keys(names))
}

// Declares reports whether text may name a step that has yet to begin.
func Declares(wf *workflow.Workflow, text string) bool {
	path := nodename.ParsePath(text)
	if len(path) == 0 {
		return false
	}
	if wf.Status.Phase == "" || path.NamesHook() {
		return true // Its templates are not all known.
	}
	name := path[len(path)-1].Step
	var declares func(workflow.Template) bool
	declares = func(t workflow.Template) bool {
		return slices.ContainsFunc(slices.Collect(t.Members()), func(s *workflow.Step) bool {
			return s.Name == name || s.Inline != nil && declares(*s.Inline)
		})
	}
	stored := slices.Collect(maps.Values(wf.Status.StoredTemplates))
	return slices.ContainsFunc(wf.EffectiveSpec().Templates, declares) || slices.ContainsFunc(stored, declares)
}

// ShortName returns a short text that selects one node and no other.
func ShortName(wf *workflow.Workflow, node *workflow.Node) string {
	if path := nodename.PathOf(wf.Name, node.Name); len(path) > 1 {
		text := path[1:].String()
		if nodes := Select(wf, text).outermost(wf); len(nodes) == 1 && nodes[0].ID == node.ID {
			return text
		}
	}
	return node.ID
}

// HasOwnOutputs is false for a node that only passes on the outputs of those inside it.
func HasOwnOutputs(node *workflow.Node) bool {
	isLeaf := node.Type.HasPod() || node.Type == workflow.NodeSuspend || reason.IsReused(node)
	return node.Outputs != nil && (isLeaf || node.IsCacheHit())
}
