package store_test

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"github.com/tiphys-io/tiphys/internal/store"
	"github.com/tiphys-io/tiphys/internal/store/client"
	"github.com/tiphys-io/tiphys/internal/store/provider"
	"github.com/tiphys-io/tiphys/internal/testing/storetest"
)

// refusesToStart wants an error that mentions a text.
func refusesToStart(t *testing.T, options store.Options, want string) {
	t.Helper()
	options.Cluster = &rest.Config{Host: "http://127.0.0.1:1"} // a start asks it nothing
	server, err := store.Start(t.Context(), options)
	if err == nil {
		must(t, server.Close())
	}
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error that mentions %q", err, want)
	}
}

func TestStartChecksTheDirectory(t *testing.T) {
	dirWith := func(name, content string) string {
		dir := t.TempDir()
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
		return dir
	}
	h := onDisk(t, store.Options{Dir: dirWith("lost+found/x", "")})
	upload := beginUpload(t, h.admin, "model@1", noise(1<<20))
	eventually(t, "the upload arrives", func() bool { return receiving(t, h.Dir) > 0 })
	refusesToStart(t, store.Options{Dir: h.Dir}, "another process is using it")
	must(t, upload.finish(nil))

	refusesToStart(t, store.Options{Dir: dirWith("format-version", "2\n")}, `format version "2"`)
	foreign := dirWith("incoming/mail", "precious")
	refusesToStart(t, store.Options{Dir: foreign}, "it is not a store")
	if got := filesIn(t, foreign); len(got) != 1 {
		t.Errorf("a directory that was refused now has %q", got)
	}
	refusesToStart(t, store.Options{}, "either a directory or a bucket")
	refusesToStart(t, store.Options{S3: provider.S3{URL: "bucket"}}, "http[s]://host[:port]/bucket")
	refusesToStart(t, store.Options{Dir: t.TempDir(), TLSDir: t.TempDir()}, "tls.crt")
}

var everyCall = []string{
	"GET packages", "GET packages/model", "GET packages/model/1", "PUT packages/model/2", "DELETE packages/model/1",
	"GET packages/model/1/metadata", "PATCH packages/model/1/metadata",
	"GET artifact?key=a/b", "PUT artifact?key=c", "DELETE artifact?key=a/b", "GET artifacts", "DELETE artifacts?prefix=a",
}

func TestEveryCallIsGuarded(t *testing.T) {
	h := onDisk(t, store.Options{})
	h.upload("model@1", "weights")
	must(t, h.tryPut("a/b", "x"))
	for authorization, want := range map[string]int{
		"":                              http.StatusUnauthorized,
		"Bearer wrong":                  http.StatusUnauthorized,
		"Bearer tiphys-login.wrong":     http.StatusUnauthorized,
		"Basic " + storetest.AdminToken: http.StatusUnauthorized,
		"Bearer " + h.PodToken("other"): http.StatusForbidden,
	} {
		for _, call := range everyCall {
			method, path, _ := strings.Cut(call, " ")
			if status, reply := h.call(method, "team/"+path, "{}", "Authorization", authorization); status != want {
				t.Errorf("%s with %q: %d %s", call, authorization, status, reply)
			}
		}
	}
	h.hasFiles(4)

	for _, call := range everyCall {
		method, path, _ := strings.Cut(call, " ")
		status, reply := h.call(method, "team/"+path, "{}", "Authorization", "Bearer "+h.PodToken(namespace))
		if forPeople := method == "PATCH" || call == "DELETE packages/model/1"; forPeople && status != http.StatusForbidden || !forPeople && status/100 != 2 {
			t.Errorf("%s by a pod of the namespace: %d %s", call, status, reply)
		}
	}
}

func TestNobodyIsServedWhileReviewsFail(t *testing.T) {
	cluster := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "down", http.StatusInternalServerError) }))
	defer cluster.Close()
	h := onDisk(t, store.Options{Cluster: &rest.Config{Host: cluster.URL}})
	fails(t, h.tryPut("out", "x"), client.ErrRetryable, "ask Kubernetes")
	h.hasFiles(0)
}

func TestTLS(t *testing.T) {
	certificate, key, err := cert.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	must(t, err)
	dir := t.TempDir()
	for name, content := range map[string][]byte{"tls.crt": certificate, "tls.key": key, "ca.crt": certificate} {
		must(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	h := onDisk(t, store.Options{TLSDir: dir})
	h.upload("model@1", noise(5<<20))
	h.holds("model@1", noise(5<<20))

	h.CA = ""
	_, err = h.Client(t, storetest.AdminToken).ListPackages(t.Context(), namespace)
	fails(t, err, client.ErrRefused, "certificate")
}
