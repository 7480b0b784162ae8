package templates

import (
	"regexp"
	"strings"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// ReadsResult reports whether the template reads a member's outputs.result.
// Capturing it costs the step an executor, so it is done only on demand.
func (l *Layout) ReadsResult(member string) bool {
	if l.mentions.names == nil {
		l.mentions = mentions{root: l.Root, names: map[string]bool{}}
		l.mentions.addTemplate(l)
	}
	// An expression may take a whole collection and index it later.
	names, prefix := l.mentions.names, l.Root+"."+member
	return names[prefix+".outputs.result"] || names[prefix+".outputs"] || names[prefix] || names[l.Root]
}

// mentions are the variables that a template's text uses. Text that does not parse is reported where it is used.
type mentions struct {
	root  string
	names map[string]bool
}

func (m mentions) addTemplate(l *Layout) {
	tmpl.Strings(l.Template, m.addText)
	tmpl.Strings(&l.volumes, m.addText)
	m.addSources(l.Template.Outputs.Parameters, l.Template.Outputs.Artifacts)
	for _, member := range l.Members {
		step := member.Step
		m.addSources(step.Arguments.Parameters, step.Arguments.Artifacts)
		for _, item := range step.WithItems {
			tmpl.JSONStrings(item, func(text string) { m.addText("", text) })
		}
		for _, hook := range step.Hooks {
			m.addExpression(hook.Expression)
			m.addSources(hook.Arguments.Parameters, hook.Arguments.Artifacts)
		}
	}
}

func (m mentions) add(references []tmpl.Reference, _ error) {
	for _, reference := range references {
		m.names[reference.Name] = true
	}
}

// computedMember matches a tag in which another tag gives the name of the step or task.
var computedMember = regexp.MustCompile(`\{\{\s*(steps|tasks)\.[^{}]*\{\{`)

func (m mentions) addText(_, text string) {
	m.add(tmpl.References(text))
	if strings.Contains(text, ".outputs.result") && computedMember.MatchString(text) {
		m.names[m.root] = true
	}
}

func (m mentions) addExpression(expression string) {
	if strings.Contains(expression, m.root) {
		m.add(tmpl.ExpressionReferences(expression))
	}
}

func (m mentions) addSources(parameters []workflow.Parameter, artifacts []workflow.Artifact) {
	for _, artifact := range artifacts {
		m.addExpression(artifact.FromExpression)
	}
	for _, parameter := range parameters {
		if from := parameter.ValueFrom; from != nil {
			m.names[from.Parameter] = true
			m.addExpression(from.Expression)
		}
	}
}
