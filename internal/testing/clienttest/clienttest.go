// Package clienttest is a typed client of workflows, for tests.
// Every workflow that it returns has its kind set and its nodes expanded.
package clienttest

import (
	"context"
	"encoding/json"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/gentype"
	"k8s.io/client-go/rest"

	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/internal/kube/offload"
	"github.com/tiphys-io/tiphys/workflow"
)

// Workflows reads and writes the workflows of one namespace.
type Workflows struct {
	*client.Objects
	typed *TypedClient
}

// New returns a client for a namespace, or with "" one that lists them all.
func New(config *rest.Config, namespace string) (*Workflows, error) {
	objects, err := client.New(config, namespace)
	if err != nil {
		return nil, err
	}
	return &Workflows{objects, gentype.NewClientWithList(workflow.Resource, objects.API(), metav1.ParameterCodec, namespace,
		func() *workflow.Workflow { return &workflow.Workflow{} },
		func() *workflow.WorkflowList { return &workflow.WorkflowList{} },
	)}, nil
}

// TypedClient is client-go's, and leaves workflows as they are stored.
type TypedClient = gentype.ClientWithList[*workflow.Workflow, *workflow.WorkflowList]

// Typed returns that client for a namespace.
func Typed(config *rest.Config, namespace string) (*TypedClient, error) {
	workflows, err := New(config, namespace)
	if err != nil {
		return nil, err
	}
	return workflows.typed, nil
}

// Create submits a manifest as JSON, so that fields which our types lack survive.
func (c *Workflows) Create(ctx context.Context, manifest []byte) (*workflow.Workflow, error) {
	stored, err := c.Submit(ctx, manifest, false)
	if err != nil {
		return nil, err
	}
	wf := &workflow.Workflow{}
	return c.expanded(ctx)(wf, json.Unmarshal(stored.JSON, wf))
}

// Get reads one workflow.
func (c *Workflows) Get(ctx context.Context, name string) (*workflow.Workflow, error) {
	return c.expanded(ctx)(c.typed.Get(ctx, name, metav1.GetOptions{}))
}

// List reads the workflows that opts selects.
func (c *Workflows) List(ctx context.Context, opts metav1.ListOptions) (*workflow.WorkflowList, error) {
	list, err := c.typed.List(ctx, opts)
	if err != nil {
		return nil, err
	}
	for i := range list.Items {
		if _, err := c.expanded(ctx)(&list.Items[i], nil); err != nil {
			return nil, err
		}
	}
	return list, nil
}

// Update replaces a workflow, status included. Unlike Patch, it drops unknown fields.
func (c *Workflows) Update(ctx context.Context, wf *workflow.Workflow) (*workflow.Workflow, error) {
	return c.expanded(ctx)(c.typed.Update(ctx, wf, metav1.UpdateOptions{}))
}

// Patch applies a JSON merge patch.
func (c *Workflows) Patch(ctx context.Context, name string, patch []byte) (*workflow.Workflow, error) {
	return c.expanded(ctx)(c.typed.Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{}))
}

// Delete deletes a workflow.
func (c *Workflows) Delete(ctx context.Context, name string, opts metav1.DeleteOptions) error {
	return c.typed.Delete(ctx, name, opts)
}

// Watch is Follow from the current state on, and returns the state that done accepts. Deletion ends it with NotFound.
func (c *Workflows) Watch(ctx context.Context, name string, done func(*workflow.Workflow) bool) (*workflow.Workflow, error) {
	current, err := c.Read(ctx, name)
	if err != nil {
		return nil, err
	}
	var (
		last       *workflow.Workflow
		unreadable error
		ended      bool
	)
	ends := func(state *client.Stored) bool {
		last, unreadable = state.Decode(ctx)
		ended = unreadable != nil || done(last)
		return ended
	}
	if !ends(current) {
		if err := c.Follow(ctx, &current.Summary.ObjectMeta, ends); err != nil {
			return nil, err
		}
	}
	if !ended {
		return nil, apierrors.NewNotFound(workflow.GroupVersion.WithResource(workflow.Resource).GroupResource(), name)
	}
	return last, unreadable
}

// expanded returns the function that completes the result of a call.
func (c *Workflows) expanded(ctx context.Context) func(*workflow.Workflow, error) (*workflow.Workflow, error) {
	return func(wf *workflow.Workflow, err error) (*workflow.Workflow, error) {
		if err != nil {
			return nil, err
		}
		if err := (offload.Client{API: c.API()}).Expand(ctx, wf); err != nil {
			return nil, fmt.Errorf("workflow %s: %w", wf.Name, err)
		}
		wf.SetGroupVersionKind(workflow.GroupVersion.WithKind(workflow.Kind))
		return wf, nil
	}
}
