package validate

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/defaults"
)

// NamespaceDefaults checks a namespace's defaults, and returns them laid over the controller's, which may be nil.
// Whoever writes them is no more trusted than the namespace's authors, so the same restrictions apply.
func NamespaceDefaults(own, under *workflow.Workflow, templateReferencing string) (*workflow.Workflow, error) {
	if err := checkDefaults(own); err != nil {
		return nil, err
	}
	if templateReferencing != "" {
		if err := Restricted(&own.Spec, templateReferencing); err != nil {
			return nil, err
		}
	}
	if under == nil {
		return own, nil
	}
	spec, err := defaults.MergeSpec(&own.Spec, &under.Spec)
	if err != nil {
		return nil, err
	}
	meta := metav1.ObjectMeta{
		Labels: defaults.Union(own.Labels, under.Labels), Annotations: defaults.Union(own.Annotations, under.Annotations),
	}
	return &workflow.Workflow{ObjectMeta: meta, Spec: *spec}, nil
}

// checkDefaults finds what no workflow could take from defaults.
func checkDefaults(wf *workflow.Workflow) error {
	others := wf.ObjectMeta
	others.Labels, others.Annotations = nil, nil
	switch spec := &wf.Spec; {
	case !reflect.ValueOf(others).IsZero():
		return errors.New("metadata may have only labels and annotations")
	case metav1.HasLabel(wf.ObjectMeta, workflow.LabelInstanceID):
		return fmt.Errorf("the label %s would give a workflow that has started to another controller", workflow.LabelInstanceID)
	case spec.WorkflowTemplateRef != nil || spec.Suspend != nil || spec.Shutdown != "":
		return errors.New("only a workflow itself may set spec.workflowTemplateRef, spec.suspend and spec.shutdown")
	}
	path := field.NewPath("metadata")
	faults := append(metavalidation.ValidateLabels(wf.Labels, path.Child("labels")),
		apivalidation.ValidateAnnotations(wf.Annotations, path.Child("annotations"))...)
	if len(faults) == 0 {
		return nil
	}
	// The same one each time, whatever the order of the maps.
	return slices.MinFunc(faults, func(a, b *field.Error) int { return strings.Compare(a.Error(), b.Error()) })
}
