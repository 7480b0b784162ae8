package client

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/tiphys-io/tiphys/internal/kube/apicall"
	"github.com/tiphys-io/tiphys/workflow"
)

// Objects reads and edits the objects of one of Argo's kinds, in one namespace or in all.
type Objects struct {
	api                 rest.Interface
	namespace, resource string
	// accept is the media type to ask of a list, or "" for whole objects.
	accept string
}

// In returns the objects of the same kind in another namespace, or with "" in all.
func (c *Objects) In(namespace string) *Objects {
	return &Objects{api: c.api, namespace: namespace, resource: c.resource, accept: c.accept}
}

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
	if err := result.Error(); err != nil {
		return nil, err
	}
	return result.Raw()
}

// Read returns one workflow as it is stored.
func (c *Objects) Read(ctx context.Context, name string) (*Stored, error) {
	data, err := send(ctx, c.scope(c.api.Get()).Name(name))
	if err != nil {
		return nil, err
	}
	return parseStored(data)
}

// Each visits the workflows that match a label selector, fetching a page at a time.
func (c *Objects) Each(ctx context.Context, selector string, visit func(*Stored)) error {
	return apicall.Pages(metav1.ListOptions{LabelSelector: selector}, func(opts metav1.ListOptions) (string, error) {
		page, err := c.page(ctx, &opts, visit)
		if err != nil {
			return "", err
		}
		return page.Continue, nil
	})
}

func (c *Objects) page(ctx context.Context, opts *metav1.ListOptions, visit func(*Stored)) (*metav1.ListMeta, error) {
	request := c.scope(c.api.Get()).VersionedParams(opts, metav1.ParameterCodec)
	data, err := send(ctx, request.SetHeader("Accept", cmp.Or(c.accept, runtime.ContentTypeJSON)))
	if err != nil {
		return nil, err
	}
	var list struct {
		Metadata metav1.ListMeta   `json:"metadata"`
		Items    []json.RawMessage `json:"items"`
	}
	if err := json.Unmarshal(data, &list); err != nil {
		return nil, fmt.Errorf("read the server's answer: %w", err)
	}
	for _, item := range list.Items {
		stored, err := parseStored(item)
		if err != nil {
			return nil, err
		}
		visit(stored)
	}
	return &list.Metadata, nil
}
