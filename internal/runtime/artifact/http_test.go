package artifact

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
)

func (b *bench) serve(handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	b.Cleanup(server.Close)
	return server.URL
}

func atURL(url, fields string) string { return fmt.Sprintf("http: {url: %q, %s}", url, fields) }

func TestHTTPPutsAndGets(t *testing.T) {
	b := newBench(t)
	var stored atomic.Pointer[[]byte]
	url := b.serve(func(w http.ResponseWriter, r *http.Request) {
		switch body, _ := io.ReadAll(r.Body); {
		case r.URL.Path == "/moved":
			http.Redirect(w, r, "/", http.StatusTemporaryRedirect)
		case r.URL.Path == "/found":
			http.Redirect(w, r, "/", http.StatusFound)
		case r.URL.Path == "/sized" && r.ContentLength < 0:
			w.WriteHeader(http.StatusLengthRequired)
		case r.Method == http.MethodPut:
			stored.Store(&body)
		case stored.Load() == nil:
			http.NotFound(w, r)
		default:
			_, _ = w.Write(*stored.Load())
		}
	})
	b.notFound(b.loadError(atURL(url, "")))
	b.must(b.save(atURL(url+"/moved", ""), directory))
	b.loads(atURL(url+"/found", ""), directory)
	b.fails(b.save(atURL(url+"/found", ""), oneFile), "redirected with 302")
	b.fails(b.save(atURL(url, "")+none, directory), "takes one file")
	b.fails(b.save(atURL(url+"/sized", ""), oneFile), "saveStreamViaFile")
	b.must(b.save(atURL(url+"/sized", "saveStreamViaFile: true"), oneFile))
	b.loads(atURL(url, ""), oneFile)
	b.must(b.save(atURL(url+"/sized", "")+none, files{".": ""}))
	b.loads(atURL(url, ""), files{".": ""})
	b.holds(b.Scratch, files{})
}

func TestHTTPRetriesOnlyWhatIsRetryable(t *testing.T) {
	b := newBench(t)
	var archived atomic.Pointer[[]byte]
	var gets atomic.Int32
	url := b.serve(func(w http.ResponseWriter, r *http.Request) {
		if status, err := strconv.Atoi(r.URL.Path[1:]); err == nil {
			w.WriteHeader(status)
			return
		}
		if body, _ := io.ReadAll(r.Body); r.Method == http.MethodPut {
			archived.Store(&body)
			return
		}
		// The download breaks before its kind can be told, then in its middle, and then just before its end.
		data := *archived.Load()
		w.Header().Set("Content-Length", strconv.Itoa(len(data)))
		_, _ = w.Write(data[:[]int{5, len(data) / 2, len(data) - 1, len(data)}[gets.Add(1)-1]])
	})
	content := files{"a": noise(300_000), "b": "2"}
	b.must(b.save(atURL(url, ""), content))
	b.loads(atURL(url, ""), content)
	b.fails(b.loadError(atURL(url+"/403", "")), "403 Forbidden")
	if got := b.retries.Load(); got != 3 {
		t.Errorf("there were %d retries, want 3", got)
	}
	err := b.loadError(atURL(strings.Replace(url, "//", "//u:hidden@", 1)+"/503?signature=hidden", ""))
	b.fails(err, "gave up after")
	if strings.Contains(err.Error(), "hidden") {
		t.Errorf("a credential is in %q", err)
	}
}

func TestHTTPCredentialsGoToTheirOwnServerAlone(t *testing.T) {
	b := newBench(t)
	echo := func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprintf(w, "%s|%s|%s", r.Header.Get("Authorization"), r.Header.Get("X-Key"), r.Header.Get("X-Plain"))
	}
	other := b.serve(echo)
	url := b.serve(func(w http.ResponseWriter, r *http.Request) {
		switch id, secret, _ := r.BasicAuth(); r.URL.Path {
		case "/away":
			http.Redirect(w, r, other, http.StatusFound)
		case "/token":
			w.Header().Set("Content-Type", "application/json")
			_, _ = fmt.Fprintf(w, `{"access_token":"%s-%s-%s-%s"}`, id, secret, r.FormValue("scope"), r.FormValue("audience"))
		default:
			echo(w, r)
		}
	})
	b.secrets = map[string]string{"user": "u", "password": "p\n", "tokenURL": url + "/token"}
	const headers = "headers: [{name: X-Plain, value: plain}, {name: X-Key, valueFrom: {secretKeyRef: secret(password)}}], "
	const basic = "auth: {basicAuth: {usernameSecret: secret(user), passwordSecret: secret(password)}}"
	const oauth = `auth: {oauth2: {clientIDSecret: secret(user), clientSecretSecret: secret(password), tokenURLSecret: secret(tokenURL),
  scopes: [read], endpointParams: [{key: audience, value: files}]}}`
	for auth, sent := range map[string]string{basic: "Basic dTpw", oauth: "Bearer u-p-read-files"} {
		b.loads(atURL(url, headers+auth), files{".": sent + "|p|plain"})
		b.loads(atURL(url+"/away", headers+auth), files{".": "||plain"})
	}
	b.fails(b.loadError(atURL(url, `headers: [{name: X, value: "a\r\nY: b"}]`)), `http.headers: "X"`)
	delete(b.secrets, "password")
	b.fails(b.loadError(atURL(url, basic)), `passwordSecret: key "password" of Secret "s"`)
}

func TestHTTPShowsItsClientCertificate(t *testing.T) {
	b := newBench(t)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprint(w, len(r.TLS.PeerCertificates))
	}))
	server.TLS = &tls.Config{ClientAuth: tls.RequestClientCert}
	server.StartTLS()
	defer server.Close()
	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	b.must(err)
	b.secrets = map[string]string{"crt": certificateOf(server), "key": string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))}
	a := b.artifact(atURL(server.URL, "auth: {clientCert: {clientCertSecret: secret(crt), clientKeySecret: secret(key)}}"))
	b.fails(b.Load(t.Context(), a, t.TempDir()+"/in"), "certificate")

	// An HTTP artifact has no field for a CA, and the system's roots are read only once.
	d, err := b.openURL(a.HTTP)
	b.must(err)
	roots := x509.NewCertPool()
	roots.AddCert(server.Certificate())
	d.client.Transport.(*http.Transport).TLSClientConfig.RootCAs = roots
	into, err := newStagedInput(a, t.TempDir()+"/in")
	b.must(err)
	b.must(d.load(t.Context(), into))
	b.holds(into.content, files{".": "1"})
}
