package annotated

import (
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/internal/base/nearmiss"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// maxGroupName keeps a name, however it is quoted, within the length of a message.
const maxGroupName = 400

// GroupKeys are the annotations of a concurrency group.
var GroupKeys = []string{workflow.AnnotationConcurrencyGroup, workflow.AnnotationConcurrencyPolicy}

var groupPolicies = []string{string(workflow.GroupQueue), string(workflow.GroupReplace), string(workflow.GroupSkip)}

// ParseGroup reads the two annotations of a concurrency group. The name is "" if there are none.
// A value that still has a tag is not judged. An error is an *Error.
func ParseGroup(annotations map[string]string) (name string, policy workflow.GroupPolicy, err error) {
	r := reader{annotations: annotations}
	name, named := annotations[workflow.AnnotationConcurrencyGroup]
	switch {
	case !named || tmpl.HasTag(name):
	case strings.TrimSpace(name) == "":
		r.fail(workflow.AnnotationConcurrencyGroup, "the group's name is empty")
	case len(name) > maxGroupName:
		r.fail(workflow.AnnotationConcurrencyGroup, "the group's name has %d bytes; the limit is %d", len(name), maxGroupName)
	}
	value, given := annotations[workflow.AnnotationConcurrencyPolicy]
	switch {
	case !given:
		value = string(workflow.GroupQueue)
	case !tmpl.HasTag(value) && !slices.Contains(groupPolicies, value):
		r.fail(workflow.AnnotationConcurrencyPolicy, "%.80q is not queue, replace or skip%s",
			value, nearmiss.Hint(value, slices.Values(groupPolicies)))
	case !named:
		r.fail(workflow.AnnotationConcurrencyPolicy, "needs %s, the group that it applies to", workflow.AnnotationConcurrencyGroup)
	}
	return name, workflow.GroupPolicy(value), r.err
}
