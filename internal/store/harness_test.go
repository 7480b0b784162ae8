package store_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/internal/store"
	"github.com/tiphys-io/tiphys/internal/store/client"
	"github.com/tiphys-io/tiphys/internal/testing/storetest"
)

// namespace is where the tests work, unless they are about namespaces.
const namespace = "team"

// A harness is a test with a store, and a client that may do anything in it.
type harness struct {
	*testing.T
	*storetest.Store
	admin *client.Client
	// files returns the names of all files but the store's own.
	files func() []string
}

// Failed is the test's and not the store's, which makes a harness a testing.TB.
func (h *harness) Failed() bool { return h.T.Failed() }

func onDisk(t *testing.T, options store.Options) *harness {
	h := &harness{T: t, Store: storetest.Start(t, options)}
	h.admin, h.files = h.Client(t, storetest.AdminToken), func() []string { return filesIn(t, h.Dir) }
	return h
}

func inBucket(t *testing.T, bucket *bucket, options store.Options) *harness {
	options.S3 = bucket.where
	h := &harness{T: t, Store: storetest.Start(t, options), files: bucket.files}
	h.admin = h.Client(t, storetest.AdminToken)
	return h
}

func eachProvider(t *testing.T, options store.Options, test func(*harness)) {
	t.Run("directory", func(t *testing.T) { test(onDisk(t, options)) })
	t.Run("s3", func(t *testing.T) { test(inBucket(t, newBucket(t), options)) })
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fails wants an error of a kind, with a text in its message.
func fails(t testing.TB, err, kind error, text string) {
	t.Helper()
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error that is %q and mentions %q", err, kind, text)
	}
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	err := wait.PollUntilContextTimeout(t.Context(), 5*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) { return holds(), nil })
	if err != nil {
		t.Fatalf("waiting until %s: %v", what, err)
	}
}

// ownFile reports whether a file is the store's own, rather than part of what it keeps.
func ownFile(name string) bool {
	top, _, _ := strings.Cut(name, "/")
	return slices.Contains([]string{"lock", "format-version", "origin.json", "authority.pem", "grant.key", "bindings"}, top) || name == "incoming"
}

// filesIn counts an empty directory as a file, since none should be left either.
func filesIn(t testing.TB, dir string) []string {
	var names []string
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || ownFile(name) {
			return nil //nolint:nilerr // the store is changing the tree
		}
		if inside, _ := os.ReadDir(filepath.Join(dir, name)); len(inside) == 0 {
			names = append(names, name)
		}
		return nil
	})
	must(t, err)
	return names
}

func (h *harness) hasFiles(want int) {
	h.Helper()
	if got := h.files(); len(got) != want {
		h.Errorf("the store has the files %q, want %d", got, want)
	}
}

// file returns the path of the one file with that suffix.
func (h *harness) file(suffix string) string {
	h.Helper()
	found := slices.DeleteFunc(h.files(), func(name string) bool { return !strings.HasSuffix(name, suffix) })
	if len(found) != 1 {
		h.Fatalf("the files that end in %s are %q", suffix, found)
	}
	return filepath.Join(h.Dir, found[0])
}

func ref(text string) storeapi.Ref {
	name, version, _ := strings.Cut(text, "@")
	return storeapi.Ref{Namespace: namespace, Name: name, Version: version}
}

// noise returns bytes that are the same for the same size.
func noise(size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return string(data)
}

func (h *harness) tryUpload(name, content string) (storeapi.Package, error) {
	return h.admin.PutPackage(h.Context(), ref(name), strings.NewReader(content), client.Upload{})
}

func (h *harness) upload(name, content string) storeapi.Package {
	h.Helper()
	p, err := h.tryUpload(name, content)
	must(h, err)
	return p
}

func (h *harness) tryPut(key, content string) error {
	_, err := h.admin.PutArtifact(h.Context(), namespace, key, strings.NewReader(content), 0)
	return err
}

func readAll(download *client.Download, err error) (string, error) {
	if err != nil {
		return "", err
	}
	content, err := io.ReadAll(download)
	return string(content), errors.Join(err, download.Close())
}

func (h *harness) download(name string) (string, error) {
	return readAll(h.admin.GetPackage(h.Context(), ref(name)))
}

func (h *harness) get(key string) (string, error) {
	return readAll(h.admin.GetArtifact(h.Context(), namespace, key))
}

func (h *harness) deleteKey(key string) error {
	return deleteKey(h.Context(), h.URL, storetest.AdminToken, key)
}

// deleteKey calls a route that the client has no use for.
func deleteKey(ctx context.Context, storeURL, token, key string) error {
	address := storeURL + "/v1/namespaces/" + namespace + "/artifact?key=" + url.QueryEscape(key)
	request, err := http.NewRequestWithContext(ctx, http.MethodDelete, address, nil)
	if err != nil {
		return err
	}
	request.Header.Set(storeapi.HeaderToken, token)
	response, err := http.DefaultTransport.RoundTrip(request)
	if err != nil {
		return err
	}
	if response.StatusCode != http.StatusNoContent {
		err = errors.New(response.Status)
	}
	return errors.Join(err, response.Body.Close())
}

func (h *harness) holds(name, want string) {
	h.Helper()
	if got, err := h.download(name); err != nil || got != want {
		h.Errorf("%s holds %.40q (%d bytes, %v), want %.40q", name, got, len(got), err, want)
	}
}

// names joins what a listing returned.
func (h *harness) names(packages []storeapi.Package, err error) string {
	h.Helper()
	must(h, err)
	var names []string
	for _, p := range packages {
		names = append(names, p.Name+"@"+p.Version)
	}
	return strings.Join(names, " ")
}

func (h *harness) keys(prefix string) []string {
	h.Helper()
	artifacts, err := h.admin.ListArtifacts(h.Context(), namespace, prefix)
	must(h, err)
	var keys []string
	for _, artifact := range artifacts {
		keys = append(keys, artifact.Key)
	}
	return keys
}

// call sends a request as curl would, with none of the client's checks. Headers are name-value pairs.
func (h *harness) call(method, path, body string, headers ...string) (int, string) {
	h.Helper()
	return h.send(method, "/v1/namespaces/"+path, body, headers...)
}

func (h *harness) send(method, path, body string, headers ...string) (int, string) {
	h.Helper()
	request, err := http.NewRequestWithContext(h.Context(), method, h.URL+path, strings.NewReader(body))
	must(h, err)
	request.Header.Set("Authorization", "Bearer "+storetest.AdminToken)
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	response, err := http.DefaultTransport.RoundTrip(request)
	must(h, err)
	reply, err := io.ReadAll(response.Body)
	must(h, errors.Join(err, response.Body.Close()))
	return response.StatusCode, string(bytes.TrimSpace(reply))
}

// A slowUpload is under way until its pipe is closed.
type slowUpload struct {
	*io.PipeWriter
	result chan error
}

// beginUpload returns when the client has taken the first bytes.
func beginUpload(t testing.TB, c *client.Client, name, first string) *slowUpload {
	t.Helper()
	r, w := io.Pipe()
	u := &slowUpload{PipeWriter: w, result: make(chan error, 1)}
	go func() {
		_, err := c.PutPackage(t.Context(), ref(name), r, client.Upload{})
		r.CloseWithError(err)
		u.result <- err
	}()
	_, err := io.WriteString(w, first)
	must(t, err)
	return u
}

func (u *slowUpload) finish(err error) error {
	u.CloseWithError(err)
	return <-u.result
}
