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

	"github.com/tiphys-io/tiphys/internal/cli/steplog"
)

// A route answers with lines of JSON, until it is done. A failure is always
// the last line and not an HTTP status, so the page reads every route in the same way.
type route func(ctx context.Context, query url.Values, out *stream) error

func (serve route) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/x-ndjson")
	ctx, cancel := context.WithCancel(r.Context())
	out := &stream{w: w, cancel: cancel}
	err := serve(ctx, r.URL.Query(), out)
	failed := err != nil && ctx.Err() == nil
	cancel()
	out.senders.Wait()
	if failed {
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
	cancel  context.CancelFunc
	senders sync.WaitGroup
}

func (s *stream) send(message any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if json.NewEncoder(s.w).Encode(message) != nil || http.NewResponseController(s.w).Flush() != nil {
		s.cancel()
	}
}

// A trigger says that there is something new. Several fires before the next run count as one.
type trigger chan struct{}

func (t trigger) fire() {
	select {
	case t <- struct{}{}:
	default:
	}
}

// whenFired calls act after each fire, and then pauses for the interval, or for as long as act took, until the route ends.
func (s *stream) whenFired(ctx context.Context, interval time.Duration, act func()) trigger {
	t := make(trigger, 1)
	s.senders.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-t:
			}
			began := time.Now()
			act()
			select {
			case <-ctx.Done():
			case <-time.After(max(interval, time.Since(began))):
			}
		}
	})
	return t
}

// minSendInterval is the least time between two messages about the same thing.
const minSendInterval = 200 * time.Millisecond

// namespaceAndName returns those of the requested workflow. They are checked, since both go into a URL.
func namespaceAndName(query url.Values) (namespace, name string, err error) {
	namespace, name = query.Get("namespace"), query.Get("name")
	return namespace, name, errors.Join(checkName("namespace", namespace), checkName("workflow", name))
}

func checkName(what, name string) error {
	if faults := validation.IsDNS1123Subdomain(name); len(faults) > 0 {
		return apierrors.NewBadRequest(fmt.Sprintf("%q is not the name of a %s: %s", name, what, strings.Join(faults, "; ")))
	}
	return nil
}
