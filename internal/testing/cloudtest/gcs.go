package cloudtest

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/golang-jwt/jwt/v5"
	"google.golang.org/api/option"
	"google.golang.org/api/storage/v1"
)

var fakeGCS = &emulator{program: "fake-gcs-server", args: func(port string) []string {
	return []string{"-scheme=http", "-host=" + Loopback, "-port=" + port, "-backend=memory", "-log-level=error"}
}}

var accountKey = sync.OnceValues(func() (*rsa.PrivateKey, error) { return rsa.GenerateKey(rand.Reader, 2048) })

// PodToken is the token of a Kubernetes service account that both clouds trust.
const PodToken = "the-pods-own-token"

// GCS is a bucket. Its tokens are got by "key", "metadata" or "federation".
type GCS struct {
	*Front

	// URL serves the JSON API below /storage/v1/, a metadata server, and /federation, which takes PodToken.
	URL string
	// Emulator is the host and port behind the front, which needs no token.
	Emulator string
	// Key is a service account's key in JSON.
	Key string

	objects *storage.ObjectsService
}

// StartGCS makes a bucket, with its front at an address of this machine.
func StartGCS(t *testing.T, host string) *GCS {
	t.Helper()
	behind := fakeGCS.need(t)
	key, err := accountKey()
	must(t, err)
	g := &GCS{Front: newFront(t, behind), Emulator: behind.Host}
	g.URL = g.serve(host, g.handler(&key.PublicKey), nil)
	text, err := json.Marshal(map[string]string{
		"type": "service_account", "client_email": "steps@example.invalid", "token_uri": g.URL + "/token",
		"private_key": string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)})),
	})
	must(t, err)
	endpoint := option.WithEndpoint(behind.String() + "/storage/v1/")
	service, err := storage.NewService(t.Context(), option.WithHTTPClient(&http.Client{}), endpoint)
	must(t, err)
	g.Key, g.objects = string(text), service.Objects
	_, err = service.Buckets.Insert("project", &storage.Bucket{Name: g.Name}).Do()
	must(t, err)
	return g
}

func (g *GCS) handler(key *rsa.PublicKey) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch path := r.URL.Path; {
		case path == "/token":
			assertion := r.FormValue("assertion")
			if _, err := jwt.Parse(assertion, func(*jwt.Token) (any, error) { return key, nil }); err != nil {
				refuseGrant(w, assertion)
			} else {
				g.grant(w, "key")
			}
		case path == "/federation" && r.FormValue("subject_token") == PodToken:
			g.grant(w, "federation")
		case path == "/federation":
			refuseGrant(w, r.FormValue("subject_token"))
		case path == "/computeMetadata/v1/instance/service-accounts/default/token" && r.Header.Get("Metadata-Flavor") == "Google":
			g.grant(w, "metadata")
		case strings.HasPrefix(path, "/computeMetadata/"):
			http.NotFound(w, r)
		case g.admits(w, r):
			g.forward(w, r)
		}
	})
}

// Env returns the variables that lead Google's clients to the front, and to no other host.
func (g *GCS) Env() map[string]string {
	return map[string]string{
		"CLOUDSDK_API_ENDPOINT_OVERRIDES_STORAGE": g.URL + "/storage/v1/",
		"GCE_METADATA_HOST":                       strings.TrimPrefix(g.URL, "http://"),
	}
}

// Keys returns the names of the objects, in order.
func (g *GCS) Keys() (keys []string) {
	page, err := g.objects.List(g.Name).Do()
	must(g.t, err)
	for _, object := range page.Items {
		keys = append(keys, object.Name)
	}
	return keys
}
