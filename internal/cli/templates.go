package cli

import (
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/validate"
)

// templateResources reads each template resource once. One that we may not read is left for the controller to judge.
func templateResources(f *finder, namespace string) validate.Resources {
	type answer struct {
		resource *workflow.WorkflowTemplate
		err      error
	}
	read := func(ref workflow.WorkflowTemplateRef) (a answer) {
		objects := f.workflows.Templates(ref.ClusterScope)
		if !ref.ClusterScope {
			objects = objects.In(namespace)
		}
		switch stored, err := objects.Read(f.ctx, ref.Name); {
		case apierrors.IsNotFound(err):
			a.err = f.explainNotFound(objects, ref.Name, err)
		case err == nil:
			if wf, wrong, _ := validate.Decode(stored.JSON); wrong == nil {
				a.resource = &workflow.WorkflowTemplate{TypeMeta: wf.TypeMeta, ObjectMeta: wf.ObjectMeta, Spec: wf.Spec}
			}
		}
		return a
	}
	answers := map[workflow.WorkflowTemplateRef]answer{}
	return func(ref workflow.WorkflowTemplateRef) (*workflow.WorkflowTemplate, error) {
		if _, known := answers[ref]; !known {
			answers[ref] = read(ref)
		}
		return answers[ref].resource, answers[ref].err
	}
}
