package prepare

import (
	"errors"
	"fmt"

	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/halt"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/jsontext"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/state"
	"github.com/tiphys-io/tiphys/workflow/engine/platform"
	"github.com/tiphys-io/tiphys/workflow/validate"
)

// CheckRestrictions says how the workflow's own spec goes against the controller's templateReferencing, if it does.
func CheckRestrictions(s *state.State) error {
	mode, own := s.Settings.TemplateReferencing, &s.Workflow.Stored.Spec
	if mode == "" {
		return nil
	}
	if own.WorkflowTemplateRef == nil {
		return fmt.Errorf("spec.workflowTemplateRef is required, since the controller's templateReferencing is %s", mode)
	}
	return validate.Restricted(own, mode)
}

// AbortIfTemplateChanged ends a Secure workflow whose template resource is no longer what it started with.
// One that is deleted or aborting is ending already, and its steps may be shutting down safely.
func AbortIfTemplateChanged(s *state.State) {
	wf := s.Workflow
	if s.Settings.TemplateReferencing != platform.ReferencingSecure || !wf.FromTemplate() ||
		wf.Starting || wf.Status.Phase.Finished() || wf.Deleting() || halt.Aborting(wf) != nil {
		return
	}
	switch spec, err := mergedSpec(s, s.Settings.Defaults); { // under restrictions, a namespace's defaults have no templates
	case errors.Is(err, facts.ErrPending):
	case err != nil:
		halt.AbortSafely(wf, s.Facts.Pods, err.Error())
	case jsontext.Encode(spec.Templates) != jsontext.Encode(wf.Spec.Templates):
		ref := spec.WorkflowTemplateRef
		const message = "%s %q has changed since the workflow started, which templateReferencing %s forbids"
		halt.AbortSafely(wf, s.Facts.Pods, fmt.Sprintf(message, ref.Kind(), ref.Name, platform.ReferencingSecure))
	}
}
