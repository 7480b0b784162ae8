// Package schedule holds the rules of a CronWorkflow: whether its own fields are
// valid, when its slots fall, and what it does next. A slot is a time that a schedule names.
// Like the engine, it has no client and no clock.
package schedule

import (
	"fmt"
	"slices"
	"strings"
	"time"

	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/tiphys-io/tiphys/internal/base/nearmiss"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
	"github.com/tiphys-io/tiphys/workflow/validate"
)

// MaxName leaves room for "-" and a slot's ten digits in a workflow's name.
const MaxName = 52

// Check returns the reasons why a CronWorkflow cannot run, or nil. It leaves spec.workflowSpec to CheckWorkflow.
func Check(cron *workflow.CronWorkflow) validate.Problems {
	_, problems := parseTimetable(cron)
	add := func(path, format string, args ...any) {
		problems = append(problems, validate.Problem{Field: path, Message: fmt.Sprintf(format, args...)})
	}
	if len(cron.Name) > MaxName {
		add("metadata.name", "has %d characters; the limit is %d, as each workflow adds its time to it", len(cron.Name), MaxName)
	}
	spec := &cron.Spec
	switch spec.ConcurrencyPolicy {
	case "", workflow.ConcurrencyAllow, workflow.ConcurrencyForbid, workflow.ConcurrencyReplace:
	default:
		add("spec.concurrencyPolicy", "%q is not Allow, Forbid or Replace", spec.ConcurrencyPolicy)
	}
	if spec.StartingDeadlineSeconds != nil && *spec.StartingDeadlineSeconds < 0 {
		add("spec.startingDeadlineSeconds", "must not be negative")
	}
	if err := checkVariables(tmpl.References(spec.When)); err != nil {
		add("spec.when", "%v", err)
	}
	if stop := spec.StopStrategy; stop != nil && strings.TrimSpace(stop.Expression) == "" {
		add(stopField, "is required")
	} else if stop != nil {
		if err := checkVariables(tmpl.ExpressionReferences(stop.Expression)); err != nil {
			add(stopField, "%v", err)
		}
	}
	for _, key := range []string{workflow.AnnotationConcurrencyGroup, workflow.AnnotationConcurrencyPolicy} {
		if _, misplaced := cron.Annotations[key]; misplaced {
			add("metadata.annotations."+key, "has no effect here; it belongs in spec.workflowMetadata.annotations")
		}
	}
	return append(problems, checkMetadata(spec.WorkflowMetadata)...)
}

// CheckWorkflow returns the reasons why a CronWorkflow's workflows could not run, or nil,
// with the fields named as in the CronWorkflow. The controller's defaults and the resources may be nil.
func CheckWorkflow(cron *workflow.CronWorkflow, defaults *workflow.Workflow, resources validate.Resources) validate.Problems {
	wf := Workflow(cron, time.Time{})
	wf.Name = "cron" // Check validates the real name.
	return validate.Review(wf, defaults, resources).Problems.InCron()
}

const stopField = "spec.stopStrategy.expression"

func checkVariables(references []tmpl.Reference, err error) error {
	for _, reference := range references {
		name := reference.Name
		isKey := strings.HasPrefix(name, labels+".") || strings.HasPrefix(name, annotations+".")
		if name != root && !slices.Contains(variableNames, name) && !isKey {
			return fmt.Errorf("unknown variable %q%s", name, nearmiss.Hint(name, slices.Values(variableNames)))
		}
	}
	return err
}

// checkMetadata finds what the API server would refuse at every slot.
func checkMetadata(meta *metav1.ObjectMeta) (problems validate.Problems) {
	if meta == nil {
		return nil
	}
	path := field.NewPath("spec", "workflowMetadata")
	for _, err := range slices.Concat(
		metavalidation.ValidateLabels(meta.Labels, path.Child("labels")),
		apivalidation.ValidateAnnotations(meta.Annotations, path.Child("annotations")),
		apivalidation.ValidateFinalizers(meta.Finalizers, path.Child("finalizers")),
	) {
		problems = append(problems, validate.Problem{Field: err.Field, Message: err.ErrorBody()})
	}
	// Sorted, so that map order cannot change a condition's message.
	slices.SortFunc(problems, func(a, b validate.Problem) int { return strings.Compare(a.String(), b.String()) })
	return problems
}
