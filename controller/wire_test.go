package controller

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/tiphys-io/tiphys/controller/internal/createguard"
	"github.com/tiphys-io/tiphys/internal/base/lazymap"
)

// wire stands between a controller and the API server. It records calls and injects faults.
type wire struct {
	mu     sync.Mutex
	calls  []*call
	faults map[string]fault
	// gates has an open channel for each resource whose watch events are withheld.
	gates map[string]chan struct{}
	// epoch counts expiries: a workflow watch from an earlier one ends with 410.
	epoch int
}

// call's kind is a method and a resource or subresource, such as "POST pods". Watches have the method WATCH, and lists LIST.
type call struct {
	kind, name string
	// pod is the body of a pod's creation.
	pod *corev1.Pod
	// code is the server's answer, or 0 if it has given none.
	code int
}

type (
	sender func() (*http.Response, error)
	fault  func(request *http.Request, send sender) (*http.Response, error)
)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

func (w *wire) wrap(next http.RoundTripper) http.RoundTripper {
	return roundTripper(func(request *http.Request) (*http.Response, error) {
		c, err := describe(request)
		if err != nil {
			return nil, err
		}
		w.mu.Lock()
		if c.kind != "GET configmaps" || c.name != createguard.ConfigMap { // each start reads it, which is no workflow's cost
			w.calls = append(w.calls, c)
		}
		fault, epoch := w.faults[c.kind], w.epoch
		w.mu.Unlock()
		send := func() (*http.Response, error) {
			sent := request
			if c.pod != nil {
				sent = untilDeadline(request) // or a pod that is made as the controller stops would go uncounted
			}
			response, err := next.RoundTrip(sent)
			if err != nil {
				return nil, err
			}
			w.mu.Lock()
			defer w.mu.Unlock()
			c.code = response.StatusCode
			if resource, ok := strings.CutPrefix(c.kind, "WATCH "); ok {
				response.Body = &stream{
					Closer: response.Body, source: bufio.NewReader(response.Body),
					ctx: request.Context(), wire: w, resource: resource, epoch: epoch,
				}
			}
			return response, nil
		}
		if fault != nil {
			return fault(request, send)
		}
		return send()
	})
}

// untilDeadline lets a request outlast its sender, though not its time limit.
func untilDeadline(request *http.Request) *http.Request {
	deadline, limited := request.Context().Deadline()
	if !limited || request.Context().Err() != nil {
		return request
	}
	ctx, cancel := context.WithDeadline(context.WithoutCancel(request.Context()), deadline)
	context.AfterFunc(ctx, cancel)
	return request.WithContext(ctx)
}

func describe(request *http.Request) (*call, error) {
	_, path, _ := strings.Cut(request.URL.Path, "/namespaces/")
	_, path, _ = strings.Cut(path, "/")
	resource, name, _ := strings.Cut(path, "/")
	if pod, subresource, ok := strings.Cut(name, "/"); ok {
		resource, name = subresource, pod
	}
	method := request.Method
	if request.URL.Query().Get("watch") == "true" {
		method = "WATCH"
	} else if method == http.MethodGet && name == "" {
		method = "LIST"
	}
	c := &call{kind: method + " " + resource, name: name}
	if c.kind != "POST pods" {
		return c, nil
	}
	c.pod = &corev1.Pod{}
	err := decodeBody(request, c.pod)
	c.name = c.pod.Name
	return c, err
}

// decodeBody leaves the request fit to be sent.
func decodeBody(request *http.Request, into runtime.Object) error {
	body, err := io.ReadAll(request.Body)
	if err != nil {
		return err
	}
	request.Body = io.NopCloser(bytes.NewReader(body))
	_, _, err = scheme.Codecs.UniversalDeserializer().Decode(body, nil, into)
	return err
}

// inject applies a fault to one kind of call. A nil fault heals it.
func (w *wire) inject(kind string, f fault) {
	w.mu.Lock()
	defer w.mu.Unlock()
	lazymap.Set(&w.faults, kind, f)
}

// seen returns the calls whose kind begins with one of the prefixes.
func (w *wire) seen(prefixes ...string) (calls []call) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, c := range w.calls {
		if slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(c.kind, prefix) }) {
			calls = append(calls, *c)
		}
	}
	return calls
}

func (w *wire) writes() []call { return w.seen("POST", "PUT", "PATCH", "DELETE") }

// withhold makes a resource's cache lag until resume is called.
func (w *wire) withhold(resource string) (resume func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	gate := make(chan struct{})
	lazymap.Set(&w.gates, resource, gate)
	return func() { close(gate) }
}

// expire replaces the next event of each open workflow watch, even a withheld one, by "410 Gone".
func (w *wire) expire() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.epoch++
}

type stream struct {
	io.Closer
	source   *bufio.Reader
	ctx      context.Context
	wire     *wire
	resource string
	epoch    int
	pending  []byte
}

func (s *stream) Read(buffer []byte) (int, error) {
	if len(s.pending) == 0 {
		if err := s.fill(); err != nil {
			return 0, err
		}
	}
	n := copy(buffer, s.pending)
	s.pending = s.pending[n:]
	return n, nil
}

func (s *stream) fill() error {
	if _, err := s.source.Peek(1); err != nil {
		return err
	}
	s.wire.mu.Lock()
	gate := s.wire.gates[s.resource]
	s.wire.mu.Unlock()
	if gate != nil {
		select {
		case <-gate:
		case <-s.ctx.Done():
			return s.ctx.Err()
		}
	}
	var err error
	if s.resource != "workflows" {
		s.pending, err = io.ReadAll(io.LimitReader(s.source, int64(s.source.Buffered())))
		return err
	}
	s.pending, err = s.source.ReadBytes('\n')
	s.wire.mu.Lock()
	defer s.wire.mu.Unlock()
	if s.epoch != s.wire.epoch {
		s.pending = []byte(`{"type":"ERROR","object":{"kind":"Status","apiVersion":"v1","metadata":{},` +
			`"status":"Failure","message":"too old resource version","reason":"Expired","code":410}}` + "\n")
	}
	return err
}

func hang(request *http.Request, _ sender) (*http.Response, error) {
	<-request.Context().Done()
	return nil, request.Context().Err()
}

// refuse answers in the server's place.
func refuse(refusal *apierrors.StatusError) fault {
	return func(request *http.Request, _ sender) (*http.Response, error) {
		status := refusal.Status()
		status.Kind, status.APIVersion = "Status", "v1"
		body, err := json.Marshal(status)
		if err != nil {
			return nil, err
		}
		return &http.Response{
			StatusCode: int(status.Code), Header: http.Header{"Content-Type": {"application/json"}},
			Body: io.NopCloser(bytes.NewReader(body)), Request: request,
		}, nil
	}
}

// loseReply lets the server act, and tells the caller nothing.
func loseReply(_ *http.Request, send sender) (*http.Response, error) {
	response, err := send()
	if err != nil {
		return nil, err
	}
	return nil, errors.Join(errors.New("the reply was lost"), response.Body.Close())
}

// everyOther applies a fault to the first call, the third and so on.
func everyOther(f fault) fault {
	var mu sync.Mutex
	var strike bool
	return func(request *http.Request, send sender) (*http.Response, error) {
		mu.Lock()
		strike = !strike
		now := strike
		mu.Unlock()
		if now {
			return f(request, send)
		}
		return send()
	}
}
