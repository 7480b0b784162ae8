package engine

import (
	"regexp"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// layout is the shape of a Steps or DAG template, the same for every call to it.
type layout struct {
	template *workflow.Template
	// root is the first segment of the variables that name its members: "steps" or "tasks".
	root    string
	members map[string]member
	// tagged is set if a member's name or dependencies hold a tag.
	tagged bool
	// volumes are the workflow's, which may use the members' outputs.
	volumes []corev1.Volume
	// mentioned holds every variable that the template's text uses; see wantsResult.
	mentioned map[string]bool
	rules     map[string]*rule
}

// member is one step or task.
type member struct {
	step *workflow.Step
	// group is what follows the frame's name in the name of a step's group: "[2]". Tasks have none.
	group string
}

func newLayout(template *workflow.Template, volumes []corev1.Volume) *layout {
	l := &layout{template: template, root: "steps", members: map[string]member{}, volumes: volumes}
	for i, steps := range template.Steps {
		group := groupSuffix(i)
		for j := range steps {
			l.members[steps[j].Name] = member{step: &steps[j], group: group}
			l.tagged = l.tagged || hasTag(steps[j].Name)
		}
	}
	if template.DAG != nil {
		l.root = "tasks"
		for i := range template.DAG.Tasks {
			step := &template.DAG.Tasks[i].Step
			l.members[step.Name] = member{step: step}
			l.tagged = l.tagged || hasTaggedNames(&template.DAG.Tasks[i])
		}
	}
	return l
}

func groupSuffix(index int) string { return "[" + strconv.Itoa(index) + "]" }

// wantsResult reports whether the template reads a member's outputs.result.
// Capturing it costs the step an executor, so it is done only on demand.
func (l *layout) wantsResult(name string) bool {
	if l.mentioned == nil {
		l.findMentions()
	}
	// An expression may take a whole collection and index it later.
	prefix := l.root + "." + name
	return l.mentioned[prefix+".outputs.result"] || l.mentioned[prefix+".outputs"] || l.mentioned[prefix] || l.mentioned[l.root]
}

// computedMember matches a tag in which another tag gives the name of the step or task.
var computedMember = regexp.MustCompile(`\{\{\s*(steps|tasks)\.[^{}]*\{\{`)

func (l *layout) findMentions() {
	l.mentioned = map[string]bool{}
	// Text that does not parse is reported where it is used.
	note := func(references []tmpl.Reference, _ error) {
		for _, reference := range references {
			l.mentioned[reference.Name] = true
		}
	}
	noteExpression := func(expression string) {
		if strings.Contains(expression, l.root) {
			note(tmpl.ExpressionReferences(expression))
		}
	}
	noteSources := func(parameters []workflow.Parameter, artifacts []workflow.Artifact) {
		for _, artifact := range artifacts {
			noteExpression(artifact.FromExpression)
		}
		for _, parameter := range parameters {
			if parameter.ValueFrom != nil {
				l.mentioned[parameter.ValueFrom.Parameter] = true
				noteExpression(parameter.ValueFrom.Expression)
			}
		}
	}
	noteText := func(_, text string) {
		note(tmpl.References(text))
		if strings.Contains(text, ".outputs.result") && computedMember.MatchString(text) {
			l.mentioned[l.root] = true
		}
	}
	tmpl.Strings(l.template, noteText)
	tmpl.Strings(&l.volumes, noteText)
	noteSources(l.template.Outputs.Parameters, l.template.Outputs.Artifacts)
	for _, m := range l.members {
		noteSources(m.step.Arguments.Parameters, m.step.Arguments.Artifacts)
		for _, item := range m.step.WithItems {
			tmpl.JSONStrings(item, func(text string) { noteText("", text) })
		}
		for _, hook := range m.step.Hooks {
			noteExpression(hook.Expression)
			noteSources(hook.Arguments.Parameters, hook.Arguments.Artifacts)
		}
	}
}
