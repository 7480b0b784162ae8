package engine

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/validate"
)

// noteSpecWarnings names on the workflow what will have no effect, or may fail a step.
// The first message stays, because a later check does not read the templates that are already stored.
func (p *pass) noteSpecWarnings(findings validate.Findings) {
	if p.wf.Status.FindCondition(workflow.ConditionSpecWarning) != nil {
		return
	}
	var messages []string
	for _, warning := range slices.Concat(p.unknownFields(), findings.Risks, findings.Notes) {
		messages = append(messages, warning.String())
	}
	p.noteCondition(workflow.ConditionSpecWarning, strings.Join(messages, "; "))
}

// unknownFields lists those of the workflow, and of the template resources that it has asked for.
func (p *pass) unknownFields() validate.Problems {
	fields := slices.Clone(p.in.UnknownFields)
	byName := func(a, b origin) int { return cmp.Compare(a.Scope(), b.Scope()) }
	for _, ref := range slices.SortedFunc(maps.Keys(p.in.Facts.Templates), byName) {
		for _, field := range p.in.Facts.Templates[ref].UnknownFields {
			field.In = ref
			fields = append(fields, field)
		}
	}
	return fields
}
