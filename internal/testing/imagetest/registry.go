// Package imagetest builds images for tests, and serves them from a registry on loopback.
package imagetest

import (
	"encoding/base64"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// The credentials that a Registry wants.
const (
	User     = "jason"
	Password = "fleece"
)

// Registry is a registry behind basic authentication.
type Registry struct {
	// Host begins the names of its images.
	Host string

	t      testing.TB
	server *httptest.Server

	mu       sync.Mutex
	requests []string
	fault    func(http.ResponseWriter, *http.Request) bool
}

// NewRegistry serves until the test ends.
func NewRegistry(t testing.TB) *Registry {
	r := &Registry{t: t}
	images := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	r.server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if user, password, _ := req.BasicAuth(); user != User || password != Password {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		r.mu.Lock()
		r.requests = append(r.requests, req.Method+" "+req.URL.Path)
		fault := r.fault
		r.mu.Unlock()
		if fault == nil || !fault(w, req) {
			images.ServeHTTP(w, req)
		}
	}))
	t.Cleanup(r.Stop)
	r.Host = r.server.Listener.Addr().String()
	return r
}

// Stop takes the registry down.
func (r *Registry) Stop() {
	r.server.CloseClientConnections()
	r.server.Close()
}

// Inject calls fault with each request, which counts as answered if it returns true. Nil removes the fault.
func (r *Registry) Inject(fault func(http.ResponseWriter, *http.Request) bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.fault = fault
}

// Count returns how many requests since the last Push had the method, and part in their path.
func (r *Registry) Count(method, part string) (n int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, request := range r.requests {
		if strings.HasPrefix(request, method+" ") && strings.Contains(request, part) {
			n++
		}
	}
	return n
}

// Push stores an image or an index under a name such as "tool:1", and returns its full name.
func (r *Registry) Push(short string, image remote.Taggable) string {
	r.t.Helper()
	full := r.Host + "/" + short
	ref, err := name.ParseReference(full)
	must(r.t, err)
	must(r.t, remote.Push(ref, image, remote.WithAuth(&authn.Basic{Username: User, Password: Password})))
	r.mu.Lock()
	defer r.mu.Unlock()
	r.requests = nil
	return full
}

// DockerConfig returns a config.json with a password for the registry.
func (r *Registry) DockerConfig(password string) string {
	return fmt.Sprintf(`{"auths": {%q: {"auth": %q}}}`, r.Host, base64.StdEncoding.EncodeToString([]byte(User+":"+password)))
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
