package controller

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/tiphys-io/tiphys/workflow"
)

func TestStepStaysPendingWhileItsRegistryLimitsTheRate(t *testing.T) {
	w := newWorld(t)
	var limited atomic.Bool
	images := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(reply http.ResponseWriter, request *http.Request) {
		if limited.Load() {
			reply.WriteHeader(http.StatusTooManyRequests)
			return
		}
		images.ServeHTTP(reply, request)
	}))
	defer server.Close()
	reference, err := name.ParseReference(server.Listener.Addr().String() + "/tool")
	w.must(err)
	image, err := mutate.Config(empty.Image, v1.Config{Entrypoint: []string{"/the-tool"}})
	w.must(err)
	w.must(remote.Write(reference, image))

	limited.Store(true)
	w.start()
	w.submit("wf", `
spec:
  entrypoint: main
  templates:
  - name: main
    container: {image: "`+reference.Name()+`"}
    outputs: {parameters: [{name: p, valueFrom: {path: /p}}]}`)
	w.awaitNodeMessage("wf", "429 Too Many Requests")
	if phase := w.get("wf").Status.Nodes["wf"].Phase; phase != workflow.Pending {
		t.Fatalf("the step is %s", phase)
	}
	limited.Store(false)
	w.contains(w.awaitPods("wf", 1)[0].String(), "/the-tool")
}
