package stored

import (
	"context"
	"encoding/json"
	"io"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/indexes"
	"github.com/tiphys-io/tiphys/internal/kube/apicall"
	"github.com/tiphys-io/tiphys/workflow"
)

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
			list, err := apicall.Decode[List](request(options).Do(ctx))
			if err != nil {
				return nil, err
			}
			for i := range list.Items {
				trim(&list.Items[i]) // now, so that the pages of a long list do not add up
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
