package controller

import (
	"errors"
	"net/http"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// A deleted workflow's pods are released without a record, so only the order of the calls keeps its steps from running again.
func TestACreateOfUnknownResultIsNotRepeatedForADeletedWorkflow(t *testing.T) {
	timeOut := func(request *http.Request, send sender) (*http.Response, error) {
		_, _ = loseReply(request, send) //nolint:bodyclose // there is no response
		response, err := refuse(apierrors.NewServerTimeout(schema.GroupResource{Resource: "pods"}, "create", 1))(request, nil)
		if err == nil {
			response.Header.Set("Retry-After", "0")
		}
		return response, err
	}
	for name, answer := range map[string]fault{"a lost reply": loseReply, "a timeout that asks for a retry": timeOut} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			c := w.start()
			defer c.withhold("pods")()
			// The first call on the way to a second create is held up until the pod and its workflow are deleted.
			arrived, gone := make(chan struct{}, 100), make(chan struct{})
			holdUp := func(request *http.Request, send sender) (*http.Response, error) {
				arrived <- struct{}{}
				select {
				case <-gone:
					return send()
				case <-request.Context().Done():
					return nil, errors.New("the controller has stopped")
				}
			}
			c.inject("POST pods", func(request *http.Request, send sender) (*http.Response, error) {
				c.inject("POST pods", holdUp)
				c.inject("GET configmaps", holdUp)
				return answer(request, send)
			})
			w.submit("wf", oneStep)
			w.await("the next call", func() bool { return len(arrived) > 0 })
			w.remove("wf")
			w.deletePod("wf")
			close(gone)
			w.awaitPods("wf", 0)
			w.await("the workflow to be forgotten", func() bool { return c.reconciler.Active().All == 0 })
			w.createdOnce(1, c)
		})
	}
}
