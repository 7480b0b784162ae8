package kubeconfig

import (
	"cmp"
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A server answers its one user, known by a token or a certificate's name, with its own name and the request's body.
type server struct {
	*httptest.Server
	user atomic.Pointer[string]
	// cutOff has it drop the next request once that has arrived.
	cutOff atomic.Bool
}

func newServer(t *testing.T, name, user string) *server {
	s := &server{}
	s.user.Store(&user)
	s.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		caller := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
		if certificates := r.TLS.PeerCertificates; len(certificates) > 0 {
			caller = certificates[0].DNSNames[0]
		}
		switch {
		case s.cutOff.Swap(false):
			panic(http.ErrAbortHandler)
		case caller != *s.user.Load():
			w.WriteHeader(http.StatusUnauthorized)
		default:
			_, _ = fmt.Fprintf(w, "%s got %s", name, body)
		}
	}))
	certificate, err := tls.X509KeyPair(newCertificate(t, "127.0.0.1"))
	must(t, err)
	s.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}, ClientAuth: tls.RequestClientCert}
	s.Config.ErrorLog = log.New(io.Discard, "", 0)
	s.StartTLS()
	t.Cleanup(s.Close)
	return s
}

func newCertificate(t *testing.T, name string) (certificate, key []byte) {
	certificate, key, err := cert.GenerateSelfSignedCertKey(name, nil, nil)
	must(t, err)
	return certificate, key
}

func (s *server) cluster() *clientcmdapi.Cluster {
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.Certificate().Raw})
	return &clientcmdapi.Cluster{Server: s.URL, CertificateAuthorityData: ca}
}

// A laptop has a kubeconfig, and a command that has read it.
type laptop struct {
	*testing.T
	dir    string
	file   *clientcmdapi.Config
	config *rest.Config
	client *http.Client
}

// use makes a context the current one. Its cluster and its user have its name.
func (l *laptop) use(name string, s *server, user clientcmdapi.AuthInfo) {
	l.file.Clusters[name], l.file.AuthInfos[name] = s.cluster(), &user
	l.file.Contexts[name], l.file.CurrentContext = &clientcmdapi.Context{Cluster: name, AuthInfo: name}, name
	must(l.T, clientcmd.WriteToFile(*l.file, filepath.Join(l.dir, "config")))
}

func (l *laptop) write(name string, content []byte) string {
	path := filepath.Join(l.dir, name)
	must(l.T, os.WriteFile(path, content, 0o600))
	return path
}

// posts makes a request, with the command that it starts the first time, and checks that its answer or its error has the text.
func (l *laptop) posts(want string) {
	l.Helper()
	if l.client == nil {
		context, err := Load(Choice{Kubeconfig: filepath.Join(l.dir, "config")})
		must(l.T, err)
		l.config, err = context.Follow()
		must(l.T, err)
		l.client, err = rest.HTTPClientFor(l.config)
		must(l.T, err)
	}
	response, err := l.client.Post(l.config.Host, "text/plain", strings.NewReader("oars"))
	got := fmt.Sprint(err)
	if err == nil {
		body, err := io.ReadAll(response.Body)
		must(l.T, cmp.Or(err, response.Body.Close()))
		got = response.Status + ": " + string(body)
	}
	if !strings.Contains(got, want) {
		l.Errorf("got %q, want %q", got, want)
	}
}

func newLaptop(t *testing.T) *laptop {
	t.Parallel()
	return &laptop{T: t, dir: t.TempDir(), file: clientcmdapi.NewConfig()}
}

func token(text string) clientcmdapi.AuthInfo { return clientcmdapi.AuthInfo{Token: text} }

func TestRotatedCredentialsAreUsed(t *testing.T) {
	for name, credentials := range map[string]func(l *laptop, user string) clientcmdapi.AuthInfo{
		"token": func(_ *laptop, user string) clientcmdapi.AuthInfo { return token(user) },
		"token file": func(l *laptop, user string) clientcmdapi.AuthInfo {
			return clientcmdapi.AuthInfo{TokenFile: l.write("token", []byte(user))}
		},
		"certificate files": func(l *laptop, user string) clientcmdapi.AuthInfo {
			certificate, key := newCertificate(l.T, user)
			return clientcmdapi.AuthInfo{ClientCertificate: l.write("crt", certificate), ClientKey: l.write("key", key)}
		},
		"exec plugin": func(l *laptop, user string) clientcmdapi.AuthInfo {
			const version = "client.authentication.k8s.io/v1"
			answer := l.write("answer", fmt.Appendf(nil, `{"apiVersion": %q, "kind": "ExecCredential", "status": {"token": %q}}`, version, user))
			return clientcmdapi.AuthInfo{Exec: &clientcmdapi.ExecConfig{
				APIVersion: version, Command: "cat", Args: []string{answer}, InteractiveMode: clientcmdapi.NeverExecInteractiveMode,
			}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			l, s := newLaptop(t), newServer(t, "dev", "old")
			l.use("dev", s, credentials(l, "old"))
			l.posts("dev got oars")
			s.user.Store(new("new"))
			l.posts("401")
			l.use("dev", s, credentials(l, "new"))
			l.posts("dev got oars")
		})
	}
}

func TestTheLocalClusterIsFollowedToANewPort(t *testing.T) {
	l, first, second := newLaptop(t), newServer(t, "first", "old"), newServer(t, "second", "new")
	l.use(localCluster, first, token("old"))
	l.posts("first got oars")
	first.Close()
	l.write("config", []byte("half: ["))
	l.posts("127.0.0.1")
	l.use(localCluster, second, token("new"))
	l.posts("second got oars")
	if host := Current(l.config).Host; host != second.URL {
		t.Errorf("the current config leads to %s", host)
	}
}

func TestNoOtherClusterIsFollowed(t *testing.T) {
	l, dev, production := newLaptop(t), newServer(t, "dev", "old"), newServer(t, "production", "root")
	l.use("dev", dev, token("old"))
	l.posts("dev got oars")
	dev.user.Store(new("new"))
	l.use("dev", dev, token("new"))
	l.use("production", production, token("root"))
	l.posts("dev got oars")

	dev.Close()
	l.posts("127.0.0.1")
	l.use("dev", production, token("root"))
	l.posts(`the context "dev" now leads to another server`)
}

func TestAWriteThatMayHaveArrivedIsNotRepeated(t *testing.T) {
	l, s := newLaptop(t), newServer(t, "dev", "old")
	l.use("dev", s, token("old"))
	l.posts("dev got oars")
	s.user.Store(new("new"))
	s.cutOff.Store(true)
	l.use("dev", s, token("new"))
	l.posts("EOF")
	l.posts("dev got oars")
}

func TestWhichServersAreOneCluster(t *testing.T) {
	at := func(address, name, ca string) *Context {
		server, err := url.Parse(address)
		must(t, err)
		return &Context{server: server, clusterName: name, Config: &rest.Config{TLSClientConfig: rest.TLSClientConfig{CAData: []byte(ca)}}}
	}
	for name, c := range map[string]struct {
		first, later *Context
		same         bool
	}{
		"a new CA":       {at("https://a.test", "a", "1"), at("https://a.test", "a", "2"), true},
		"a new port":     {at("https://127.0.0.1:1", "a", "1"), at("https://localhost:2", "a", "1"), true},
		"another tunnel": {at("https://127.0.0.1:1", "a", "1"), at("https://127.0.0.1:2", "a", "2"), false},
		"another proxy":  {at("http://127.0.0.1:1", "a", ""), at("http://127.0.0.1:2", "a", ""), false},
		"another host":   {at("https://a.test", localCluster, "1"), at("https://b.test", localCluster, "1"), false},
		"another path":   {at("https://127.0.0.1/a", "a", "1"), at("https://127.0.0.1/b", "a", "1"), false},
	} {
		if err := c.first.checkSameCluster(c.later); (err == nil) != c.same {
			t.Errorf("%s: %v", name, err)
		}
	}
}
