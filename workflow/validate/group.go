package validate

import (
	"errors"
	"strings"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/annotated"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
	"github.com/tiphys-io/tiphys/workflow/internal/variable"
)

// checkGroup checks the concurrency group, as it will be once spec.workflowMetadata is applied to the workflow's annotations.
func (c *checker) checkGroup(annotations map[string]string) {
	var values map[string]string
	for _, key := range annotated.GroupKeys {
		text, present := annotations[key]
		if metadata := c.spec.WorkflowMetadata; metadata != nil {
			if added, ok := metadata.Annotations[key]; ok {
				text, present = added, true
			}
		}
		if present {
			c.checkKnownAtStart(c.annotationField(key), text)
			lazymap.Set(&values, key, c.withParameters(text))
		}
	}
	if _, named := values[workflow.AnnotationConcurrencyGroup]; c.partial && !named {
		lazymap.Set(&values, workflow.AnnotationConcurrencyGroup, "any") // each workflow may name its own
	}
	_, _, err := annotated.ParseGroup(values)
	if bad, ok := errors.AsType[*annotated.Error](err); ok {
		c.add(c.annotationField(bad.Key), "%s", bad.Message)
	}
}

// checkKnownAtStart refuses the tags that have no value before a workflow starts.
func (c *checker) checkKnownAtStart(field, text string) {
	references, err := tmpl.References(text)
	if err != nil {
		c.add(field, "%v", err)
		return
	}
	for _, r := range references {
		if root, _, _ := strings.Cut(r.Name, "."); root != "workflow" || variable.IsChanging(r.Name) {
			c.add(field, "%s is not known before the workflow starts; use its parameters, labels or annotations", r.Name)
			return
		}
	}
	(&scope{checker: c}).checkText(field, text)
}
