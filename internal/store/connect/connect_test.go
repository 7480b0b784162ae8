package connect_test

import (
	"crypto/tls"
	"encoding/json"
	"encoding/pem"
	"errors"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/internal/store"
	"github.com/tiphys-io/tiphys/internal/store/client"
	"github.com/tiphys-io/tiphys/internal/store/connect"
	"github.com/tiphys-io/tiphys/internal/testing/storetest"
)

// apiServer has what the embedded one lacks: Services, their proxy, and signing requests.
// The e2e tests take the same way on real Kubernetes.
type apiServer struct {
	anonymous *rest.Config
	// tamper, if set, changes a login before it is kept.
	tamper    func(*certificatesv1.CertificateSigningRequest)
	forbidden bool

	logins sync.Map
	mu     sync.Mutex
	// sent holds the credentials that reached the store.
	sent []string
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func sendJSON[T any](w http.ResponseWriter, value T) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(value)
}

func (a *apiServer) start(t *testing.T) *apiServer {
	const (
		logins  = "/apis/certificates.k8s.io/v1/certificatesigningrequests"
		service = "/api/v1/namespaces/tiphys/services/"
		proxied = service + "http:tiphys-store:http/proxy"
	)
	mux := storetest.Reviews()
	server := httptest.NewUnstartedServer(mux)
	server.TLS, server.EnableHTTP2 = &tls.Config{ClientAuth: tls.RequestClientCert}, true
	server.StartTLS()
	t.Cleanup(server.Close)
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	a.anonymous = &rest.Config{Host: server.URL, TLSClientConfig: rest.TLSClientConfig{CAData: ca}}

	mux.HandleFunc("POST "+logins, func(w http.ResponseWriter, r *http.Request) {
		if a.forbidden {
			http.Error(w, "not for you", http.StatusForbidden)
			return
		}
		storetest.Answer(func(login *certificatesv1.CertificateSigningRequest) {
			login.CreationTimestamp, login.Spec.Username = metav1.Now(), "system:anonymous"
			if len(r.TLS.PeerCertificates) > 0 || r.Header.Get("Authorization") != "" {
				login.Spec.Username = "admin"
			}
			if a.tamper != nil {
				a.tamper(login)
			}
			a.logins.Store(login.Name, login)
		})(w, r)
	})
	mux.HandleFunc(logins+"/{name}", func(w http.ResponseWriter, r *http.Request) {
		login, ok := a.logins.Load(r.PathValue("name"))
		if !ok {
			http.NotFound(w, r)
			return
		}
		if r.Method == http.MethodDelete {
			a.logins.Delete(r.PathValue("name"))
		}
		sendJSON(w, login)
	})
	mux.HandleFunc("GET "+service+"tiphys-store", func(w http.ResponseWriter, _ *http.Request) {
		sendJSON(w, corev1.Service{Spec: corev1.ServiceSpec{Ports: []corev1.ServicePort{{Name: "http"}}}})
	})
	backend, err := url.Parse(storetest.Start(t, store.Options{Cluster: a.anonymous}).URL)
	must(t, err)
	mux.Handle(proxied+"/", http.StripPrefix(proxied, &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.SetURL(backend)
		r.Out.Header.Del("Authorization")
		a.mu.Lock()
		defer a.mu.Unlock()
		a.sent = append(a.sent, r.Out.Header.Get(storeapi.HeaderToken))
	}}))
	return a
}

func (a *apiServer) withToken() *rest.Config {
	config := rest.CopyConfig(a.anonymous)
	config.BearerToken = storetest.AdminToken
	return config
}

func (a *apiServer) withCertificate(t *testing.T) *rest.Config {
	config := rest.CopyConfig(a.anonymous)
	var err error
	config.CertData, config.KeyData, err = cert.GenerateSelfSignedCertKey("admin", nil, nil)
	must(t, err)
	return config
}

func (a *apiServer) storeSaw(token string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Contains(a.sent, token)
}

func upload(t *testing.T, session *connect.Session) (storeapi.Package, error) {
	return session.PutPackage(t.Context(), storeapi.Ref{Namespace: "team", Name: "model", Version: "1"}, strings.NewReader("weights"), client.Upload{})
}

func TestLoginKeepsTheClustersCredentialFromTheStore(t *testing.T) {
	a := new(apiServer).start(t)
	for _, config := range []*rest.Config{a.withCertificate(t), a.withToken()} {
		session, err := connect.Open(t.Context(), connect.Options{Config: config})
		must(t, err)
		if p, err := upload(t, session); err != nil || p.Uploader != "admin" || a.storeSaw(storetest.AdminToken) {
			t.Errorf("uploaded by %q (%v); the store saw the token: %t", p.Uploader, err, a.storeSaw(storetest.AdminToken))
		}
		session.Close()
		if _, err := upload(t, session); !errors.Is(err, client.ErrRefused) {
			t.Errorf("after the logout: %v", err)
		}
	}
}

func TestWithoutTheRightToLogInOnlyATokenOfOnesOwnServes(t *testing.T) {
	a := (&apiServer{forbidden: true}).start(t)
	impersonating := a.withToken()
	impersonating.Impersonate.UserName = "guest"
	for _, config := range []*rest.Config{a.withCertificate(t), impersonating} {
		if _, err := connect.Open(t.Context(), connect.Options{Config: config}); err == nil || !strings.Contains(err.Error(), "tiphys-store-login") {
			t.Errorf("got %v", err)
		}
	}
	session, err := connect.Open(t.Context(), connect.Options{Config: a.withToken()})
	must(t, err)
	if p, err := upload(t, session); err != nil || p.Uploader != "admin" {
		t.Errorf("uploaded by %q (%v)", p.Uploader, err)
	}
}

func TestLoginsThatProveNothingAreRefused(t *testing.T) {
	type login = certificatesv1.CertificateSigningRequest
	for want, tamper := range map[string]func(*login){
		"anonymous":     func(l *login) { l.Spec.Username = "system:anonymous" },
		"no such login": func(l *login) { l.Spec.SignerName = certificatesv1.KubeAPIServerClientSignerName },
		"15m0s old":     func(l *login) { l.CreationTimestamp.Time = time.Now().Add(-time.Hour) },
		"guest may not": func(l *login) { l.Spec.Username = "guest" },
	} {
		session, err := connect.Open(t.Context(), connect.Options{Config: (&apiServer{tamper: tamper}).start(t).withToken()})
		must(t, err)
		if _, err := upload(t, session); !errors.Is(err, client.ErrRefused) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestMissingStoreIsExplained(t *testing.T) {
	_, err := connect.Open(t.Context(), connect.Options{Config: new(apiServer).start(t).withToken(), Namespace: "elsewhere"})
	if err == nil || !strings.Contains(err.Error(), "no Service tiphys-store in namespace elsewhere") {
		t.Errorf("got %v", err)
	}
}
