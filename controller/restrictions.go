package controller

import "github.com/tiphys-io/tiphys/controller/internal/stored"

// vetted returns a workflow as far as it may be believed. Whoever creates one writes its status too,
// and so could freeze templates of their own in it, which workflowRestrictions are there to prevent.
// Without restrictions a status is believed, since that is how a workflow comes back from a backup.
func (r *reconciler) vetted(obj *stored.Object) (*stored.Object, error) {
	if r.settings.get().WorkflowRestrictions.TemplateReferencing == "" || !obj.AsSubmitted() {
		return obj, nil
	}
	return obj.Unstarted()
}
