package manifestfile

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/schedule"
	"github.com/tiphys-io/tiphys/workflow/validate"
)

// A Verdict is the result of checking one document. Each list is in line order.
type Verdict struct {
	// Problems keep it from running. One that is in a referenced template resource has that resource's file and line.
	Problems Problems
	// Risks and Notes are as in validate.Findings.
	Risks, Notes Problems
	// Unknown are the fields that the controller would ignore.
	Unknown Problems
	// Unchecked are the references that lead out of the set.
	Unchecked Problems
	// Uses are the template resources that it reaches.
	Uses []*Document

	// Workflow has the metadata of a workflow or a CronWorkflow, and the spec that it would run. It may be nil.
	Workflow *workflow.Workflow
	// Manifest is the JSON with the overrides applied.
	Manifest []byte
}

// Faults returns the problems and the unknown fields, which in a file are mistakes too.
func (v *Verdict) Faults() Problems { return inLineOrder(slices.Concat(v.Unknown, v.Problems)) }

// Warnings returns what the controller would report on the workflow without refusing to start it.
func (v *Verdict) Warnings() Problems { return inLineOrder(slices.Concat(v.Risks, v.Notes)) }

// Check validates a document as a new object, ignoring its status. IsArgo must be true of it.
func (s *Set) Check(d *Document) *Verdict { return s.CheckStarted(d, nil) }

// CheckStarted is Check for a workflow that has started. Its defaults are already applied, and the templates stored in
// its status take precedence over their resources.
func (s *Set) CheckStarted(d *Document, status *workflow.Status) *Verdict {
	c := &check{set: s, document: d, status: status, used: map[workflow.WorkflowTemplateRef]*Document{}}
	c.Manifest = d.JSON
	c.Problems = d.checkType()
	switch {
	case c.Problems != nil:
	case d.Kind == workflow.Kind:
		c.checkWorkflow()
	case d.Kind == workflow.CronKind:
		c.checkCron()
	default:
		c.checkTemplate()
	}
	for _, problems := range []*Problems{&c.Problems, &c.Unknown, &c.Risks, &c.Notes} {
		*problems = inLineOrder(*problems)
	}
	return &c.Verdict
}

// check builds the Verdict of one document.
type check struct {
	Verdict
	set      *Set
	document *Document
	status   *workflow.Status
	used     map[workflow.WorkflowTemplateRef]*Document
}

// decoded records the decoding problems, and reports whether there are none. Validating a partly decoded object would
// report false problems.
func (c *check) decoded(wrong, unknown validate.Problems) bool {
	c.Unknown = c.locate(unknown)
	c.add(wrong)
	return wrong == nil
}

func (c *check) add(problems validate.Problems) {
	c.Problems = append(c.Problems, c.locate(problems)...)
}

func (c *check) addFindings(findings validate.Findings) {
	c.add(findings.Problems)
	c.Risks = append(c.Risks, c.locate(findings.Risks)...)
	c.Notes = append(c.Notes, c.locate(findings.Notes)...)
}

func (c *check) locate(problems validate.Problems) (located Problems) {
	for _, p := range problems {
		switch in := c.used[p.In]; {
		case p.In.Name == "" || in == c.document:
			located = append(located, c.document.Problem(p.Field, "%s", p.Message))
		case in == nil || c.status != nil:
			located = append(located, c.document.Problem("", "%s", p))
		default:
			problem := in.Problem(p.Field, "%s", p.Message)
			problem.User = c.document.Place()
			located = append(located, problem)
		}
	}
	return located
}

func (c *check) checkWorkflow() {
	c.Manifest = withOverrides(c.Manifest, c.set.Overrides, "spec")
	wf, wrong, unknown := validate.Decode(c.Manifest)
	if !c.decoded(wrong, unknown) {
		return
	}
	c.Workflow = wf
	if c.status != nil {
		wf.Status.StoredSpec = c.status.StoredSpec
		c.add(validate.Review(wf, nil, c.resource).Problems)
		return
	}
	if c.set.NamesOptional && wf.Name == "" && wf.GenerateName == "" {
		wf.Name = "unnamed"
		c.Notes = append(c.Notes, c.document.Problem("metadata", "has no name or generateName, so submit needs --name or --generate-name"))
	}
	c.addFindings(validate.Review(wf, c.set.Defaults, c.resource))
	c.checkConfigMaps("spec", &wf.Spec)
}

func (c *check) checkTemplate() {
	t := c.set.decodeTemplate(c.document)
	if !c.decoded(t.wrong, t.unknown) {
		return
	}
	// A template resource that calls itself by templateRef would have its problems reported twice.
	findings := validate.ReviewTemplate(t.resource, c.resource)
	repeated := func(p validate.Problem) bool { return p.In.Name != "" && c.used[p.In] == c.document }
	c.addFindings(validate.Findings{
		Problems: slices.DeleteFunc(findings.Problems, repeated),
		Risks:    slices.DeleteFunc(findings.Risks, repeated),
		Notes:    slices.DeleteFunc(findings.Notes, repeated),
	})
	c.checkConfigMaps("spec", &t.resource.Spec)
}

func (c *check) checkCron() {
	c.Manifest = withOverrides(c.Manifest, c.set.Overrides, "spec", "workflowSpec")
	cron, wrong, unknown := validate.DecodeCron(c.Manifest)
	if !c.decoded(wrong, unknown) {
		return
	}
	c.Workflow = &workflow.Workflow{ObjectMeta: cron.ObjectMeta, Spec: cron.Spec.WorkflowSpec}
	c.add(validate.Name(&cron.ObjectMeta))
	c.add(schedule.Check(cron))
	wf := schedule.Workflow(cron, time.Time{})
	wf.Name = "cron" // The CronWorkflow's own name is checked above.
	findings := validate.Review(wf, c.set.Defaults, c.resource)
	c.addFindings(validate.Findings{
		Problems: findings.Problems.InCron(), Risks: findings.Risks.InCron(), Notes: findings.Notes.InCron(),
	})
	c.checkConfigMaps("spec.workflowSpec", &cron.Spec.WorkflowSpec)
}

// resource is a validate.Resources.
func (c *check) resource(ref workflow.WorkflowTemplateRef) (*workflow.WorkflowTemplate, error) {
	name := objectName{ref.Kind(), ref.Name}
	namespace := c.set.namespaceOf(c.document)
	if c.document.Kind == workflow.ClusterTemplateKind && !ref.ClusterScope {
		return nil, nil // It resolves in the namespace of each calling workflow.
	}
	storedTemplates := c.storedTemplates(ref)
	d := c.set.find(c.document, namespace, name)
	switch {
	case d == nil && storedTemplates != nil:
		return &workflow.WorkflowTemplate{Spec: workflow.Spec{Templates: storedTemplates}}, nil
	case d == nil && c.set.Elsewhere != nil:
		return c.set.Elsewhere(ref)
	case d == nil && slices.Contains(c.set.Complete, name.kind):
		return nil, c.set.notFoundError(namespace, name)
	case d == nil:
		c.Unchecked = append(c.Unchecked,
			c.document.Problem("", "calls are not followed: %v", c.set.notFoundError(namespace, name)))
		return nil, nil
	}
	c.used[ref] = d
	if d != c.document {
		c.Uses = append(c.Uses, d)
	}
	t := c.set.decodeTemplate(d)
	if t.wrong != nil {
		first := d.Problem(t.wrong[0].Field, "%s", t.wrong[0].Message)
		return nil, fmt.Errorf("%s %q cannot be read: %w", name.kind, name.name, first)
	}
	if storedTemplates == nil {
		return t.resource, nil
	}
	resource := *t.resource
	resource.Spec.Templates = slices.Clone(resource.Spec.Templates)
	for _, template := range storedTemplates {
		i := slices.IndexFunc(resource.Spec.Templates, func(t workflow.Template) bool { return t.Name == template.Name })
		if i >= 0 {
			resource.Spec.Templates[i] = template
		} else {
			resource.Spec.Templates = append(resource.Spec.Templates, template)
		}
	}
	return &resource, nil
}

// storedTemplates returns the templates of a resource that a started workflow has stored.
func (c *check) storedTemplates(ref workflow.WorkflowTemplateRef) (templates []workflow.Template) {
	if c.status == nil {
		return nil
	}
	for key, template := range c.status.StoredTemplates {
		if key == ref.Scope()+"/"+template.Name {
			templates = append(templates, template)
		}
	}
	slices.SortFunc(templates, func(a, b workflow.Template) int { return strings.Compare(a.Name, b.Name) })
	return templates
}
