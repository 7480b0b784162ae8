//go:build linux

package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
	"github.com/tiphys-io/tiphys/internal/cli/stub"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/validate"
)

// A candidate is a document that run may start.
type candidate struct {
	*manifestfile.Document
	// spec is empty if the document cannot be decoded.
	spec *workflow.Spec
}

func (c candidate) reference() string { return strings.ToLower(c.Kind) + "/" + c.Name }

func (c candidate) templates() (names []string) {
	for i := range c.spec.Templates {
		names = append(names, c.spec.Templates[i].Name)
	}
	return names
}

// decodeRunnable returns a document as a workflow: a CronWorkflow's has its workflowSpec.
func decodeRunnable(d *manifestfile.Document) (wf *workflow.Workflow, ok bool) {
	if d.Kind == workflow.CronKind {
		cron, wrong, _ := validate.DecodeCron(d.JSON)
		wf = &workflow.Workflow{Spec: cron.Spec.WorkflowSpec}
		if cron.Spec.WorkflowMetadata != nil {
			wf.Annotations = cron.Spec.WorkflowMetadata.Annotations
		}
		return wf, wrong == nil
	}
	wf, wrong, _ := validate.Decode(d.JSON)
	return wf, wrong == nil
}

// chooseDocument returns what --from names. Otherwise it returns, from the first path, the one Workflow, or else the one
// CronWorkflow, or else the one template resource with an entrypoint. Those that have the template of --entrypoint come first.
func (o *runOptions) chooseDocument(documents []manifestfile.Document, firstPath string) (*manifestfile.Document, error) {
	var all []candidate
	for i := range documents {
		if d := &documents[i]; d.IsArgo() {
			wf, _ := decodeRunnable(d)
			all = append(all, candidate{d, &wf.Spec})
		}
	}
	if o.from != "" {
		return chooseNamed(all, o.from)
	}
	left := slices.DeleteFunc(slices.Clone(all), func(c candidate) bool { return c.Argument > 0 })
	for _, preferred := range []func(candidate) bool{
		func(c candidate) bool { return slices.Contains(c.templates(), o.entrypoint) },
		func(c candidate) bool { return !c.IsTemplate() && c.Kind != workflow.CronKind },
		func(c candidate) bool { return c.Kind == workflow.CronKind },
		func(c candidate) bool { return c.spec.Entrypoint != "" },
	} {
		if slices.ContainsFunc(left, preferred) {
			left = slices.DeleteFunc(left, func(c candidate) bool { return !preferred(c) })
		}
	}
	switch {
	case len(all) == 0:
		return nil, fmt.Errorf("no workflow found in %s", firstPath)
	case len(left) == 0:
		return nil, fmt.Errorf("no workflow found in %s; name the workflow's file first", firstPath)
	case len(left) > 1 && left[0].Kind == workflow.Kind:
		return nil, left[1].Problem("", "this is a second workflow, after the one at %s; name the file of the one to run first",
			left[0].Place())
	case len(left) > 1:
		return nil, fmt.Errorf("%s has several things to run; choose one with --from%s", firstPath, stub.Choices("", references(left)))
	}
	return left[0].Document, nil
}

func references(candidates []candidate) (list []string) {
	for _, c := range candidates {
		if c.Name != "" {
			list = append(list, c.reference())
		}
	}
	return list
}

func chooseNamed(all []candidate, from string) (*manifestfile.Document, error) {
	kind, name, _ := strings.Cut(from, "/")
	kinds := map[string][]string{
		workflow.Kind: workflowNames, workflow.CronKind: cronNames,
		workflow.TemplateKind: templateNames, workflow.ClusterTemplateKind: clusterTemplateNames,
	}
	named := slices.DeleteFunc(slices.Clone(all), func(c candidate) bool {
		return c.Name != name || !slices.Contains(kinds[c.Kind], strings.ToLower(kind))
	})
	switch {
	case len(named) == 0:
		return nil, fmt.Errorf("--from %s: the files have no such KIND/NAME%s", from, stub.Choices(from, references(all)))
	case len(named) > 1:
		return nil, named[1].Problem("metadata.name", "%s is also defined at %s; name only one of the files", from, named[0].Place())
	}
	return named[0].Document, nil
}

// checkEntrypoint says which templates a template resource offers, if it is to start with none of them.
func checkEntrypoint(d *manifestfile.Document, entrypoint string) error {
	wf, ok := decodeRunnable(d)
	templates := candidate{d, &wf.Spec}.templates()
	switch {
	case !ok || len(templates) == 0:
	case entrypoint != "" && !slices.Contains(templates, entrypoint):
		return d.Problem("", "--entrypoint: there is no template %q%s", entrypoint, stub.Choices(entrypoint, templates))
	case entrypoint == "" && wf.Spec.Entrypoint == "" && d.IsTemplate():
		return d.Problem("", "%s %q has no entrypoint; choose a template with --entrypoint%s", d.Kind, d.Name, stub.Choices("", templates))
	}
	return nil
}
