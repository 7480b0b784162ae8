package offload

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"

	"github.com/tiphys-io/tiphys/internal/kube/apicall"
)

// ErrRefused means that no segment can be created until somebody acts, such as by granting a right or raising a quota.
var ErrRefused = errors.New("cannot create a " + Kind)

// Client reads and writes segments.
type Client struct {
	// API is a client of any group, since paths are given in full.
	API rest.Interface
}

func at(request *rest.Request, resource, groupVersion, namespace string) *rest.Request {
	return request.AbsPath("/apis", groupVersion).Namespace(namespace).Resource(resource)
}

func segmentsIn(request *rest.Request, namespace string) *rest.Request {
	return at(request, Resource.Resource, Resource.GroupVersion().String(), namespace)
}

// Flush moves a log's tail into segments of at most segmentBytes, and returns the log that names them.
// It counts once its reference is stored by a write that is conditional on the version of wf.
//
// A short tail becomes an open segment. Once those add up to a whole one they are merged and sealed,
// so that no byte is written to a segment more than twice, and the reference stays short.
func (c Client) Flush(ctx context.Context, wf *metav1.ObjectMeta, l *Log, segmentBytes int) (*Log, error) {
	next := *l
	next.tail = nil
	var segments []*Segment
	rest := l.tail
	if whole := base64.StdEncoding.DecodedLen(segmentBytes); l.openBytes()+len(rest) >= whole {
		rest = append(bytes.Join(l.openData, nil), rest...)
		next.sealed, next.open, next.openData = slices.Clip(l.sealed), nil, nil
		for ; len(rest) >= whole; rest = rest[whole:] {
			sealed := newSegment(wf, rest[:whole])
			segments = append(segments, sealed)
			next.sealed = append(next.sealed, sealed.id())
			next.sealedBytes += whole
		}
	}
	if len(rest) > 0 {
		open := newSegment(wf, slices.Clone(rest))
		segments = append(segments, open)
		next.open = append(slices.Clip(next.open), open.id())
		next.openData = append(slices.Clip(next.openData), open.Data)
	}
	if len(next.sealed)+len(next.open) > maxSegments {
		return nil, fmt.Errorf("%w: its nodes take more than %d segments", ErrTooLarge, maxSegments)
	}
	for _, segment := range segments {
		if err := c.create(ctx, segment); err != nil {
			return nil, err
		}
	}
	return &next, nil
}

func (c Client) create(ctx context.Context, segment *Segment) error {
	body, err := json.Marshal(segment)
	if err != nil {
		return err
	}
	err = segmentsIn(c.API.Post(), segment.Namespace).Param("fieldValidation", metav1.FieldValidationIgnore).
		SetHeader("Accept", apicall.MetadataOnly).SetHeader("Content-Type", runtime.ContentTypeJSON).Body(body).Do(ctx).Error()
	switch {
	case err == nil:
		return nil
	case apierrors.IsAlreadyExists(err): // by an earlier try, if it has the same hash
		_, err = c.get(ctx, segment.Namespace, WorkflowOf(segment.Name), segment.id())
		if err != nil {
			return fmt.Errorf("%s %s exists already: %v", Kind, segment.Name, err) //nolint:errorlint // it is no error of the workflow
		}
		return nil
	case apierrors.IsNotFound(err):
		return fmt.Errorf("%w: its CRD is not installed (kubectl apply -k manifests/crds)", ErrRefused)
	case apicall.Denied(err):
		return fmt.Errorf("%w: %v", ErrRefused, err) //nolint:errorlint // it is no error of the workflow
	}
	return fmt.Errorf("creating %s %s: %w", Kind, segment.Name, err)
}
