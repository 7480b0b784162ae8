package annotated

import (
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// OnDelete is a workflow's cleanup on deletion.
type OnDelete struct {
	Template string
	// Exec runs the template's command in the target's pod, not in a pod of its own.
	Exec bool
	// Target is a template. Without Exec, it serves where new pods are refused.
	Target string
	// Container is in the target's pod, and defaults to main.
	Container string
	// Timeout is zero for no limit.
	Timeout time.Duration
}

// WantsCleanup reports whether a workflow's annotations ask for a cleanup, even one that is not valid.
func WantsCleanup(annotations map[string]string) bool {
	_, present := annotations[workflow.AnnotationOnDelete]
	return present
}

// ParseOnDelete reads a workflow's annotations. It returns nil if they name no
// cleanup template, whatever else they say. An error is an *Error.
func ParseOnDelete(annotations map[string]string) (*OnDelete, error) {
	name, present := annotations[workflow.AnnotationOnDelete]
	if !present {
		return nil, nil
	}
	r := reader{annotations: annotations}
	if name == "" || tmpl.HasTag(name) {
		r.fail(workflow.AnnotationOnDelete, "must be the name of a template%s", hint(name))
	}
	o := &OnDelete{Template: name}
	o.Exec = r.choose(workflow.AnnotationOnDeleteMode, workflow.OnDeleteInPod, workflow.OnDeleteByExec)
	o.Target, o.Container = r.target(workflow.AnnotationOnDeleteTarget)
	if o.Exec && o.Target == "" {
		r.fail(workflow.AnnotationOnDeleteMode, "%s needs %s, the template in whose pod the cleanup runs",
			workflow.OnDeleteByExec, workflow.AnnotationOnDeleteTarget)
	}
	o.Timeout = r.timeout(workflow.AnnotationOnDeleteTimeout)
	if r.err != nil {
		return nil, r.err
	}
	return o, nil
}

func (r *reader) target(key string) (template, container string) {
	value, present := r.annotations[key]
	template, container, named := strings.Cut(value, "/")
	if !named {
		container = workflow.MainContainer
	}
	if present && (template == "" || tmpl.HasTag(template) || len(validation.IsDNS1123Label(container)) > 0) {
		r.fail(key, "%.80q is not <template> or <template>/<container>%s", value, hint(value))
	}
	return template, container
}
