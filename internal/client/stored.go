package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	kjson "sigs.k8s.io/json"

	"github.com/tiphys-io/tiphys/workflow"
)

// pageSize bounds one response to a list. A workflow can be over a megabyte.
const pageSize = 200

// Stored is a workflow as the server holds it. The server checks only its metadata, so
// the rest may not fit our types, and it must still be possible to list and delete it.
type Stored struct {
	JSON json.RawMessage
	// Summary has the metadata, spec.suspend, and the status's phase, progress,
	// message and conditions. A field of the wrong type is left empty.
	Summary *workflow.Workflow
}

func parseStored(data []byte) (*Stored, error) {
	var head struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
		Spec     struct {
			Suspend *bool `json:"suspend"`
		} `json:"spec"`
		Status struct {
			Phase      workflow.Phase       `json:"phase"`
			Progress   string               `json:"progress"`
			Message    string               `json:"message"`
			Conditions []workflow.Condition `json:"conditions"`
		} `json:"status"`
	}
	err := kjson.UnmarshalCaseSensitivePreserveInts(data, &head)
	if _, skipped := errors.AsType[*json.UnmarshalTypeError](err); err != nil && !skipped {
		return nil, fmt.Errorf("read the server's answer: %w", err)
	}
	status := &head.Status
	return &Stored{JSON: data, Summary: &workflow.Workflow{
		ObjectMeta: head.Metadata,
		Spec:       workflow.Spec{Suspend: head.Spec.Suspend},
		Status:     workflow.Status{Phase: status.Phase, Progress: status.Progress, Message: status.Message, Conditions: status.Conditions},
	}}, nil
}

// Decode returns the whole workflow.
func (s *Stored) Decode() (*workflow.Workflow, error) {
	wf := &workflow.Workflow{}
	if err := kjson.UnmarshalCaseSensitivePreserveInts(s.JSON, wf); err != nil {
		return nil, fmt.Errorf("workflow %s: %w", s.Summary.Name, err)
	}
	return expanded(wf, nil)
}

// Objects reads and edits the workflows, or the CronWorkflows, of a namespace as they are stored.
type Objects struct {
	api                 rest.Interface
	namespace, resource string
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
	for opts := (metav1.ListOptions{LabelSelector: selector, Limit: pageSize}); ; {
		page, err := c.page(ctx, &opts, visit)
		if err != nil || page.Continue == "" {
			return err
		}
		opts.Continue = page.Continue
	}
}

func (c *Objects) page(ctx context.Context, opts *metav1.ListOptions, visit func(*Stored)) (*metav1.ListMeta, error) {
	data, err := send(ctx, c.scope(c.api.Get()).VersionedParams(opts, metav1.ParameterCodec))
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
func (c *Workflows) Remove(ctx context.Context, wf *metav1.ObjectMeta, cascade metav1.DeletionPropagation) (held *Stored, err error) {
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

// Follow shows done the states of a workflow that come after from, the last one included,
// until it returns true or the workflow is gone. Only a broken watch skips or repeats states.
func (c *Workflows) Follow(ctx context.Context, from *metav1.ObjectMeta, done func(*Stored) bool) error {
	selector, version := fields.OneTermEqualSelector("metadata.name", from.Name).String(), from.ResourceVersion
	return wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		over, err := c.stream(ctx, &metav1.ListOptions{Watch: true, FieldSelector: selector, ResourceVersion: version}, done)
		if over || err != nil {
			return over, err
		}
		over = true
		page, err := c.page(ctx, &metav1.ListOptions{FieldSelector: selector}, func(current *Stored) {
			over = current.Summary.UID != from.UID || done(current)
		})
		if err != nil {
			return false, err
		}
		version = page.ResourceVersion
		return over, nil
	})
}

// stream returns false and no error when only a fresh read can tell what happened next.
func (c *Workflows) stream(ctx context.Context, opts *metav1.ListOptions, done func(*Stored) bool) (over bool, err error) {
	body, err := c.scope(c.api.Get()).VersionedParams(opts, metav1.ParameterCodec).Stream(ctx)
	if apierrors.IsResourceExpired(err) || apierrors.IsGone(err) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer func() { _ = body.Close() }()
	for events := json.NewDecoder(body); ; {
		var event metav1.WatchEvent
		if events.Decode(&event) != nil || event.Type == string(watch.Error) {
			return false, ctx.Err()
		}
		stored, err := parseStored(event.Object.Raw)
		if err != nil {
			return false, err
		}
		if done(stored) || event.Type == string(watch.Deleted) {
			return true, nil
		}
	}
}
