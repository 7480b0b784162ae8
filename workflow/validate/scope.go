package validate

import (
	"slices"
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
	// perStep is set for an expression of the workflow's that is evaluated with each step's variables.
	perStep bool
	// lenient is set where a tag with no value stays as text.
	lenient bool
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
func (s *scope) checkExpression(path, expression string, extraRoots ...string) {
	if expression == "" || tmpl.HasTag(expression) {
		return
	}
	references, err := tmpl.ExpressionReferences(expression)
	s.checkReferences(path, expression, references, err)
	known := slices.Concat(roots, extraRoots)
	if s.template == nil && !s.perStep {
		known = []string{"workflow"}
	}
	for _, r := range references {
		if root, _, _ := strings.Cut(r.Name, "."); s.reachable && !slices.Contains(known, root) {
			s.addGraded(asRisk, path, "%s: no such variable here%s", r.Name, s.hint(root, slices.Values(known)))
		}
	}
}

// roots are the first segments of all variables.
var roots = []string{"workflow", "inputs", "outputs", "steps", "tasks", "item", "pod", "node", "retries", "lastRetry"}

func (s *scope) checkReferences(path, text string, references []tmpl.Reference, err error) {
	if !s.reachable {
		return
	}
	if err != nil {
		s.addGraded(atRunTime, path, "%v", err)
		return
	}
	guarded := expectsAbsence(text)
	for _, r := range references {
		if r.InExpression && guarded {
			continue
		}
		switch fault := s.resolve(reference{Reference: r, path: path}); {
		case fault == "":
		case s.lenient || staysText(r):
			s.addGraded(asNote, path, "%s stays as text: %s", r.Name, fault)
		case r.InExpression || strings.HasPrefix(r.Name, "item."):
			s.addGraded(atRunTime, path, "%s: %s", r.Name, fault)
		default:
			s.add(path, "%s: %s", r.Name, fault)
		}
	}
}

// staysText reports whether a tag is left as it is if its variable has no value, as under Argo.
func staysText(r tmpl.Reference) bool {
	if r.Name == scheduledTime || strings.HasPrefix(r.Name, "workflow.creationTimestamp.") {
		return true
	}
	root, _, _ := strings.Cut(r.Name, ".")
	return !r.InExpression && (r.Name == "item" || slices.Contains([]string{"outputs", "node", "retries", "lastRetry"}, root))
}

// expectsAbsence reports whether an expression may be testing for a missing variable.
func expectsAbsence(text string) bool {
	return strings.Contains(text, "??") || strings.Contains(text, "?.") ||
		strings.Contains(text, "nil") || strings.Contains(text, " in ")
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
	switch root, rest, dotted := strings.Cut(r.Name, "."); {
	case root == "workflow" && dotted:
		return s.workflowVariable(r, rest)
	case s.template == nil:
		return "" // the workflow's pod settings are expanded for each template in turn
	case root == "item":
		return s.itemVariable(r, rest)
	case root == "retries" && !dotted, root == "lastRetry" && dotted:
		return s.retryVariable(rest)
	case !dotted:
	case root == "inputs":
		return s.inputVariable(rest)
	case root == "outputs":
		return s.outputVariable(r, rest)
	case root == "steps", root == "tasks":
		return s.memberVariable(r, root, rest)
	case root == "pod":
		return s.podVariable(rest)
	case root == "node":
		return s.nodeVariable(rest)
	}
	return ""
}
