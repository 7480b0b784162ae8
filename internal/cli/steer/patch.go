package steer

import (
	"context"
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/workflow"
)

// Each patch holds the object's UID, so that it cannot reach another that has taken the name.
// The objects are those of its namespace, and for all but Shutdown may be CronWorkflows.

// Annotate sets one annotation.
func Annotate(ctx context.Context, objects *client.Objects, wf *workflow.Workflow, key, value string) error {
	annotations, _ := json.Marshal(map[string]string{key: value}) // Strings always marshal.
	return objects.Edit(ctx, wf.Name, fmt.Appendf(nil, `{"metadata": {"uid": %q, "annotations": %s}}`, wf.UID, annotations))
}

// Suspends reports whether a value of the annotation suspends a workflow by itself.
func Suspends(value string) bool {
	wf := workflow.Workflow{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{workflow.AnnotationSuspended: value}}}
	return wf.IsSuspended()
}

// Resume ends both kinds of suspension. It leaves "suspend: false" alone, since a GitOps tool would see its removal as drift.
func Resume(ctx context.Context, objects *client.Objects, wf *workflow.Workflow) error {
	var spec string
	if wf.Spec.Suspend != nil && *wf.Spec.Suspend {
		spec = `, "spec": {"suspend": null}`
	}
	patch := fmt.Appendf(nil, `{"metadata": {"uid": %q, "annotations": {%q: null}}%s}`, wf.UID, workflow.AnnotationSuspended, spec)
	return objects.Edit(ctx, wf.Name, patch)
}

// Shutdown stops or terminates a workflow.
func Shutdown(ctx context.Context, objects *client.Objects, wf *workflow.Workflow, strategy workflow.ShutdownStrategy) error {
	return objects.Edit(ctx, wf.Name, fmt.Appendf(nil, `{"metadata": {"uid": %q}, "spec": {"shutdown": %q}}`, wf.UID, strategy))
}
