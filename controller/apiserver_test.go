package controller

import (
	"errors"
	"io"
	"net/http"
	"path"
	"regexp"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/tiphys-io/tiphys/controller/internal/reconcile/lookup"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
)

// The tests in this file meet what other API servers do and the embedded one does not.

// deniedByWebhook has the code that the server gives a denial which names none.
var deniedByWebhook = refuse(&apierrors.StatusError{ErrStatus: metav1.Status{
	Status: metav1.StatusFailure, Code: http.StatusBadRequest, Message: `admission webhook "policy.example.com" denied the request`,
}})

// intercept applies a fault to every call of the controllers that start from now on.
func (w *world) intercept(f fault) {
	w.credentials = rest.CopyConfig(w.credentials)
	w.credentials.Wrap(func(next http.RoundTripper) http.RoundTripper {
		return roundTripper(func(request *http.Request) (*http.Response, error) {
			return f(request, func() (*http.Response, error) { return next.RoundTrip(request) })
		})
	})
}

var isCollection = regexp.MustCompile(`^(/api|/apis/[^/]+)/[^/]+(/namespaces/[^/]+)?/[^/]+$`)

func TestListsAreCurrentAndPagedWhereTheServerCannotStreamThem(t *testing.T) {
	w := newWorld(t)
	var listed sync.Map
	w.intercept(func(request *http.Request, send sender) (*http.Response, error) {
		query := request.URL.Query()
		if query.Has("sendInitialEvents") {
			return refuse(apierrors.NewBadRequest("sendInitialEvents is forbidden for watch"))(request, send)
		}
		if request.Method == http.MethodGet && !query.Has("watch") && isCollection.MatchString(request.URL.Path) {
			listed.Store(path.Base(request.URL.Path), true)
			if query.Has("resourceVersion") || !query.Has("limit") {
				t.Errorf("this list may be stale, or comes in one reply: %s", request.URL)
			}
		}
		return send()
	})
	w.setSlots("1")
	w.start()
	w.submit("wf", behindSemaphore)
	w.drive("wf")
	for _, resource := range []string{"workflows", "pods", "configmaps", "cronworkflows", "workflowtemplates", "namespaces", "secrets"} {
		w.await("a list of "+resource, func() bool { _, ok := listed.Load(resource); return ok })
	}
}

func TestListsOfOneWorkflowsObjectsArePaged(t *testing.T) {
	w := newWorld(t)
	w.serveTaskResults()
	lists := 0
	w.intercept(func(request *http.Request, send sender) (*http.Response, error) {
		if lists++; !request.URL.Query().Has("limit") {
			t.Errorf("this list comes in one reply: %s", request.URL)
		}
		return send()
	})
	p := w.prepare().newLookups()
	_, podsErr := p.fetch(t.Context(), facts.Needs{AllPods: true})
	_, resultsErr := p.fetch(t.Context(), facts.Needs{TaskResults: make([]string, lookup.ListTaskResultsAbove+1)})
	if w.must(errors.Join(podsErr, resultsErr)); lists != 2 || p.Facts.AllPods == nil {
		t.Errorf("made %d calls, and found the pods %#v", lists, p.Facts.AllPods)
	}
}

func TestEveryCallButAWatchHasATimeLimit(t *testing.T) {
	w := newWorld(t)
	w.intercept(func(request *http.Request, send sender) (*http.Response, error) {
		if _, limited := request.Context().Deadline(); !limited && !request.URL.Query().Has("watch") {
			t.Errorf("%s %s could hang for ever", request.Method, request.URL)
		}
		return send()
	})
	w.setSecret("value")
	w.start(withElection)
	w.submit("wf", oneStep+tidyTemplate+withClaim+"\n  podGC: {strategy: OnPodSuccess}\n  ttlStrategy: {secondsAfterCompletion: 0}", onDelete)
	w.exit(w.awaitPods("wf", 1)[0].Name, 0)
	w.exit(w.awaitTry(1).Name, 0)
	w.awaitGone()
	w.awaitDetached()
	w.awaitEvent("WorkflowSucceeded", "")
}

func TestWebhookThatDeniesAClonePreventsNoRun(t *testing.T) {
	w := newWorld(t)
	w.setSecret("value")
	c := w.start()
	c.inject("POST secrets", deniedByWebhook)
	w.submit("wf", oneStep+tidyTemplate, onDelete)
	w.drive("wf")
	w.awaitEvent("CloneFailed", "denied the request")
}

func TestCloneIsTriedAgainWhileAdmissionIsStarting(t *testing.T) {
	w := newWorld(t)
	w.setSecret("value")
	c := w.start()
	c.inject("POST secrets", everyOther(refuse(apierrors.NewForbidden(corev1.Resource("secrets"), "", errors.New("not yet ready to handle request")))))
	w.submit("wf", oneStep+tidyTemplate, onDelete)
	w.awaitClone("value")
}

func TestPodThatMayNotBeGivenADeadlineIsDeletedInstead(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	w.submit("wf", oneStep)
	w.run()
	c.inject("PATCH pods", func(request *http.Request, send sender) (*http.Response, error) {
		if strings.Contains(bodyOf(t, request), "activeDeadlineSeconds") {
			return refuse(apierrors.NewForbidden(corev1.Resource("pods"), "wf", errors.New("exceeded quota: terminating")))(request, send)
		}
		return send()
	})
	w.patch("wf", `{"spec":{"shutdown":"Terminate"}}`)
	w.obey("wf")
	w.ends("wf", workflow.Failed)
	w.awaitRelease()
	if w.rootPod().DeletionTimestamp == nil {
		t.Error("the pod was released, and runs on")
	}
}

func bodyOf(t *testing.T, request *http.Request) string {
	var text strings.Builder
	body, err := request.GetBody()
	if err == nil {
		_, err = io.Copy(&text, body)
	}
	if err != nil {
		t.Error(err)
	}
	return text.String()
}

// The server's answer when etcd is out of reach has a Retry-After, on which client-go repeats even a write.
func TestWritesThatClientGoRepeatsTakeEffectOnce(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	timesOutAfterwards := func(request *http.Request, send sender) (*http.Response, error) {
		if response, err := send(); err != nil || response.Body.Close() != nil {
			return nil, errors.New("the call failed")
		}
		response, err := refuse(apierrors.NewServerTimeout(corev1.Resource("any"), "write", 0))(request, send)
		if err == nil {
			response.Header.Set("Retry-After", "0")
		}
		return response, err
	}
	for _, kind := range []string{"POST pods", "PUT workflows", "PATCH pods"} {
		c.inject(kind, everyOther(timesOutAfterwards))
	}
	w.submit("wf", threeSteps)
	w.drive("wf")
	w.awaitPods("wf", 0)
	w.createdOnce(3, c)
}

func TestWorkflowWhoseWritesAreDeniedSaysSo(t *testing.T) {
	w := newWorld(t)
	c := w.start()
	c.inject("PUT workflows", deniedByWebhook)
	w.submit("wf", oneStep)
	w.awaitEvent("WriteDenied", "policy.example.com")
	c.awaitSeries(`tiphys_queue_failing{queue="workflow"} 1`)
	w.await("it to show as new", func() bool { return c.waits("workflow")["new"] > 0 })

	c.inject("PUT workflows", nil)
	w.drive("wf")
	c.awaitSeries(`tiphys_queue_failing{queue="workflow"} 0`, `tiphys_longest_workflow_wait_seconds{state="new"} 0`+"\n")
}
