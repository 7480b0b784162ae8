package prepare

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/state"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/templates"
	"github.com/tiphys-io/tiphys/workflow/internal/defaults"
	"github.com/tiphys-io/tiphys/workflow/validate"
)

// mergeSpec lays a new workflow over its template resource and the defaults.
func (s start) mergeSpec() error {
	wf, status := s.Workflow, &s.Workflow.Status
	// Whoever creates a workflow can write its status too.
	if s.Settings.TemplateReferencing != "" && status.Phase == "" && len(status.Nodes) == 0 {
		status.StoredSpec, status.StoredTemplates = nil, nil
	}
	if err := CheckRestrictions(s.State); err != nil {
		return err
	}
	// Argo's controller postpones a workflow before it gives it the defaults.
	isNew := (status.Phase == "" || status.Phase == workflow.Pending) && len(wf.Nodes.All()) == 0
	if wf.FromTemplate() && status.StoredSpec != nil || !wf.FromTemplate() && !isNew {
		return nil
	}
	under := s.Settings.Defaults
	if fact := s.Facts.Defaults; fact != nil {
		if fact.Err != nil {
			return fact.Err
		}
		under = fact.Workflow
	}
	if under == nil && !wf.FromTemplate() {
		return nil
	}
	spec, err := mergedSpec(s.State, under)
	if err != nil {
		return err
	}
	*wf.EditSpec() = *spec
	s.Templates = templates.New(wf, s.Facts, s.Values.Globals)
	if wf.FromTemplate() {
		status.StoredSpec = spec
		s.labelWithTemplate(spec.WorkflowTemplateRef)
	}
	if under != nil {
		for key, value := range defaults.Union(wf.Labels, under.Labels) {
			wf.SetLabel(key, value)
		}
		for key, value := range defaults.Union(wf.Annotations, under.Annotations) {
			wf.SetAnnotation(key, value)
		}
	}
	return nil
}

func mergedSpec(s *state.State, base *workflow.Workflow) (*workflow.Spec, error) {
	own := &s.Workflow.Stored.Spec
	var under *workflow.Spec
	if base != nil {
		under = &base.Spec
	}
	if own.WorkflowTemplateRef != nil {
		resource, err := s.Facts.Template(*own.WorkflowTemplateRef)
		if err == nil {
			under, err = defaults.MergeSpec(&resource.Spec, under)
		}
		if err != nil {
			return nil, fmt.Errorf("spec.workflowTemplateRef: %w", err)
		}
	}
	return defaults.MergeSpec(own, under)
}

func (s start) labelWithTemplate(ref *workflow.WorkflowTemplateRef) {
	label := workflow.LabelTemplate
	if ref.ClusterScope {
		label = workflow.LabelClusterTemplate
	}
	if len(validation.IsValidLabelValue(ref.Name)) == 0 {
		s.Workflow.SetLabel(label, ref.Name)
	}
}

// checkSpec validates the spec and the templates that it refers to, but for those that an earlier run has stored.
func (s start) checkSpec() error {
	var pending error
	resources := func(ref workflow.WorkflowTemplateRef) (*workflow.WorkflowTemplate, error) {
		if s.Templates.HasStored(ref) {
			return nil, nil
		}
		resource, err := s.Facts.Template(ref)
		if errors.Is(err, facts.ErrPending) {
			pending = err
			return nil, nil
		}
		return resource, err
	}
	findings := validate.Review(s.Workflow.Workflow, nil, resources)
	if pending != nil {
		return pending
	}
	if findings.Problems != nil {
		return invalidSpec{findings.Problems}
	}
	s.warn(findings)
	if err := s.checkArguments(); err != nil {
		return err
	}
	s.pinArguments()
	s.Templates.StoreAll()
	return nil
}

// warn names on the workflow what will have no effect, or may fail a step.
// The first message stays, because a later check does not read the templates that are already stored.
func (s start) warn(findings validate.Findings) {
	if s.Workflow.Status.FindCondition(workflow.ConditionSpecWarning) != nil {
		return
	}
	unknown := slices.Clone(s.unknownFields)
	byName := func(a, b workflow.WorkflowTemplateRef) int { return cmp.Compare(a.Scope(), b.Scope()) }
	for _, ref := range slices.SortedFunc(maps.Keys(s.Facts.Templates), byName) {
		for _, field := range s.Facts.Templates[ref].UnknownFields {
			field.In = ref
			unknown = append(unknown, field)
		}
	}
	var messages []string
	for _, warning := range slices.Concat(unknown, findings.Risks, findings.Notes) {
		messages = append(messages, warning.String())
	}
	s.Workflow.SetCondition(workflow.ConditionSpecWarning, strings.Join(messages, "; "))
}

// checkArguments finds, before the first pod, a parameter that cannot be had.
func (s start) checkArguments() error {
	var pending error
	for i, parameter := range s.Workflow.Spec.Arguments.Parameters {
		if _, err := s.Values.Globals.Argument(&parameter); errors.Is(err, facts.ErrPending) {
			pending = err
		} else if err != nil {
			return fmt.Errorf("spec.arguments.parameters[%d] (%s): %w", i, parameter.Name, err)
		}
	}
	return pending
}
