package entrypoint

import (
	"context"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	testclock "k8s.io/utils/clock/testing"

	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane"
	"github.com/tiphys-io/tiphys/internal/testing/clustertest"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
)

// hub is a registry that counts pulls as Docker Hub does, and can be made to refuse.
type hub struct {
	*testing.T
	server *httptest.Server
	image  name.Reference
	// refusal is the status of every reply, unless it is zero.
	refusal, pulls atomic.Int32

	cache *Cache
	clock *testclock.FakePassiveClock
}

func newHub(t *testing.T, core corev1client.CoreV1Interface) *hub {
	h := &hub{T: t, cache: NewCache(Registry(core)), clock: testclock.NewFakePassiveClock(time.Now())}
	h.cache.clock = h.clock
	t.Cleanup(h.cache.Close)
	images := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	h.server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if code := int(h.refusal.Load()); code != 0 {
			if code == http.StatusTooManyRequests {
				w.Header().Set("Retry-After", "600")
			}
			w.WriteHeader(code)
			return
		}
		if r.Method == http.MethodGet && strings.Contains(r.URL.Path, "/manifests/") {
			h.pulls.Add(1)
		}
		images.ServeHTTP(w, r)
	}))
	t.Cleanup(h.server.Close)
	var err error
	h.image, err = name.ParseReference(h.server.Listener.Addr().String() + "/tool")
	must(t, err)
	return h
}

func (h *hub) imageOf(program string) v1.Image {
	image, err := mutate.Config(empty.Image, v1.Config{Entrypoint: []string{program}})
	must(h.T, err)
	return image
}

func (h *hub) push(program string) { must(h.T, remote.Write(h.image, h.imageOf(program))) }

// ask returns the cache's answer once some time has passed.
func (h *hub) ask(after time.Duration, namespace string) facts.Entrypoint {
	h.clock.SetTime(h.clock.Now().Add(after))
	for {
		ready := make(chan struct{})
		if answer, known := h.cache.Get(namespace, facts.EntrypointNeed{Image: h.image.Name()}, "wf", func() { close(ready) }); known {
			return answer
		}
		<-ready
	}
}

func (h *hub) expect(answer facts.Entrypoint, program string) {
	h.Helper()
	if answer.Err != nil || !slices.Equal(answer.Entrypoint, []string{program}) {
		h.Errorf("got %+v, want %s", answer, program)
	}
}

// wait returns how long an answer asks a step to wait, or zero if it is final.
func (h *hub) wait(answer facts.Entrypoint) time.Duration {
	if failure, ok := errors.AsType[*facts.RegistryUnavailable](answer.Err); ok {
		return failure.RetryAt.Sub(h.clock.Now())
	}
	return 0
}

func TestRegistryWithLimitsAndOutages(t *testing.T) {
	core, err := corev1client.NewForConfig(clustertest.Start(t, controlplane.Options{}).Config())
	must(t, err)
	t.Run("each version is pulled once, and a tag that moves is followed", func(t *testing.T) {
		h := newHub(t, core)
		h.push("/first")
		for _, namespace := range []string{"a", "a", "b", "c"} {
			h.expect(h.ask(time.Hour, namespace), "/first")
		}
		h.push("/second")
		h.expect(h.ask(answerTTL, "a"), "/second")
		if pulls := h.pulls.Load(); pulls != 2 {
			t.Errorf("made %d pulls", pulls)
		}
	})
	t.Run("the last answer serves in an outage, but not after a refusal", func(t *testing.T) {
		h := newHub(t, core)
		h.push("/tool")
		h.expect(h.ask(0, "a"), "/tool")
		h.refusal.Store(http.StatusBadGateway)
		h.expect(h.ask(time.Hour, "a"), "/tool")
		h.expect(h.ask(time.Hour, "a"), "/tool")
		if answer := h.ask(0, "b"); answer.Err == nil {
			t.Error("a namespace that never had the answer got it")
		}
		h.refusal.Store(http.StatusForbidden)
		if answer := h.ask(time.Hour, "a"); answer.Err == nil || h.wait(answer) != 0 {
			t.Errorf("got %+v", answer)
		}
	})
	t.Run("tries back off until the registry answers", func(t *testing.T) {
		h := newHub(t, core)
		h.push("/tool")
		h.refusal.Store(http.StatusServiceUnavailable)
		wait := time.Hour // far enough from the real clock, by which the resolver goes
		for _, want := range []int{2, 4, 8, 16, 32, 64, 128, 256, 300, 300} {
			if wait = h.wait(h.ask(wait, "a")); wait != time.Duration(want)*time.Second {
				t.Fatalf("waits %s, want %d s", wait, want)
			}
		}
		h.refusal.Store(0)
		h.expect(h.ask(wait, "a"), "/tool")
	})
	t.Run("Retry-After is honoured", func(t *testing.T) {
		h := newHub(t, core)
		h.refusal.Store(http.StatusTooManyRequests)
		if answer := h.ask(0, "a"); h.wait(answer) < 10*time.Minute || !strings.Contains(answer.Err.Error(), "429") {
			t.Errorf("waits %s for %v", h.wait(answer), answer.Err)
		}
	})
	t.Run("a registry that is down is waited for", func(t *testing.T) {
		h := newHub(t, core)
		h.server.Close()
		if answer := h.ask(0, "a"); h.wait(answer) == 0 {
			t.Errorf("got %+v", answer)
		}
	})
	t.Run("an image for another architecture has an entrypoint too", func(t *testing.T) {
		h := newHub(t, core)
		on := func(system string) mutate.IndexAddendum {
			return mutate.IndexAddendum{Add: h.imageOf("/" + system), Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: system, Architecture: "other"}}}
		}
		must(t, remote.WriteIndex(h.image, mutate.AppendManifests(empty.Index, on("windows"), on("linux"))))
		h.expect(h.ask(0, "a"), "/linux")
	})
}

func TestOnlyRetryableFailuresAreRetryable(t *testing.T) {
	for cause, want := range map[error]bool{
		&net.OpError{Op: "dial", Err: &net.DNSError{IsTimeout: true}}:  true,
		&net.OpError{Op: "dial", Err: &net.DNSError{IsNotFound: true}}: false,
		&net.OpError{Op: "dial", Err: errLinkLocal}:                    false,
		context.DeadlineExceeded:                                       true,
		io.ErrUnexpectedEOF:                                            true,
		errLarge:                                                       false,
		errors.New("invalid character"):                                false,
	} {
		if got := isRetryable(withoutReply(cause)); got != want {
			t.Errorf("%v: retryable is %t", cause, got)
		}
	}
}
