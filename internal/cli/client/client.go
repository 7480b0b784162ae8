// Package client reads and writes workflows, and Argo's other kinds, as the JSON that the API server stores.
// So an object that does not fit our types can still be listed and deleted, and unknown fields survive an edit.
package client

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/tiphys-io/tiphys/internal/kube/apicall"
	"github.com/tiphys-io/tiphys/internal/kube/offload"
	"github.com/tiphys-io/tiphys/workflow"
)

// New returns the workflows of a namespace, or with "" of all.
func New(config *rest.Config, namespace string) (*Objects, error) {
	scheme := runtime.NewScheme()
	if err := workflow.AddToScheme(scheme); err != nil {
		return nil, err
	}
	history := &History{config: config}
	config = rest.CopyConfig(config)
	config.GroupVersion = &workflow.GroupVersion
	config.APIPath = "/apis"
	config.ContentType, config.AcceptContentTypes = runtime.ContentTypeJSON, runtime.ContentTypeJSON
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	api, err := rest.RESTClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("set up the workflow client: %w", err)
	}
	nodes := &offloaded{client: offload.Client{API: api}, history: history}
	return &Objects{api: api, namespace: namespace, resource: workflow.Resource, offloaded: nodes}, nil
}

// Objects reads and edits the objects of one of Argo's kinds, in one namespace or in all.
type Objects struct {
	api                 rest.Interface
	namespace, resource string
	// accept is the media type to ask of a list, or "" for whole objects.
	accept    string
	offloaded *offloaded
}

// In returns the objects of the same kind in another namespace, or with "" in all.
func (c *Objects) In(namespace string) *Objects {
	return &Objects{api: c.api, namespace: namespace, resource: c.resource, accept: c.accept, offloaded: c.offloaded}
}

// API returns the REST client of Argo's API group.
func (c *Objects) API() rest.Interface { return c.api }

// Namespace is "" for all, and for a kind that has none.
func (c *Objects) Namespace() string { return c.namespace }

// Metadata returns the same objects, whose lists then carry nothing but metadata.
func (c *Objects) Metadata() *Objects {
	const accept = runtime.ContentTypeJSON + ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1," + runtime.ContentTypeJSON
	return &Objects{api: c.api, namespace: c.namespace, resource: c.resource, accept: accept}
}

// Templates returns the WorkflowTemplates of the same namespace, or the ClusterWorkflowTemplates.
func (c *Objects) Templates(clusterScope bool) *Objects {
	if clusterScope {
		return &Objects{api: c.api, resource: workflow.ClusterTemplateResource}
	}
	return &Objects{api: c.api, namespace: c.namespace, resource: workflow.TemplateResource}
}

// Crons returns the CronWorkflows of the same namespace. A Summary fits them too, since their fields have the same names.
func (c *Objects) Crons() *Objects {
	return &Objects{api: c.api, namespace: c.namespace, resource: workflow.CronResource}
}

func (c *Objects) scope(request *rest.Request) *rest.Request {
	return request.NamespaceIfScoped(c.namespace, c.namespace != metav1.NamespaceAll).Resource(c.resource)
}

// send differs from DoRaw in that its error has the server's own message.
func send(ctx context.Context, request *rest.Request) ([]byte, error) {
	result := request.Do(ctx)
	body, _ := result.Raw()
	return body, result.Error()
}

// Read returns one workflow as it is stored.
func (c *Objects) Read(ctx context.Context, name string) (*Stored, error) {
	data, err := send(ctx, c.scope(c.api.Get()).Name(name))
	if err != nil {
		return nil, err
	}
	return c.parseStored(data)
}

// Each visits the workflows that match a label selector, fetching a page at a time.
func (c *Objects) Each(ctx context.Context, selector string, visit func(*Stored)) error {
	return apicall.Pages(metav1.ListOptions{LabelSelector: selector}, func(opts metav1.ListOptions) (string, error) {
		page, err := c.page(ctx, &opts, visit)
		return page.Continue, err
	})
}

func (c *Objects) page(ctx context.Context, opts *metav1.ListOptions, visit func(*Stored)) (metav1.ListMeta, error) {
	request := c.scope(c.api.Get()).VersionedParams(opts, metav1.ParameterCodec)
	data, err := send(ctx, request.SetHeader("Accept", cmp.Or(c.accept, runtime.ContentTypeJSON)))
	if err != nil {
		return metav1.ListMeta{}, err
	}
	var list struct {
		Metadata metav1.ListMeta   `json:"metadata"`
		Items    []json.RawMessage `json:"items"`
	}
	if err := json.Unmarshal(data, &list); err != nil {
		return metav1.ListMeta{}, fmt.Errorf("read the server's answer: %w", err)
	}
	for _, item := range list.Items {
		stored, err := c.parseStored(item)
		if err != nil {
			return metav1.ListMeta{}, err
		}
		visit(stored)
	}
	return list.Metadata, nil
}

// Submit creates a workflow. With dryRun the server stores nothing.
func (c *Objects) Submit(ctx context.Context, manifest []byte, dryRun bool) (*Stored, error) {
	// No retries: a create that timed out may have succeeded, and a second one would get another generated name.
	return c.write(ctx, c.scope(c.api.Post()).MaxRetries(0), manifest, dryRun)
}

// Replace stores the result of Edited. It fails with a conflict if the workflow has changed since it was read.
func (c *Objects) Replace(ctx context.Context, name string, manifest []byte, dryRun bool) (*Stored, error) {
	return c.write(ctx, c.scope(c.api.Put()).Name(name), manifest, dryRun)
}

func (c *Objects) write(ctx context.Context, request *rest.Request, manifest []byte, dryRun bool) (*Stored, error) {
	if dryRun {
		request = request.Param("dryRun", metav1.DryRunAll)
	}
	data, err := send(ctx, request.SetHeader("Content-Type", runtime.ContentTypeJSON).Body(manifest))
	if err != nil {
		return nil, err
	}
	return c.parseStored(data)
}

// Edit applies a JSON merge patch.
func (c *Objects) Edit(ctx context.Context, name string, patch []byte) error {
	return c.scope(c.api.Patch(types.MergePatchType)).Name(name).Body(patch).Do(ctx).Error()
}

// Remove deletes the workflow with that UID. It returns the workflow if finalizers keep it, and nil if it is gone.
func (c *Objects) Remove(ctx context.Context, wf *metav1.ObjectMeta, cascade metav1.DeletionPropagation) (*Stored, error) {
	options := metav1.DeleteOptions{PropagationPolicy: &cascade, Preconditions: &metav1.Preconditions{UID: &wf.UID}}
	body, _ := json.Marshal(options) // Strings always marshal.
	remaining, err := c.write(ctx, c.scope(c.api.Delete()).Name(wf.Name), body, false)
	// For a workflow that is gone the answer is a Status, which has no finalizers.
	if err != nil || len(remaining.Summary.Finalizers) == 0 {
		return nil, err
	}
	return remaining, nil
}
