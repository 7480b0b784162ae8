// Package cloudtest gives a test a bucket in fake-gcs-server or a container in Azurite. Neither emulator checks
// tokens, so each stands behind a front that does, issues them as the cloud would, and lets the test inject faults.
//
// A test is skipped unless its emulator is on the PATH, where .ci/emulators can put it.
package cloudtest

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/rand"
)

// requireVariable makes a missing emulator a failure.
const requireVariable = "TIPHYS_REQUIRE_EMULATORS"

// Loopback is the host of a front that only this machine need reach.
const Loopback = "127.0.0.1"

// An emulator is one process, which all tests of a program share. It ends with that program.
type emulator struct {
	program string
	args    func(port string) []string
	env     []string

	once sync.Once
	url  *url.URL
	err  error
	// life is the shell's input, which must stay open.
	life io.Closer
}

func (e *emulator) need(t *testing.T) *url.URL {
	t.Helper()
	if _, err := exec.LookPath(e.program); err != nil && os.Getenv(requireVariable) == "" {
		t.Skipf("%s is not installed: see .ci/emulators", e.program)
	}
	e.once.Do(func() { e.err = e.start() })
	must(t, e.err)
	return e.url
}

func (e *emulator) start() error {
	path, err := exec.LookPath(e.program)
	if err != nil {
		return err
	}
	free, err := net.Listen("tcp", Loopback+":0")
	if err != nil {
		return err
	}
	e.url = &url.URL{Scheme: "http", Host: free.Addr().String()}
	_ = free.Close()
	command := exec.Command("sh", append([]string{"-c", `"$@" & read -r _; kill -9 $!; wait`, "sh", path}, e.args(e.url.Port())...)...)
	var output bytes.Buffer
	command.Env, command.Stderr = append(os.Environ(), e.env...), &output
	if e.life, err = command.StdinPipe(); err == nil {
		err = command.Start()
	}
	if err != nil {
		return err
	}
	for deadline := time.Now().Add(2 * time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		if conn, err := net.Dial("tcp", e.url.Host); err == nil {
			return conn.Close()
		}
	}
	_ = e.life.Close()
	_ = command.Wait()
	return fmt.Errorf("%s does not listen: %s", e.program, &output)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// An Interceptor sees each request for the store, and reports whether it has answered it.
type Interceptor func(http.ResponseWriter, *http.Request) bool

// Front is what a bucket and a container have in common.
type Front struct {
	// Name is the bucket's or the container's.
	Name string

	t           *testing.T
	proxy       *httputil.ReverseProxy
	interceptor atomic.Pointer[Interceptor]

	mu sync.Mutex
	// grants has, for each token, how it was got.
	grants map[string]string
	used   []string
}

func newFront(t *testing.T, behind *url.URL) *Front {
	proxy := httputil.NewSingleHostReverseProxy(behind)
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	proxy.Transport = &http.Transport{DisableCompression: true, DisableKeepAlives: true}
	return &Front{Name: "test-" + rand.String(8), t: t, proxy: proxy, grants: map[string]string{}}
}

// Intercept sets the interceptor, which may be nil. It may be called concurrently.
func (f *Front) Intercept(interceptor Interceptor) { f.interceptor.Store(&interceptor) }

// Grants tells how each token that has reached the store was got.
func (f *Front) Grants() []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	var grants []string
	for _, token := range f.used {
		grants = append(grants, f.grants[token])
	}
	return grants
}

func (f *Front) grant(w http.ResponseWriter, how string) {
	token := "token-" + rand.String(16)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.grants[token] = how
	w.Header().Set("Content-Type", "application/json")
	_, _ = fmt.Fprintf(w, `{"access_token": %q, "token_type": "Bearer", "expires_in": 3600}`, token)
}

func refuseGrant(w http.ResponseWriter, credential string) {
	http.Error(w, fmt.Sprintf(`{"error": "invalid_grant", "error_description": "not with %s"}`, credential), http.StatusBadRequest)
}

// admits refuses a request that lacks one of the front's tokens.
func (f *Front) admits(w http.ResponseWriter, r *http.Request) bool {
	token := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.grants[token] == "" {
		http.Error(w, "no such token", http.StatusUnauthorized)
		return false
	}
	if !slices.Contains(f.used, token) {
		f.used = append(f.used, token)
	}
	return true
}

func (f *Front) forward(w http.ResponseWriter, r *http.Request) {
	if intercept := f.interceptor.Load(); intercept == nil || *intercept == nil || !(*intercept)(w, r) {
		f.proxy.ServeHTTP(w, r)
	}
}

// serve returns a URL, which is https if there is a certificate.
func (f *Front) serve(host string, handler http.Handler, certificate *tls.Certificate) string {
	listener, err := net.Listen("tcp", net.JoinHostPort(host, "0"))
	must(f.t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler, ErrorLog: f.proxy.ErrorLog}}
	f.t.Cleanup(server.Close)
	if certificate == nil {
		server.Start()
	} else {
		server.TLS = &tls.Config{Certificates: []tls.Certificate{*certificate}}
		server.StartTLS()
	}
	return server.URL
}
