package entrypoint

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane"
	"github.com/tiphys-io/tiphys/internal/testing/clustertest"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// serveImage starts a registry that holds tool:latest, behind a password if one is given, and returns its host.
func serveImage(t *testing.T, password string) string {
	images := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, given, _ := r.BasicAuth(); password != "" && given != password {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		images.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	host := server.Listener.Addr().String()
	image, err := mutate.Config(empty.Image, v1.Config{Entrypoint: []string{"/tool"}, Cmd: []string{"run"}})
	must(t, err)
	reference, err := name.ParseReference(host + "/tool")
	must(t, err)
	must(t, remote.Write(reference, image, remote.WithAuth(&authn.Basic{Username: "user", Password: password})))
	return host
}

func TestRegistryUsesThePodsPullSecrets(t *testing.T) {
	public, private := serveImage(t, ""), serveImage(t, "sesame")
	core, err := corev1client.NewForConfig(clustertest.Start(t, controlplane.Options{}).Config())
	must(t, err)
	_, err = core.Secrets("default").Create(t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "pull"}, Type: corev1.SecretTypeDockerConfigJson,
		Data: map[string][]byte{corev1.DockerConfigJsonKey: fmt.Appendf(nil, `{"auths":{%q:{"username":"user","password":"sesame"}}}`, private)},
	}, metav1.CreateOptions{})
	must(t, err)
	_, err = core.ServiceAccounts("default").Create(t.Context(), &corev1.ServiceAccount{
		ObjectMeta: metav1.ObjectMeta{Name: "puller"}, ImagePullSecrets: []corev1.LocalObjectReference{{Name: "pull"}},
	}, metav1.CreateOptions{})
	must(t, err)

	for name, test := range map[string]struct {
		need  facts.EntrypointNeed
		fault string
	}{
		"public":           {facts.EntrypointNeed{Image: public + "/tool"}, ""},
		"pod's secret":     {facts.EntrypointNeed{Image: private + "/tool", PullSecrets: []string{"absent", "pull"}}, ""},
		"account's secret": {facts.EntrypointNeed{Image: private + "/tool", ServiceAccountName: "puller"}, ""},
		"no secret":        {facts.EntrypointNeed{Image: private + "/tool"}, "401"},
		"missing secret":   {facts.EntrypointNeed{Image: private + "/tool", PullSecrets: []string{"absent"}}, `"absent" not found`},
		"missing image":    {facts.EntrypointNeed{Image: public + "/other"}, "NAME_UNKNOWN"},
		"bad name":         {facts.EntrypointNeed{Image: public + "/Not Valid"}, "could not parse"},
	} {
		got := Registry(core)(t.Context(), "default", test.need)
		if test.fault != "" {
			if got.Err == nil || !strings.Contains(got.Err.Error(), test.fault) {
				t.Errorf("%s: got %v, want %s", name, got.Err, test.fault)
			}
		} else if got.Err != nil || !slices.Equal(slices.Concat(got.Entrypoint, got.Cmd), []string{"/tool", "run"}) {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestCacheSharesALookupWithinANamespaceOnly(t *testing.T) {
	var lookups atomic.Int32
	proceed, ready := make(chan struct{}), make(chan string, 3)
	cache := NewCache(func(_ context.Context, namespace string, _ facts.EntrypointNeed) facts.Entrypoint {
		lookups.Add(1)
		<-proceed
		return facts.Entrypoint{Cmd: []string{namespace}}
	})
	need := facts.EntrypointNeed{Image: "tool"}
	for _, asker := range []string{"one", "one", "two"} {
		if _, known := cache.Get("a", need, asker, func() { ready <- asker }); known {
			t.Fatal("answered before the lookup had")
		}
	}
	close(proceed)
	if first, second := <-ready, <-ready; first == second {
		t.Errorf("told %s twice", first)
	}
	if answer, known := cache.Get("a", need, "three", nil); !known || answer.Cmd[0] != "a" || lookups.Load() != 1 {
		t.Errorf("got %v, %t after %d lookups", answer, known, lookups.Load())
	}
	if _, known := cache.Get("b", need, "one", func() {}); known {
		t.Error("one namespace got another's answer")
	}
	cache.Close()
}
