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

	"github.com/gorilla/websocket"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tiphys-io/tiphys/internal/cli/steplog"
	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
)

// A route answers with JSON messages until it is done: as lines, or over a WebSocket if it is asked for one. The page asks
// for one where the answer lasts, since a browser allows all its tabs together only six ordinary connections to a server.
// A failure is always the last message and not an HTTP status, so the page reads every route in the same way.
type route func(ctx context.Context, query url.Values, out *stream) error

func (serve route) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if websocket.IsWebSocketUpgrade(r) {
		serve.overSocket(w, r)
		return
	}
	w.Header().Set("Content-Type", "application/x-ndjson")
	serve.answer(r.Context(), r.URL.Query(), func(message any) error {
		return errors.Join(json.NewEncoder(w).Encode(message), http.NewResponseController(w).Flush())
	})
}

// The upgrader refuses other origins too.
var upgrader = websocket.Upgrader{Subprotocols: []string{"tiphys"}}

// closeTimeout is how long the browser may take to read the end of an answer.
const closeTimeout = time.Minute

func (serve route) overSocket(w http.ResponseWriter, r *http.Request) {
	socket, err := upgrader.Upgrade(w, r, nil)
	if err != nil {
		return // Upgrade has answered.
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	context.AfterFunc(ctx, func() { _ = socket.Close() })
	go func() {
		_, _, _ = socket.NextReader() // The page sends nothing, so this returns when it closes the socket.
		cancel()
	}()
	serve.answer(ctx, r.URL.Query(), socket.WriteJSON)
	if ctx.Err() != nil {
		return
	}
	// A normal closure tells the page that the answer is whole.
	_ = socket.WriteMessage(websocket.CloseMessage, websocket.FormatCloseMessage(websocket.CloseNormalClosure, ""))
	select {
	case <-ctx.Done():
	case <-time.After(closeTimeout):
	}
}

func (serve route) answer(ctx context.Context, query url.Values, write func(message any) error) {
	ctx, cancel := context.WithCancel(ctx)
	out := &stream{write: write, cancel: cancel}
	err := serve(ctx, query, out)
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
	refusal, fromStore := errors.AsType[*storeapi.Error](err)
	switch reason := apierrors.ReasonForError(err); {
	case errors.Is(err, steplog.ErrGone):
		return "PodGone"
	case errors.Is(err, steplog.ErrNeverStarted):
		return "NeverStarted"
	case errors.Is(err, steplog.ErrNotStarted):
		return "NotStarted"
	case errors.Is(err, steplog.ErrInterrupted):
		return "Interrupted"
	case errors.Is(err, steplog.ErrNoPod):
		return "NoPod"
	case errors.Is(err, errNoRecord):
		return "NoRecord"
	case fromStore && refusal.Reason == storeapi.Forbidden:
		return string(metav1.StatusReasonForbidden)
	case reason != "":
		return string(reason)
	}
	return "Unavailable"
}

type stream struct {
	mu    sync.Mutex
	write func(message any) error
	// cancel ends the route once the browser has gone.
	cancel  context.CancelFunc
	senders sync.WaitGroup
}

func (s *stream) send(message any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.write(message) != nil {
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

// namespaceOrAll returns that of a requested list, which is "" for all.
func namespaceOrAll(query url.Values) (string, error) {
	if namespace := query.Get("namespace"); namespace != "" {
		return namespace, checkName("namespace", namespace)
	}
	return metav1.NamespaceAll, nil
}

func checkName(what, name string) error {
	if faults := validation.IsDNS1123Subdomain(name); len(faults) > 0 {
		return apierrors.NewBadRequest(fmt.Sprintf("%q is not the name of a %s: %s", name, what, strings.Join(faults, "; ")))
	}
	return nil
}
