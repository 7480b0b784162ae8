package client

import (
	"context"
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

// Submit creates a workflow. With dryRun the server stores nothing.
func (c *Objects) Submit(ctx context.Context, manifest []byte, dryRun bool) (*Stored, error) {
	// No retries: a create that timed out may have succeeded, and a second one would get another generated name.
	return write(ctx, c.scope(c.api.Post()).MaxRetries(0), manifest, dryRun)
}

// Replace stores the result of Edited. It fails with a conflict if the workflow has changed since it was read.
func (c *Objects) Replace(ctx context.Context, name string, manifest []byte, dryRun bool) (*Stored, error) {
	return write(ctx, c.scope(c.api.Put()).Name(name), manifest, dryRun)
}

func write(ctx context.Context, request *rest.Request, manifest []byte, dryRun bool) (*Stored, error) {
	if dryRun {
		request = request.Param("dryRun", metav1.DryRunAll)
	}
	data, err := send(ctx, request.SetHeader("Content-Type", runtime.ContentTypeJSON).Body(manifest))
	if err != nil {
		return nil, err
	}
	return parseStored(data)
}

// Edit applies a JSON merge patch.
func (c *Objects) Edit(ctx context.Context, name string, patch []byte) error {
	_, err := send(ctx, c.scope(c.api.Patch(types.MergePatchType)).Name(name).Body(patch))
	return err
}

// Remove deletes the workflow with that UID. It returns the workflow if finalizers keep it, and nil if it is gone.
func (c *Objects) Remove(ctx context.Context, wf *metav1.ObjectMeta, cascade metav1.DeletionPropagation) (*Stored, error) {
	options := metav1.DeleteOptions{PropagationPolicy: &cascade, Preconditions: &metav1.Preconditions{UID: &wf.UID}}
	body, err := json.Marshal(options)
	if err != nil {
		return nil, err
	}
	remaining, err := write(ctx, c.scope(c.api.Delete()).Name(wf.Name), body, false)
	// For a workflow that is gone the answer is a Status, which has no finalizers.
	if err != nil || len(remaining.Summary.Finalizers) == 0 {
		return nil, err
	}
	return remaining, nil
}
