package validate

import (
	"strings"

	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// scope says where a piece of text stands, which decides the variables it may use.
type scope struct {
	*checker
	template *template // nil in the workflow's own fields
	caller   *scope    // of an inline template
	graph    *graph    // nil where steps and tasks cannot be named
	member   *member   // the step or task that holds the text; nil sees them all
	inHook   bool
	// passed is set for text that goes to a callee, which binds its own pod and retry variables.
	passed bool
}

// reference is a variable that some field uses.
type reference struct {
	tmpl.Reference
	path string
}

// checkTags checks every tag in v.
func checkTags[T any](s *scope, path string, v *T) {
	if s.reachable {
		tmpl.Strings(v, func(field, text string) { s.checkText(path+"."+field, text) })
	}
}

func (s *scope) checkText(path, text string) {
	references, err := tmpl.References(text)
	s.checkReferences(path, text, references, err)
}

// checkExpression checks a field that is an expression with no braces around it.
// One that holds tags is not an expression until they are replaced.
func (s *scope) checkExpression(path, expression string) {
	if expression != "" && !hasTag(expression) {
		references, err := tmpl.ExpressionReferences(expression)
		s.checkReferences(path, expression, references, err)
	}
}

func (s *scope) checkReferences(path, text string, references []tmpl.Reference, err error) {
	if !s.reachable {
		return
	}
	if err != nil {
		s.add(path, "%v", err)
		return
	}
	guarded := expectsAbsence(text)
	for _, r := range references {
		if r.InExpression && guarded {
			continue
		}
		if fault := s.resolve(reference{Reference: r, path: path}); fault != "" {
			s.add(path, "%s: %s", r.Name, fault)
		}
	}
}

// expectsAbsence reports whether an expression may be testing for a missing variable.
func expectsAbsence(text string) bool {
	return strings.Contains(text, "??") || strings.Contains(text, "?.") || strings.Contains(text, "nil") || strings.Contains(text, " in ")
}

// resolve returns why r has no value here, or "".
func (s *scope) resolve(r reference) string {
	fault := s.resolveLocal(r)
	if fault != "" && s.caller != nil {
		inherited := s.caller.resolve(r)
		// Only the caller can say what is wrong with a reference to its siblings.
		if inherited == "" || s.graph == nil && strings.HasPrefix(r.Name, s.caller.graph.root+".") {
			return inherited
		}
	}
	return fault
}

func (s *scope) resolveLocal(r reference) string {
	root, rest, dotted := strings.Cut(r.Name, ".")
	switch {
	case root == "workflow" && dotted:
		return s.workflowVariable(r, rest)
	case s.template == nil:
		return "" // the workflow's pod settings are expanded for each template in turn
	case root == "item":
		return s.itemVariable(r, rest)
	case root == "retries" && !dotted, root == "lastRetry" && dotted:
		return s.retryVariable(rest)
	case !dotted:
		return ""
	}
	switch root {
	case "inputs":
		return s.inputVariable(rest)
	case "outputs":
		return s.outputVariable(r, rest)
	case "steps", "tasks":
		return s.memberVariable(r, root, rest)
	case "pod":
		return s.podVariable(rest)
	case "node":
		return s.nodeVariable(rest)
	}
	return ""
}
