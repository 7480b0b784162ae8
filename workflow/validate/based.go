package validate

import (
	"encoding/json"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/defaults"
)

// Review says why wf cannot run, and what else is amiss, once it has the controller's workflowDefaults. It follows the
// references that can run, and changes neither wf nor what they lead to. The defaults and the resources may be nil.
func Review(wf, under *workflow.Workflow, resources Resources) Findings {
	if under == nil {
		return review(wf, resources)
	}
	wf = &workflow.Workflow{ObjectMeta: wf.ObjectMeta, Spec: wf.Spec, Status: wf.Status}
	wf.Labels = defaults.Union(wf.Labels, under.Labels)
	wf.Annotations = defaults.Union(wf.Annotations, under.Annotations)
	if base := wf.Spec.WorkflowTemplateRef; base != nil {
		return review(wf, func(ref workflow.WorkflowTemplateRef) (*workflow.WorkflowTemplate, error) {
			resource, err := resources.find(ref)
			if ref != *base || resource == nil || err != nil {
				return resource, err
			}
			spec, err := defaults.MergeSpec(&resource.Spec, &under.Spec)
			if err != nil {
				return nil, err
			}
			return &workflow.WorkflowTemplate{ObjectMeta: resource.ObjectMeta, Spec: *spec}, nil
		})
	}
	spec, err := defaults.MergeSpec(&wf.Spec, &under.Spec)
	if err != nil {
		return Findings{Problems: Problems{{Field: "spec", Message: "cannot apply workflowDefaults: " + err.Error()}}}
	}
	return review(&workflow.Workflow{ObjectMeta: wf.ObjectMeta, Spec: *spec}, resources)
}

// checkBasedOnTemplate checks a workflow whose workflowTemplateRef is not yet merged in.
func (c *checker) checkBasedOnTemplate(wf *workflow.Workflow) {
	const field = "spec.workflowTemplateRef"
	ref := *wf.Spec.WorkflowTemplateRef
	if ref.Name == "" {
		c.add(field+".name", "is required")
		return
	}
	resource, err := c.resources.find(ref)
	if err != nil {
		c.add(field+".name", "%v", err)
	}
	if resource == nil || err != nil {
		return
	}
	if c.spec, err = defaults.MergeSpec(&wf.Spec, &resource.Spec); err != nil {
		c.add(field, "%v", err)
		return
	}
	// A templateRef may lead back to this resource, which is not asked for again.
	others := c.resources
	c.resources = func(wanted workflow.WorkflowTemplateRef) (*workflow.WorkflowTemplate, error) {
		if wanted == ref {
			return resource, nil
		}
		return others(wanted)
	}
	c.checkAll(wf.Annotations)
	if c.problems != nil {
		traceProblems(c.problems, c.spec, &wf.Spec, &resource.Spec)
	}
}

// traceProblems moves each problem of a merged spec to where its field was written.
func traceProblems(problems Problems, merged, own, base *workflow.Spec) {
	ref, ownFields, baseFields := *own.WorkflowTemplateRef, fieldsOf(own), fieldsOf(base)
	for i := range problems {
		p := &problems[i]
		if p.In.Name != "" {
			continue
		}
		if match := namedItem.FindStringSubmatch(p.Field); match != nil {
			list := match[1]
			position, _ := strconv.Atoi(match[2]) // index wrote it
			name := namesIn(merged, list)[position]
			position = slices.Index(namesIn(own, list), name)
			if position < 0 {
				p.In, position = ref, slices.Index(namesIn(base, list), name)
			}
			p.Field = index(list, position) + p.Field[len(match[0]):]
		} else if rest, ok := strings.CutPrefix(p.Field, "spec."); ok {
			top := rest[:strings.IndexAny(rest+".", ".[")]
			if ownFields[top] == nil && baseFields[top] != nil {
				p.In = ref
			}
		}
	}
}

// namedItem matches an item of the lists that merge by name, which changes their indices.
var namedItem = regexp.MustCompile(`^(spec\.templates|spec\.arguments\.parameters|spec\.arguments\.artifacts)\[(\d+)]`)

func namesIn(spec *workflow.Spec, list string) []string {
	switch list {
	case "spec.templates":
		return namesOf(spec.Templates, func(t workflow.Template) string { return t.Name })
	case "spec.arguments.parameters":
		return namesOf(spec.Arguments.Parameters, func(p workflow.Parameter) string { return p.Name })
	}
	return namesOf(spec.Arguments.Artifacts, artifactName)
}

// fieldsOf returns the fields that spec sets, or none if it cannot be encoded.
func fieldsOf(spec *workflow.Spec) (fields map[string]json.RawMessage) {
	data, _ := json.Marshal(spec)
	_ = json.Unmarshal(data, &fields)
	return fields
}
