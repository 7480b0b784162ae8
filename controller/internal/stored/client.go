package stored

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/tidwall/gjson"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/indexes"
	"github.com/tiphys-io/tiphys/internal/base/fair"
	"github.com/tiphys-io/tiphys/internal/kube/apicall"
	"github.com/tiphys-io/tiphys/internal/kube/offload"
	"github.com/tiphys-io/tiphys/internal/kube/storedjson"
	"github.com/tiphys-io/tiphys/workflow"
)

// Client reads and writes workflows and CronWorkflows.
type Client struct {
	// MaxSize is the size of workflow beyond which its nodes are compressed and, if that is not enough, offloaded.
	MaxSize int
	// Admit, if set, is asked before a namespace gains that many bytes of segments. It refuses with offload.ErrRefused.
	Admit func(namespace string, bytes int) error
	// Loads, if set, is from NewLoadSlots.
	Loads *fair.Slots
	// Table, if set, returns the database's table of nodes, or nil.
	Table func() *NodeTable

	rest     rest.Interface
	segments offload.Client
}

// NewClient returns a client that keeps to the config's rate limit.
func NewClient(config *rest.Config) (*Client, error) {
	config = metadata.ConfigFor(config)
	config.GroupVersion = &workflow.GroupVersion
	config.APIPath = "/apis"
	config.AcceptContentTypes = runtime.ContentTypeJSON
	config.ContentType = runtime.ContentTypeJSON
	client, err := rest.RESTClientFor(config)
	if err != nil {
		return nil, err
	}
	return &Client{MaxSize: storedjson.CompressAbove, rest: client, segments: offload.Client{API: client}}, nil
}

func named(request *rest.Request, name cache.ObjectName) *rest.Request {
	return request.Namespace(name.Namespace).Resource(workflow.Resource).Name(name.Name)
}

// Get reads a workflow live, trimmed as the cache would have it.
func (c *Client) Get(ctx context.Context, name cache.ObjectName) (*Object, error) {
	obj, err := c.GetWhole(ctx, name)
	if err != nil {
		return nil, err
	}
	obj.trim()
	return obj, nil
}

// GetWhole reads a workflow live, with its spec and status even if it has completed.
func (c *Client) GetWhole(ctx context.Context, name cache.ObjectName) (*Object, error) {
	return apicall.Decode[Object](named(c.rest.Get(), name).Do(ctx))
}

// GetMeta reads a workflow's metadata live.
func (c *Client) GetMeta(ctx context.Context, name cache.ObjectName) (*metav1.ObjectMeta, error) {
	var reply metav1.PartialObjectMetadata
	if err := named(c.rest.Get(), name).SetHeader("Accept", apicall.MetadataOnly).Do(ctx).Into(&reply); err != nil {
		return nil, err
	}
	return &reply.ObjectMeta, nil
}

// UIDs returns those of the workflows in a namespace that match a label selector, read live.
func (c *Client) UIDs(ctx context.Context, namespace, labelSelector string) (sets.Set[types.UID], error) {
	const metadataOnly = runtime.ContentTypeJSON + ";as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
	uids := sets.New[types.UID]()
	request := func() *rest.Request {
		return c.rest.Get().Namespace(namespace).Resource(workflow.Resource).SetHeader("Accept", metadataOnly)
	}
	err := apicall.EachItem(ctx, request, metav1.ListOptions{LabelSelector: labelSelector}, func(item json.RawMessage) error {
		uids.Insert(types.UID(gjson.GetBytes(item, "metadata.uid").Str))
		return nil
	})
	return uids, err
}

// Update stores a version, provided that the one it was made from is still the
// current one, and gives it the metadata that the server returns.
func (c *Client) Update(ctx context.Context, v *Version) error {
	if err := v.writeRow(ctx); err != nil {
		return err
	}
	refusal := c.flush(ctx, v)
	if refusal != nil && !errors.Is(refusal, offload.ErrRefused) {
		return refusal
	}
	// Without segments, the workflow still has all the room that the API server gives one object.
	err := write(ctx, named(c.rest.Put(), cache.MetaObjectToName(v.Object)), workflow.Kind, v.Object)
	if refusal != nil && errors.Is(err, ErrTooLarge) {
		return fmt.Errorf("the workflow does not fit in one object: %w", refusal)
	}
	if err != nil {
		return err
	}
	v.Workflow.ObjectMeta = v.Object.ObjectMeta
	return nil
}

// Create stores a new workflow, and gives it the metadata that the server returns.
func (c *Client) Create(ctx context.Context, obj *Object) error {
	return write(ctx, c.rest.Post().Namespace(obj.Namespace).Resource(workflow.Resource), workflow.Kind, obj)
}

// Terminate does what `argo terminate` does, provided that the workflow has that UID.
func (c *Client) Terminate(ctx context.Context, name cache.ObjectName, uid types.UID) error {
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q},"spec":{"shutdown":%q}}`, uid, workflow.ShutdownTerminate)
	return named(c.rest.Patch(types.MergePatchType), name).SetHeader("Accept", apicall.MetadataOnly).Body(patch).Do(ctx).Error()
}

// PatchMetadata gives that very version of a workflow the finalizers of next, and its labels too.
// If it has changed or gone, that is no error: an event is on its way.
func (c *Client) PatchMetadata(ctx context.Context, obj, next *Object) error {
	type metadata struct {
		ResourceVersion string            `json:"resourceVersion"`
		Labels          map[string]string `json:"labels,omitempty"`
		Finalizers      []string          `json:"finalizers"`
	}
	patch, _ := json.Marshal(map[string]metadata{"metadata": {obj.ResourceVersion, next.Labels, next.Finalizers}}) // plain data
	return c.patchVersion(ctx, obj, patch)
}

// annotationFence is changed to give a workflow a new version.
const annotationFence = "tiphys.io/fence"

// Fence ends that very version of a workflow, so that no write that was made from it can succeed.
func (c *Client) Fence(ctx context.Context, obj *Object) error {
	patch := fmt.Appendf(nil, `{"metadata":{"resourceVersion":%q,"annotations":{%q:%q}}}`,
		obj.ResourceVersion, annotationFence, obj.ResourceVersion)
	return c.patchVersion(ctx, obj, patch)
}

func (c *Client) patchVersion(ctx context.Context, obj *Object, patch []byte) error {
	err := named(c.rest.Patch(types.MergePatchType), cache.MetaObjectToName(obj)).
		SetHeader("Accept", apicall.MetadataOnly).Body(patch).Do(ctx).Error()
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return nil
	}
	return err
}

// Delete deletes that very version of a workflow, and so none that has since been
// retried or replaced. It reports whether it did; if not, an event is on its way.
func (c *Client) Delete(ctx context.Context, obj *Object) (bool, error) {
	options, _ := json.Marshal(&metav1.DeleteOptions{ // plain data always has a JSON form
		Preconditions:     &metav1.Preconditions{UID: &obj.UID, ResourceVersion: &obj.ResourceVersion},
		PropagationPolicy: new(metav1.DeletePropagationBackground),
	})
	err := named(c.rest.Delete(), cache.MetaObjectToName(obj)).SetHeader("Content-Type", runtime.ContentTypeJSON).
		Body(options).Do(ctx).Error()
	if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
		return false, nil
	}
	return err == nil, err
}

// maxRequestSize is fixed in the API server. The limit of etcd is lower, unless it has been raised.
const maxRequestSize = 3 << 20

func (o *Object) encode(kind string) ([]byte, error) {
	head, err := json.Marshal(&metav1.PartialObjectMetadata{
		TypeMeta:   metav1.TypeMeta{APIVersion: workflow.GroupVersion.String(), Kind: kind},
		ObjectMeta: o.ObjectMeta,
	})
	if err != nil {
		return nil, err
	}
	return withField(withField(head, "spec", orEmpty(o.Spec)), "status", orEmpty(o.Status)), nil
}

func write(ctx context.Context, request *rest.Request, kind string, obj *Object) error {
	body, err := obj.encode(kind)
	if err != nil {
		return err
	}
	if len(body) > maxRequestSize {
		return fmt.Errorf("%w: the API server would refuse its %d KiB", ErrTooLarge, len(body)>>10)
	}
	var reply metav1.PartialObjectMetadata
	err = request.Param("fieldValidation", metav1.FieldValidationIgnore).
		SetHeader("Accept", apicall.MetadataOnly).SetHeader("Content-Type", runtime.ContentTypeJSON).
		Body(body).Do(ctx).Into(&reply)
	if apicall.TooLarge(err) {
		return fmt.Errorf("%w: the API server refused its %d KiB", ErrTooLarge, len(body)>>10)
	}
	if err != nil {
		return err
	}
	reply.ManagedFields = nil
	obj.ObjectMeta = reply.ObjectMeta
	return nil
}

// ListWatch feeds an informer with the workflows or CronWorkflows of a namespace, or of all if it is empty.
func (c *Client) ListWatch(resource, namespace, labelSelector string) *cache.ListWatch {
	trim := (*Object).trim
	if resource == workflow.CronResource {
		trim = (*Object).trimMetadata
	}
	request := func(options metav1.ListOptions) *rest.Request {
		options.LabelSelector = labelSelector
		return c.rest.Get().Namespace(namespace).Resource(resource).
			SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion)
	}
	return &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			page, err := apicall.Decode[apicall.Page[Object]](request(options).Do(ctx))
			if err != nil {
				return nil, err
			}
			list := &metainternalversion.List{ListMeta: page.Metadata}
			for _, obj := range page.Items {
				trim(&obj) // now, so that the pages of a long list do not add up
				list.Items = append(list.Items, &obj)
			}
			return list, nil
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			options.Watch = true
			body, err := request(options).Stream(ctx)
			if err != nil {
				return nil, err
			}
			reporter := apierrors.NewClientErrorReporter(500, "GET", "ClientWatchDecoding")
			return watch.NewStreamWatcher(&eventDecoder{body: body, events: json.NewDecoder(body), trim: trim}, reporter), nil
		},
	}
}

// eventDecoder decodes each watch event in one go. client-go's own decoder
// scans an event's JSON five times over, and a workflow may be a megabyte.
type eventDecoder struct {
	body   io.Closer
	events *json.Decoder
	trim   func(*Object)
}

func (d *eventDecoder) Decode() (watch.EventType, runtime.Object, error) {
	var event struct {
		Type   watch.EventType `json:"type"`
		Object struct {
			Object
			// These are set in an error event, whose object is a Status.
			Code    int32                 `json:"code"`
			Reason  metav1.StatusReason   `json:"reason"`
			Message string                `json:"message"`
			Details *metav1.StatusDetails `json:"details"`
		} `json:"object"`
	}
	if err := d.events.Decode(&event); err != nil {
		return "", nil, err
	}
	if event.Type == watch.Error {
		e := &event.Object
		return event.Type, &metav1.Status{
			Status: metav1.StatusFailure, Code: e.Code, Reason: e.Reason, Message: e.Message, Details: e.Details,
		}, nil
	}
	if event.Type != watch.Bookmark {
		d.trim(&event.Object.Object)
	}
	return event.Type, &event.Object.Object, nil
}

func (d *eventDecoder) Close() { _ = d.body.Close() }

// Cached returns the object of that name in an informer's store, or nil.
func Cached(store cache.Store, name cache.ObjectName) *Object {
	return indexes.Get[Object](store, name)
}
