package controller

import (
	"bytes"

	"github.com/tiphys-io/tiphys/controller/internal/stored"
)

// vetted returns a workflow as far as it may be believed. Whoever creates one writes its status too.
//
// Under workflowRestrictions that status is dropped, since it could freeze templates of the author's own. Otherwise its
// nodes are kept, which is how a workflow comes back from a backup, but it must queue for its locks and its place like any other.
func (r *reconciler) vetted(obj *stored.Object) (*stored.Object, error) {
	switch {
	case !obj.AsSubmitted():
		return obj, nil
	case r.settings.get().WorkflowRestrictions.TemplateReferencing != "":
		return obj.Unstarted()
	case obj.HasProgress() && (r.mayQueue(obj) || bytes.Contains(obj.Status, mentionOfLocks)):
		return obj.Unadmitted()
	}
	return obj, nil
}
