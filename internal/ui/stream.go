package ui

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tiphys-io/tiphys/internal/steplog"
)

// A route answers with lines of JSON, for as long as it has something to say. A failure is the
// last line, whenever it comes, so the page has one way to read them all.
type route func(ctx context.Context, query url.Values, out *stream) error

func (serve route) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/x-ndjson")
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	out := &stream{w: w, cancel: cancel}
	if err := serve(ctx, r.URL.Query(), out); err != nil && ctx.Err() == nil {
		out.send(failure{Failure: reasonFor(err), Message: err.Error()})
	}
}

type failure struct {
	// Failure is one of Kubernetes's reasons, such as Forbidden, or one of ours for a log.
	Failure string `json:"failure"`
	Message string `json:"message"`
}

func reasonFor(err error) string {
	switch reason := apierrors.ReasonForError(err); {
	case errors.Is(err, steplog.ErrGone):
		return "PodGone"
	case errors.Is(err, steplog.ErrNotStarted):
		return "NotStarted"
	case errors.Is(err, steplog.ErrNoPod):
		return "NoPod"
	case reason != "":
		return string(reason)
	}
	return "Unavailable"
}

type stream struct {
	mu sync.Mutex
	w  http.ResponseWriter
	// cancel ends the route once the browser has gone.
	cancel context.CancelFunc
}

func (s *stream) send(message any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if json.NewEncoder(s.w).Encode(message) != nil || http.NewResponseController(s.w).Flush() != nil {
		s.cancel()
	}
}

// A bell says that there is something new, however often it has been rung since it was last heard.
type bell chan struct{}

func newBell() bell { return make(bell, 1) }

func (b bell) ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}

// answer calls act for each ring, and rests in between, for longer if act was slow. It returns when ctx ends.
func (b bell) answer(ctx context.Context, rest time.Duration, act func()) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-b:
		}
		began := time.Now()
		act()
		select {
		case <-ctx.Done():
		case <-time.After(max(rest, time.Since(began))):
		}
	}
}

// frameTime is the least time between two messages about the same thing.
const frameTime = 200 * time.Millisecond

// place returns the namespace and the workflow that a request names. Both end up in a path.
func place(query url.Values) (namespace, name string, err error) {
	namespace, name = query.Get("namespace"), query.Get("name")
	return namespace, name, errors.Join(checkName("namespace", namespace), checkName("workflow", name))
}

func checkName(what, name string) error {
	if faults := validation.IsDNS1123Subdomain(name); len(faults) > 0 {
		return apierrors.NewBadRequest(fmt.Sprintf("%q is not the name of a %s: %s", name, what, strings.Join(faults, "; ")))
	}
	return nil
}
