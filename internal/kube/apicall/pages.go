package apicall

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
)

// MetadataOnly is the Accept header that asks the server to leave all but an object's metadata out of its reply.
const MetadataOnly = "application/vnd.kubernetes.protobuf;as=PartialObjectMetadata;g=meta.k8s.io;v=v1," +
	"application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"

// PageSize bounds one reply to a list. An object can be over a megabyte.
const PageSize = 200

// Pages calls fetch for each page of a list, which returns that page's continue token.
//
// A token expires after about five minutes, and the list then goes on from a later snapshot.
// So an object that exists throughout comes exactly once, and any other may or may not.
func Pages(options metav1.ListOptions, fetch func(metav1.ListOptions) (next string, err error)) error {
	for options.Limit = PageSize; ; {
		next, err := fetch(options)
		refusal, ok := errors.AsType[*apierrors.StatusError](err)
		if ok && apierrors.IsResourceExpired(err) && refusal.ErrStatus.Continue != "" {
			next = refusal.ErrStatus.Continue
			err = nil
		}
		options.Continue = next
		if err != nil || next == "" {
			return err
		}
	}
}

// Decode reads a JSON reply into a type that no scheme knows.
func Decode[T any](reply rest.Result) (*T, error) {
	if err := reply.Error(); err != nil {
		return nil, err
	}
	body, _ := reply.Raw() // its error is the one above, less the server's words
	decoded := new(T)
	if err := json.Unmarshal(body, decoded); err != nil {
		return nil, fmt.Errorf("read the server's answer: %w", err)
	}
	return decoded, nil
}

// Page is one reply to a list.
type Page[Item any] struct {
	Metadata metav1.ListMeta `json:"metadata"`
	Items    []Item          `json:"items"`
}

// EachItem is Pages for objects that may not fit our types. The request must ask for JSON.
func EachItem(
	ctx context.Context, request func() *rest.Request, options metav1.ListOptions, visit func(json.RawMessage) error,
) error {
	return Pages(options, func(options metav1.ListOptions) (string, error) {
		reply := request().SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion).Do(ctx)
		page, err := Decode[Page[json.RawMessage]](reply)
		if err != nil {
			return "", err
		}
		for _, item := range page.Items {
			if err := visit(item); err != nil {
				return "", err
			}
		}
		return page.Metadata.Continue, nil
	})
}
