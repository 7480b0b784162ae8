package engine

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/defaults"
	"github.com/tiphys-io/tiphys/workflow/validate"
)

// During a pass, p.wf.Spec is the spec that runs. Under a workflowTemplateRef that
// is not the one that the user wrote, which is put back before the result is returned.

func (p *pass) based() bool { return p.in.Workflow.Spec.WorkflowTemplateRef != nil }

func (p *pass) useSpec(spec *workflow.Spec) {
	p.wf.Spec = *spec
	p.templates, p.localScope = newLibrary(p), "local/"+p.wf.Name
	if p.based() {
		p.localScope = "local/"
	}
}

// storeSpec puts a spec that has changed where it belongs, and reports whether that is the workflow's own.
func (p *pass) storeSpec() bool {
	if !p.based() {
		return p.specChanged
	}
	if p.specChanged {
		p.wf.Status.StoredSpec = new(p.wf.Spec)
	}
	p.wf.Spec = p.in.Workflow.Spec
	return false
}

// mergeSpec lays a new workflow over its template resource and the controller's defaults.
func (p *pass) mergeSpec() error {
	status := &p.wf.Status
	if err := p.checkRestrictions(); err != nil {
		return err
	}
	// Argo's controller postpones a workflow before it gives it the defaults.
	fresh := (status.Phase == "" || status.Phase == workflow.Pending) && len(p.nodes) == 0
	if p.based() && status.StoredSpec != nil || !p.based() && (!fresh || p.in.Settings.Defaults == nil) {
		return nil
	}
	spec, err := p.mergedSpec()
	if err != nil {
		return err
	}
	p.useSpec(spec)
	if p.specChanged = true; p.based() {
		status.StoredSpec = spec
		p.labelWithTemplate(spec.WorkflowTemplateRef)
	}
	if under := p.in.Settings.Defaults; under != nil {
		p.fillEntries(&p.wf.Labels, under.Labels)
		p.fillEntries(&p.wf.Annotations, under.Annotations)
	}
	return nil
}

func (p *pass) mergedSpec() (*workflow.Spec, error) {
	own := &p.in.Workflow.Spec
	var under *workflow.Spec
	if p.in.Settings.Defaults != nil {
		under = &p.in.Settings.Defaults.Spec
	}
	if p.based() {
		resource, err := p.resource(*own.WorkflowTemplateRef)
		if err == nil {
			under, err = defaults.MergeSpec(&resource.Spec, under)
		}
		if err != nil {
			return nil, fmt.Errorf("spec.workflowTemplateRef: %w", err)
		}
	}
	return defaults.MergeSpec(own, under)
}

func (p *pass) labelWithTemplate(ref *workflow.WorkflowTemplateRef) {
	label := workflow.LabelTemplate
	if ref.ClusterScope {
		label = workflow.LabelClusterTemplate
	}
	if len(validation.IsValidLabelValue(ref.Name)) == 0 {
		p.setLabel(label, ref.Name)
	}
}

func (p *pass) fillEntries(entries *map[string]string, under map[string]string) {
	for key, value := range under {
		if _, present := (*entries)[key]; !present {
			p.setEntry(entries, key, value)
		}
	}
}

// validate checks the spec and the templates that it refers to, but for those that an earlier run has frozen.
func (p *pass) validate() (validate.Findings, error) {
	var blocked error
	findings := validate.Review(p.wf, nil, func(ref workflow.WorkflowTemplateRef) (*workflow.WorkflowTemplate, error) {
		for key := range p.wf.Status.StoredTemplates {
			if strings.HasPrefix(key, p.scopeName(ref)+"/") {
				return nil, nil
			}
		}
		resource, err := p.resource(ref)
		if errors.Is(err, errBlocked) {
			blocked, err = err, nil
		}
		return resource, err
	})
	return findings, blocked
}

// overridable are the fields that a restricted workflow may set: none of them says what runs, or with whose rights.
var overridable = []string{
	"activeDeadlineSeconds", "archiveLogs", "arguments", "artifactGC", "entrypoint", "metrics", "podGC", "priority",
	"shutdown", "suspend", "ttlStrategy", "volumeClaimGC", "workflowMetadata", "workflowTemplateRef",
}

func (p *pass) checkRestrictions() error {
	// Whoever creates a workflow can write its status too.
	if status := &p.in.Workflow.Status; p.in.Settings.TemplateReferencing != "" && status.Phase == "" && len(status.Nodes) == 0 {
		p.wf.Status.StoredSpec, p.wf.Status.StoredTemplates = nil, nil
	}
	return p.breach()
}

// breach says how the workflow's own spec goes against the restrictions, if it does.
func (p *pass) breach() error {
	mode, own := p.in.Settings.TemplateReferencing, &p.in.Workflow.Spec
	if mode == "" {
		return nil
	}
	if !p.based() {
		return fmt.Errorf("spec.workflowTemplateRef is required, since the controller's templateReferencing is %s", mode)
	}
	var fields map[string]json.RawMessage
	if err := json.Unmarshal([]byte(marshal(own)), &fields); err != nil {
		return err
	}
	refused := slices.DeleteFunc(slices.Sorted(maps.Keys(fields)), func(field string) bool { return slices.Contains(overridable, field) })
	if gc := own.ArtifactGC; gc != nil && (gc.PodSpecPatch != "" || gc.ServiceAccountName != "" || gc.PodMetadata != nil) {
		refused = append(refused, "the pod settings of artifactGC")
	}
	if len(refused) > 0 {
		return fmt.Errorf("spec may not set %s, since the controller's templateReferencing is %s", strings.Join(refused, ", "), mode)
	}
	return nil
}

// checkUnchanged ends a Secure workflow whose template resource is no longer what it started with.
// One that is deleted or aborting is ending already, and its steps may be shutting down safely.
func (p *pass) checkUnchanged() {
	if p.in.Settings.TemplateReferencing != referencingSecure || !p.based() || p.starting || p.wf.Status.Phase.Finished() ||
		p.deleting() || p.aborting() != nil {
		return
	}
	switch spec, err := p.mergedSpec(); {
	case errors.Is(err, errBlocked):
	case err != nil:
		p.abortSafely(err.Error())
	case marshal(spec.Templates) != marshal(p.wf.Spec.Templates):
		ref := spec.WorkflowTemplateRef
		p.abortSafely(fmt.Sprintf("%s %q has changed since the workflow started, which templateReferencing %s forbids", ref.Kind(), ref.Name, referencingSecure))
	}
}
