// Package client reads and writes workflows for the CLI and for tests: as they are stored through
// Objects, and typed through Workflows. Every workflow that it decodes has its kind set and its nodes expanded.
package client

import (
	"context"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/gentype"
	"k8s.io/client-go/rest"

	"github.com/tiphys-io/tiphys/workflow"
)

// Workflows reads and writes the workflows of one namespace.
type Workflows struct {
	*Objects
	typed *gentype.ClientWithList[*workflow.Workflow, *workflow.WorkflowList]
}

// New returns a client for a namespace, or with "" one that lists them all.
func New(config *rest.Config, namespace string) (*Workflows, error) {
	scheme := runtime.NewScheme()
	if err := workflow.AddToScheme(scheme); err != nil {
		return nil, err
	}
	config = rest.CopyConfig(config)
	config.GroupVersion, config.APIPath = &workflow.GroupVersion, "/apis"
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeJSON, runtime.ContentTypeJSON
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	api, err := rest.RESTClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("set up the workflow client: %w", err)
	}
	objects := &Objects{api: api, namespace: namespace, resource: workflow.Resource}
	return &Workflows{objects, gentype.NewClientWithList(workflow.Resource, api, runtime.NewParameterCodec(scheme), namespace,
		func() *workflow.Workflow { return &workflow.Workflow{} },
		func() *workflow.WorkflowList { return &workflow.WorkflowList{} },
	)}, nil
}

// Create submits a manifest as JSON, so that fields which our types lack survive.
func (c *Workflows) Create(ctx context.Context, manifest []byte) (*workflow.Workflow, error) {
	wf := &workflow.Workflow{}
	err := c.post().SetHeader("Content-Type", runtime.ContentTypeJSON).Body(manifest).Do(ctx).Into(wf)
	return expanded(wf, err)
}

// Get reads one workflow.
func (c *Workflows) Get(ctx context.Context, name string) (*workflow.Workflow, error) {
	return expanded(c.typed.Get(ctx, name, metav1.GetOptions{}))
}

// List reads the workflows that opts selects.
func (c *Workflows) List(ctx context.Context, opts metav1.ListOptions) (*workflow.WorkflowList, error) {
	list, err := c.typed.List(ctx, opts)
	if err != nil {
		return nil, err
	}
	for i := range list.Items {
		if _, err := expanded(&list.Items[i], nil); err != nil {
			return nil, err
		}
	}
	return list, nil
}

// Update replaces a workflow, status included. Unlike Patch, it drops unknown fields.
func (c *Workflows) Update(ctx context.Context, wf *workflow.Workflow) (*workflow.Workflow, error) {
	return expanded(c.typed.Update(ctx, wf, metav1.UpdateOptions{}))
}

// Patch applies a JSON merge patch.
func (c *Workflows) Patch(ctx context.Context, name string, patch []byte) (*workflow.Workflow, error) {
	return expanded(c.typed.Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{}))
}

// Delete deletes a workflow.
func (c *Workflows) Delete(ctx context.Context, name string, opts metav1.DeleteOptions) error {
	return c.typed.Delete(ctx, name, opts)
}

// Watch shows done a workflow's current state and later ones, until it returns true,
// and returns that state. States may be skipped or repeated. Deletion ends it with NotFound.
func (c *Workflows) Watch(ctx context.Context, name string, done func(*workflow.Workflow) bool) (*workflow.Workflow, error) {
	for {
		wf, err := c.Get(ctx, name)
		if err != nil || done(wf) {
			return wf, err
		}
		if wf, err = c.watchFrom(ctx, wf, done); wf != nil || err != nil {
			return wf, err
		}
		time.Sleep(rewatchPause)
	}
}

// rewatchPause keeps a watch that ends at once from spinning.
const rewatchPause = 100 * time.Millisecond

// watchFrom returns nil when only a fresh read can tell what happened next.
func (c *Workflows) watchFrom(ctx context.Context, from *workflow.Workflow, done func(*workflow.Workflow) bool) (*workflow.Workflow, error) {
	// A quiet workflow's own version may be too old to watch from, so the server picks the start.
	events, err := c.typed.Watch(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", from.Name).String()})
	if err != nil {
		return nil, err
	}
	defer events.Stop()
	// A deletion just before the watch began would bring no event at all.
	if _, err := c.typed.Get(ctx, from.Name, metav1.GetOptions{}); err != nil {
		return nil, err
	}
	for event := range events.ResultChan() {
		wf, ok := event.Object.(*workflow.Workflow)
		if !ok || event.Type == watch.Deleted {
			break
		}
		if wf, err = expanded(wf, nil); err != nil || done(wf) {
			return wf, err
		}
	}
	return nil, ctx.Err()
}

func expanded(wf *workflow.Workflow, err error) (*workflow.Workflow, error) {
	if err != nil {
		return nil, err
	}
	if err := wf.Status.Expand(); err != nil {
		return nil, fmt.Errorf("workflow %s: %w", wf.Name, err)
	}
	wf.SetGroupVersionKind(workflow.GroupVersion.WithKind(workflow.Kind))
	return wf, nil
}
