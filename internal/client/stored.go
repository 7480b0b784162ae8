package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	kjson "sigs.k8s.io/json"

	"github.com/tiphys-io/tiphys/internal/apicall"
	"github.com/tiphys-io/tiphys/workflow"
)

// Stored is a workflow as the server holds it. The server checks only its metadata, so
// the rest may not fit our types, and it must still be possible to list and delete it.
type Stored struct {
	JSON json.RawMessage
	// Summary has the metadata, spec.suspend and spec.shutdown, and the status's phase, times,
	// progress, message, conditions and locks. A field of the wrong type is left empty.
	Summary *workflow.Workflow
}

func parseStored(data []byte) (*Stored, error) {
	var head struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
		Spec     struct {
			Suspend  *bool                     `json:"suspend"`
			Shutdown workflow.ShutdownStrategy `json:"shutdown"`
		} `json:"spec"`
		Status struct {
			Phase           workflow.Phase                  `json:"phase"`
			Progress        string                          `json:"progress"`
			Message         string                          `json:"message"`
			Conditions      []workflow.Condition            `json:"conditions"`
			Synchronization *workflow.SynchronizationStatus `json:"synchronization"`
			StartedAt       string                          `json:"startedAt"`
			FinishedAt      string                          `json:"finishedAt"`
		} `json:"status"`
	}
	err := kjson.UnmarshalCaseSensitivePreserveInts(data, &head)
	if _, skipped := errors.AsType[*json.UnmarshalTypeError](err); err != nil && !skipped {
		return nil, fmt.Errorf("read the server's answer: %w", err)
	}
	status := &head.Status
	return &Stored{JSON: data, Summary: &workflow.Workflow{
		ObjectMeta: head.Metadata,
		Spec:       workflow.Spec{Suspend: head.Spec.Suspend, Shutdown: head.Spec.Shutdown},
		Status: workflow.Status{
			Phase: status.Phase, Progress: status.Progress, Message: status.Message, Conditions: status.Conditions,
			Synchronization: status.Synchronization, StartedAt: timeOrZero(status.StartedAt), FinishedAt: timeOrZero(status.FinishedAt),
		},
	}}, nil
}

func timeOrZero(text string) metav1.Time {
	parsed, _ := time.Parse(time.RFC3339, text) // Decode reports it.
	return metav1.NewTime(parsed)
}

// Decode returns the whole workflow.
func (s *Stored) Decode() (*workflow.Workflow, error) {
	wf := &workflow.Workflow{}
	if err := kjson.UnmarshalCaseSensitivePreserveInts(s.JSON, wf); err != nil {
		return nil, fmt.Errorf("workflow %s: %w", s.Summary.Name, err)
	}
	return expanded(wf, nil)
}

// Objects reads and edits the workflows, or the objects of another of Argo's kinds, of a namespace as they are stored.
type Objects struct {
	api                 rest.Interface
	namespace, resource string
	// accept is the media type of lists, if they are not to hold whole objects.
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
func (c *Workflows) Templates(clusterScope bool) *Objects {
	if clusterScope {
		return &Objects{api: c.api, resource: workflow.ClusterTemplateResource}
	}
	return &Objects{api: c.api, namespace: c.namespace, resource: workflow.TemplateResource}
}

// Crons returns the CronWorkflows of the same namespace. What a Summary holds, they have under the same names.
func (c *Workflows) Crons() *Objects {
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

// Edit is Patch for a workflow that may not fit our types.
func (c *Objects) Edit(ctx context.Context, name string, patch []byte) error {
	_, err := send(ctx, c.scope(c.api.Patch(types.MergePatchType)).Name(name).Body(patch))
	return err
}

// Remove deletes that very workflow, and not another that has taken its name. It returns
// the workflow if finalizers hold it, and nil if it is gone.
func (c *Objects) Remove(ctx context.Context, wf *metav1.ObjectMeta, cascade metav1.DeletionPropagation) (held *Stored, err error) {
	body, err := json.Marshal(metav1.DeleteOptions{PropagationPolicy: &cascade, Preconditions: &metav1.Preconditions{UID: &wf.UID}})
	if err != nil {
		return nil, err
	}
	data, err := send(ctx, c.scope(c.api.Delete()).Name(wf.Name).SetHeader("Content-Type", runtime.ContentTypeJSON).Body(body))
	if err != nil {
		return nil, err
	}
	// For a workflow that is gone the answer is a Status, which has no finalizers.
	if held, err = parseStored(data); err != nil || len(held.Summary.Finalizers) == 0 {
		return nil, err
	}
	return held, nil
}
