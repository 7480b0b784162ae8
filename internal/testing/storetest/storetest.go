// Package storetest starts the real store for tests, with a stand-in for the API server that reviews its callers.
package storetest

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sirupsen/logrus"
	authnv1 "k8s.io/api/authentication/v1"
	authzv1 "k8s.io/api/authorization/v1"
	"k8s.io/client-go/rest"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/internal/store"
	"github.com/tiphys-io/tiphys/internal/store/client"
)

// AdminToken is that of a person, "admin", who may do anything anywhere.
const AdminToken = "admin-token"

const podTokenPrefix = "pod-token-of-"

// Store is a store that runs until its test ends.
type Store struct {
	*store.Server

	URL, CA, Dir string
}

// Start fills in what options lack: a temporary directory, a cluster and a silent log.
func Start(t testing.TB, options store.Options) *Store {
	t.Helper()
	if options.Dir == "" && options.S3.URL == "" {
		options.Dir = t.TempDir()
		options.Volatile = true
	}
	if options.Cluster == nil {
		cluster := httptest.NewServer(Reviews())
		t.Cleanup(cluster.Close)
		options.Cluster = &rest.Config{Host: cluster.URL}
	}
	if options.Log == nil {
		log := logrus.New()
		log.SetOutput(io.Discard)
		options.Log = log
	}
	server, err := store.Start(t.Context(), options)
	if err != nil {
		t.Fatalf("start the store: %v", err)
	}
	t.Cleanup(func() {
		if err := server.Close(); err != nil {
			t.Errorf("close the store: %v", err)
		}
	})
	s := &Store{Server: server, Dir: options.Dir}
	s.URL, s.CA = server.Endpoint()
	return s
}

// PodToken returns the token of a pod in a namespace.
func (*Store) PodToken(namespace string) string { return podTokenPrefix + namespace }

// TokenFile returns the path of a file that contains PodToken.
func (s *Store) TokenFile(t testing.TB, namespace string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "token")
	if err := os.WriteFile(path, []byte(s.PodToken(namespace)), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// Client returns a client that sends a token.
func (s *Store) Client(t testing.TB, token string) *client.Client {
	t.Helper()
	c, err := client.New(client.Options{URL: s.URL, CA: s.CA, Token: client.Token(token)})
	if err != nil {
		t.Fatal(err)
	}
	return c
}

// Reviews answers TokenReviews and SubjectAccessReviews for AdminToken and every PodToken,
// and says that every namespace exists.
func Reviews() *http.ServeMux {
	mux := http.NewServeMux()
	mux.Handle("POST /apis/authentication.k8s.io/v1/tokenreviews", Answer(func(review *authnv1.TokenReview) {
		forStore := slices.Contains(review.Spec.Audiences, storeapi.Audience)
		if namespace, ok := strings.CutPrefix(review.Spec.Token, podTokenPrefix); ok && forStore {
			review.Status.User.Username = "system:serviceaccount:" + namespace + ":default"
			review.Status.Audiences = []string{storeapi.Audience}
		} else if review.Spec.Token == AdminToken && !forStore {
			review.Status.User.Username = "admin"
		}
		review.Status.Authenticated = review.Status.User.Username != ""
	}))
	mux.Handle("POST /apis/authorization.k8s.io/v1/subjectaccessreviews", Answer(func(review *authzv1.SubjectAccessReview) {
		review.Status.Allowed = review.Spec.User == "admin"
	}))
	mux.HandleFunc("GET /api/v1/namespaces", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, `{"items": [{"metadata": {"uid": "the-uid", "creationTimestamp": "2020-01-01T00:00:00Z"}}]}`)
	})
	return mux
}

// Answer replies to a create with the object that it was sent, as fill has left it.
func Answer[T any](fill func(*T)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		object := new(T)
		if err := json.NewDecoder(r.Body).Decode(object); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		fill(object)
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(object)
	}
}
