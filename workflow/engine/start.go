package engine

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// invalidSpec is a reason to refuse a workflow that lies in its own text.
type invalidSpec struct{ error }

// postponed is a reason for a workflow to stay Pending.
type postponed string

func (p postponed) Error() string { return string(p) }

// startStages ready a workflow for a run. Each may be gone through many times before the run begins.
var startStages = []func(*pass) error{
	(*pass).mergeSpec,
	(*pass).pinRepository,
	(*pass).checkSpec,
	(*pass).pinPolicies,
	(*pass).applyWorkflowMetadata,
	(*pass).awaitTurn,
	(*pass).provide,
}

// start begins a run and reports whether the workflow is now Running.
func (p *pass) start() bool {
	for _, stage := range startStages {
		if err := stage(p); err != nil {
			p.holdBack(err)
			return false
		}
	}
	status := &p.wf.Status
	if status.StartedAt.IsZero() || status.Phase == workflow.Pending { // the deadline does not count the wait
		status.StartedAt = p.now
	}
	p.starting = true
	p.changed(Advanced)
	status.Phase, status.Message, status.FinishedAt = workflow.Running, "", metav1.Time{}
	status.Conditions = slices.DeleteFunc(slices.Clone(status.Conditions), func(c workflow.Condition) bool {
		return c.Type == workflow.ConditionSpecError
	})
	// No two starts of one workflow are computed from the same version of it.
	p.setAnnotation(workflow.AnnotationRun, p.wf.ResourceVersion)
	p.setAnnotation(workflow.AnnotationPodNameFormat, cmp.Or(p.wf.Annotations[workflow.AnnotationPodNameFormat], "v2"))
	p.adoptNodes()
	return true
}

// holdBack records why the workflow does not start.
func (p *pass) holdBack(err error) {
	status := &p.wf.Status
	if reason, ok := errors.AsType[postponed](err); ok {
		if status.Phase != workflow.Pending || status.Message != string(reason) {
			status.Phase, status.Message = workflow.Pending, string(reason)
			p.changed(Advanced)
		}
	} else if _, ok := errors.AsType[invalidSpec](err); ok {
		p.setCondition(workflow.Condition{Type: workflow.ConditionSpecError, Status: metav1.ConditionTrue, Message: clip(err.Error())}, Advanced)
		p.abort(workflow.Failed, "invalid spec: "+err.Error())
	} else if errors.Is(err, errBlocked) { // half a start is not worth a write
		*p.wf, p.change, p.specChanged, p.taken = *p.in.Workflow, Unchanged, false, nil
		p.useSpec(p.wf.EffectiveSpec())
	} else if !status.Phase.Finished() {
		p.abort(workflow.Error, err.Error())
	}
}

func (p *pass) checkSpec() error {
	findings, err := p.validate()
	switch {
	case err != nil:
		return err
	case findings.Problems != nil:
		return invalidSpec{findings.Problems}
	}
	p.noteSpecWarnings(findings)
	if err := p.globals.checkParameters(); err != nil {
		return err
	}
	p.pinArguments()
	p.templates.freezeAll()
	return nil
}

func (p *pass) applyWorkflowMetadata() error {
	if p.wf.Spec.WorkflowMetadata == nil || p.wf.Status.Phase == workflow.Pending {
		return nil
	}
	labels, annotations, err := p.workflowMetadata()
	if err != nil {
		return invalidSpec{err}
	}
	for key, value := range labels {
		p.setLabel(key, value)
	}
	for key, value := range annotations {
		p.setAnnotation(key, value)
	}
	return nil
}

func (p *pass) workflowMetadata() (labels, annotations map[string]string, err error) {
	metadata, err := tmpl.ExpandAll(p.wf.Spec.WorkflowMetadata, lenient{Scope: p.globals, pass: p})
	if err != nil {
		return nil, nil, fmt.Errorf("spec.workflowMetadata: %w", err)
	}
	labels = make(map[string]string)
	maps.Copy(labels, metadata.Labels)
	for _, key := range slices.Sorted(maps.Keys(metadata.LabelsFrom)) {
		if labels[key], err = tmpl.Eval(metadata.LabelsFrom[key].Expression, p.globals); err != nil {
			return nil, nil, fmt.Errorf("spec.workflowMetadata.labelsFrom.%s: %w", key, err)
		}
	}
	// The API server would refuse the whole write, status and all, for one bad entry.
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		if faults := append(validation.IsQualifiedName(key), validation.IsValidLabelValue(labels[key])...); len(faults) > 0 {
			return nil, nil, fmt.Errorf("spec.workflowMetadata: label %s=%q: %s", key, labels[key], faults[0])
		}
	}
	for _, key := range slices.Sorted(maps.Keys(metadata.Annotations)) {
		if faults := validation.IsQualifiedName(strings.ToLower(key)); len(faults) > 0 {
			return nil, nil, fmt.Errorf("spec.workflowMetadata: annotation %q: %s", key, faults[0])
		}
	}
	return labels, metadata.Annotations, nil
}
