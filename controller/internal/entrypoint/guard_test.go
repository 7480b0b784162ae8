package entrypoint

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane"
	"github.com/tiphys-io/tiphys/internal/testing/clustertest"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
)

func TestLookupReadsLittleAndRepeatsNothing(t *testing.T) {
	const private = "fleece"
	core, err := corev1client.NewForConfig(clustertest.Start(t, controlplane.Options{}).Config())
	must(t, err)
	for name, test := range map[string]struct {
		serve http.HandlerFunc
		want  string
	}{
		"a page": {func(w http.ResponseWriter, _ *http.Request) { http.Error(w, private, http.StatusForbidden) }, "403 Forbidden"},
		"an error code": {func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, `{"errors":[{"code":"`+private+`"}]}`, http.StatusNotFound)
		}, "404 Not Found"},
		"no token": {func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path != "/page" {
				w.Header().Set("WWW-Authenticate", `Bearer realm="http://`+r.Host+`/page"`)
				w.WriteHeader(http.StatusUnauthorized)
			}
			_, _ = fmt.Fprintf(w, `{"page":%q}`, private)
		}, errGarbled.Error()},
		"an endless manifest": {func(w http.ResponseWriter, r *http.Request) {
			chunk := make([]byte, 1<<16)
			for err := error(nil); err == nil && r.Method == http.MethodGet && r.URL.Path != "/v2/"; {
				_, err = w.Write(chunk)
			}
		}, errLarge.Error()},
	} {
		server := httptest.NewServer(test.serve)
		err := Registry(core)(t.Context(), "default", facts.EntrypointNeed{Image: server.Listener.Addr().String() + "/tool"}).Err
		if err == nil || !strings.Contains(err.Error(), test.want) || strings.Contains(err.Error(), private) {
			t.Errorf("%s: got %v, want %q", name, err, test.want)
		}
		server.Close()
	}
}

// The addresses are only judged: nothing is dialled.
func TestLinkLocalAddressesAreRefused(t *testing.T) {
	for address, refused := range map[string]bool{
		"169.254.0.1:80": true, "[::ffff:169.254.0.1]:80": true, "[fe80::1%eth0]:443": true, "192.0.2.1:443": false, "10.0.0.1:5000": false,
	} {
		if err := refuseLinkLocal("tcp", address, nil); errors.Is(err, errLinkLocal) != refused || !refused && err != nil {
			t.Errorf("%s gives %v", address, err)
		}
	}
}

func TestPanicFailsOneLookup(t *testing.T) {
	cache := NewCache(func(context.Context, string, facts.EntrypointNeed) facts.Entrypoint { panic("boom") })
	defer cache.Close()
	ready := make(chan struct{})
	cache.Get("ns", facts.EntrypointNeed{Image: "i"}, "wf", func() { close(ready) })
	<-ready
	if answer, _ := cache.Get("ns", facts.EntrypointNeed{Image: "i"}, "wf", func() {}); answer.Err == nil || !strings.Contains(answer.Err.Error(), "boom") {
		t.Errorf("got %+v", answer)
	}
}
