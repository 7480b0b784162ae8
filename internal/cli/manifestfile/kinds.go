package manifestfile

import (
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/internal/base/nearmiss"
	"github.com/tiphys-io/tiphys/workflow"
)

// eventBindingKind is read by Argo's server, and by no controller.
const eventBindingKind = "WorkflowEventBinding"

// kinds are those that users of Argo Workflows write. Argo CD, Events and
// Rollouts share the API group, and their kinds are ignored.
var kinds = []string{workflow.Kind, workflow.TemplateKind, workflow.ClusterTemplateKind, workflow.CronKind, eventBindingKind}

// IsArgo reports whether the document is, or is plainly meant to be, a workflow, a
// template resource or a CronWorkflow. Set.Check says what is wrong with it, if anything.
func (d *Document) IsArgo() bool {
	group, _, _ := strings.Cut(d.APIVersion, "/")
	ourGroup := strings.Contains(group, "argo")
	otherGroup := !ourGroup && strings.Contains(group, ".")
	switch {
	case d.Kind == eventBindingKind:
		return false
	case slices.Contains(kinds, d.Kind) && !otherGroup:
		return true
	case ourGroup && (d.Kind == "" || nearmiss.Closest(d.Kind, slices.Values(kinds)) != ""):
		return true
	}
	spec := child(d.root, "spec")
	return child(spec, "entrypoint") != nil && child(spec, "templates") != nil
}

// IsTemplate reports whether the document is a WorkflowTemplate or a ClusterWorkflowTemplate.
func (d *Document) IsTemplate() bool {
	return (d.Kind == workflow.TemplateKind || d.Kind == workflow.ClusterTemplateKind) && d.IsArgo()
}

func (d *Document) checkType() Problems {
	switch want := workflow.GroupVersion.String(); {
	case d.Kind == "":
		return Problems{d.Problem("kind", "is required; want %s", workflow.Kind)}
	case types[d.Kind] == nil:
		return Problems{d.Problem("kind", "%q is not a kind of workflow%s", d.Kind, nearmiss.Hint(d.Kind, slices.Values(kinds)))}
	case d.APIVersion == "":
		return Problems{d.Problem("apiVersion", "is required; want %s", want)}
	case d.APIVersion != want:
		return Problems{d.Problem("apiVersion", "want %s, not %q", want, d.APIVersion)}
	}
	return nil
}
