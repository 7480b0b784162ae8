package kube

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
)

// Verb is what a request does.
type Verb string

// The verbs, as RBAC names them.
const (
	Get    Verb = "get"
	List   Verb = "list"
	Follow Verb = "watch"
	Create Verb = "create"
	Update Verb = "update"
	Patch  Verb = "patch"
	Delete Verb = "delete"
	// Exec is a create of a pod's subresource exec. Serving it is left to the caller.
	Exec Verb = "exec"
)

var requests = apirequest.RequestInfoFactory{
	APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api"),
}

// Writes reports whether the verb changes anything.
func (v Verb) Writes() bool { return v != Get && v != List && v != Follow }

// Request is an API call that has been read and is yet to be served.
type Request struct {
	Verb Verb
	// Key has a name for a create too, and for a list or a watch of one object.
	Key
	// Streamed is set for a watch that begins with the objects that exist.
	Streamed bool
	// Lag is how many changes behind the server answers, as far as the request allows a stale answer.
	Lag int

	http   *http.Request
	query  url.Values
	format format
	labels labels.Selector
	body   []byte
	object *Object
}

// Read takes a request apart, as the API server does.
func Read(request *http.Request) (*Request, error) {
	info, err := requests.NewRequestInfo(request)
	if err != nil || info.Resource == "" || info.Subresource != "" && info.Subresource != string(Exec) {
		return nil, unsupported("the path %s", request.URL.Path)
	}
	r := &Request{
		Verb: Verb(cmp.Or(info.Subresource, info.Verb)), Key: Key{Resource(info.Resource), info.Namespace, info.Name},
		http: request, query: request.URL.Query(),
	}
	if r.query.Get("fieldSelector") != "" && r.Name == "" {
		return nil, unsupported("the field selector of %s", request.URL)
	}
	r.Streamed = r.query.Get("sendInitialEvents") == "true"
	r.format = format{r.Resource, strings.Contains(request.Header.Get("Accept"), "as=PartialObjectMetadata")}
	if request.Body != nil {
		if r.body, err = io.ReadAll(request.Body); err != nil {
			return nil, err
		}
	}
	r.labels, err = labels.Parse(r.Selector())
	if _, known := kinds[r.Resource]; known && (r.Verb == Create || r.Verb == Update) {
		if r.object, err = decodeObject(r.Resource, r.body); err == nil {
			r.Name, r.object.Namespace = r.object.Name, r.Namespace
		}
	}
	return r, err
}

// Selector is the label selector of a list or a watch.
func (r *Request) Selector() string { return r.query.Get("labelSelector") }

// MetadataOnly reports whether the reply is to have no spec and no status.
func (r *Request) MetadataOnly() bool { return r.format.metadataOnly }

// Serve carries a request out. The body of the reply to a watch is a *Watch.
// The error is the one in the reply, if there is any.
func (s *Server) Serve(r *Request) (*http.Response, error) {
	var obj *Object
	var err error
	_, known := kinds[r.Resource]
	switch {
	case !known || r.Verb == "deletecollection" || r.query.Has("dryRun"):
		err = unsupported("%s %s", r.http.Method, r.http.URL)
	case r.Verb == List:
		version := s.readAt(r)
		list := r.format.list(s.asOf(version, r), strconv.Itoa(version))
		return r.reply(http.StatusOK, r.format.contentType(), list), nil
	case r.Verb == Follow:
		reply := r.reply(http.StatusOK, r.format.contentType(), nil)
		reply.Body = s.watch(r)
		return reply, nil
	case r.Verb == Get:
		if obj = s.objects[r.Key]; obj == nil {
			err = notFound(r.Key)
		}
	case r.Verb == Create:
		obj, err = s.Create(r.object)
	case r.Verb == Update:
		obj, err = s.Update(r.object)
	case r.Verb == Patch:
		obj, err = s.patch(r.Key, r.body)
	case r.Verb == Delete:
		var options metav1.DeleteOptions
		if err = decode(r.body, &options); err == nil {
			obj, err = s.Delete(r.Key, options)
		}
	}
	if err != nil {
		return r.Refuse(err), err
	}
	return r.reply(http.StatusOK, r.format.contentType(), r.format.object(obj)), nil
}

// readAt returns the version at which to list. Only a request that names none is sure of the latest.
func (s *Server) readAt(r *Request) int {
	oldest, err := strconv.Atoi(r.query.Get("resourceVersion"))
	if err != nil {
		return s.Version()
	}
	return max(oldest, s.Version()-r.Lag, 1)
}

// Refuse returns the reply that carries an error.
func (r *Request) Refuse(err error) *http.Response {
	known, _ := errors.AsType[*apierrors.StatusError](err)
	status := cmp.Or(known, apierrors.NewInternalError(err)).ErrStatus
	reply := r.reply(int(status.Code), runtime.ContentTypeJSON, format{resource: Workflows}.status(status))
	if status.Details != nil && status.Details.RetryAfterSeconds > 0 {
		reply.Header.Set("Retry-After", strconv.Itoa(int(status.Details.RetryAfterSeconds)))
	}
	return reply
}

func (r *Request) reply(code int, contentType string, body []byte) *http.Response {
	return &http.Response{
		StatusCode: code, Header: http.Header{"Content-Type": {contentType}},
		Body: io.NopCloser(bytes.NewReader(body)), Request: r.http,
	}
}

// selects reports whether a list or a watch is about an object, which may be nil.
func (r *Request) selects(obj *Object) bool {
	return obj != nil && obj.Resource == r.Resource && cmp.Or(r.Namespace, obj.Namespace) == obj.Namespace &&
		cmp.Or(r.Name, obj.Name) == obj.Name && r.labels.Matches(labels.Set(obj.Labels))
}
