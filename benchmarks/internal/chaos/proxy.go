package chaos

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/pem"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// proxy stands on loopback between one replica and the API server.
type proxy struct {
	tally   *tally
	server  *httptest.Server
	forward *httputil.ReverseProxy
	// token keeps other users of the machine from borrowing the cluster's credentials.
	token string
	// writes counts the writes that have arrived whole, less those to the lease.
	writes atomic.Int64

	// These are the last fault of each kind, which may be over.
	outage atomic.Pointer[outage]
	trap   atomic.Pointer[trap]
	stall  atomic.Pointer[stall]

	mu      sync.Mutex
	watches map[*watchBody]bool
	// expired has each watched collection whose version is too old, and whether the replica has been told.
	expired map[string]bool
}

// outage refuses each call or, if it is silent, leaves it unanswered until it is over.
type outage struct {
	silent bool
	over   <-chan struct{}
}

// trap delays the replies to one kind of call, such as "POST pods", after the server has carried it out.
type trap struct {
	call   string
	sprung func()
	over   <-chan struct{}
}

func newProxy(cluster *rest.Config, tally *tally) (*proxy, error) {
	config := rest.CopyConfig(cluster)
	config.Dial = (&net.Dialer{}).DialContext // for a connection that the observer does not share
	config.DisableCompression = true
	transport, err := rest.TransportFor(config)
	if err != nil {
		return nil, err
	}
	target, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	p := &proxy{tally: tally, token: rand.Text(), watches: map[*watchBody]bool{}, expired: map[string]bool{}}
	quiet := log.New(io.Discard, "", 0) // broken connections are the point
	p.forward = &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(target)
			r.Out.Header.Del("Authorization")
		},
		Transport: transport, FlushInterval: -1, ModifyResponse: p.reply, ErrorLog: quiet,
	}
	p.server = httptest.NewUnstartedServer(p)
	p.server.EnableHTTP2 = true
	p.server.Config.ErrorLog = quiet
	p.server.StartTLS()
	return p, nil
}

func (p *proxy) close() {
	p.server.CloseClientConnections()
	p.server.Close()
}

func (p *proxy) writeKubeconfig(path string) error {
	const name = "chaos"
	authority := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: p.server.Certificate().Raw})
	return clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: p.server.URL, CertificateAuthorityData: authority}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: p.token}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}, path)
}

var requests = request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}

func resourceOf(r *http.Request) string {
	info, _ := requests.NewRequestInfo(r) // The API server refuses a path that cannot be read.
	return info.Resource
}

func (p *proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Header.Get("Authorization") != "Bearer "+p.token {
		http.Error(w, "this proxy serves one controller", http.StatusUnauthorized)
		return
	}
	if outage := p.outage.Load(); outage != nil && !closed(outage.over) {
		p.tally.add(callsCut, 1)
		if outage.silent {
			waitFor(r.Context(), outage.over)
		}
		panic(http.ErrAbortHandler)
	}
	if r.Method != http.MethodGet {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		if resourceOf(r) != "leases" {
			p.writes.Add(1)
		}
	} else if p.tooOld(r) {
		answerExpired(w)
		return
	}
	p.forward.ServeHTTP(w, r)
}

func (p *proxy) reply(response *http.Response) error {
	r := response.Request
	if response.StatusCode >= http.StatusMultipleChoices {
		return nil
	}
	if r.URL.Query().Get("watch") == "true" {
		response.Body = p.follow(response)
		return nil
	}
	if trap := p.trap.Load(); trap != nil && !closed(trap.over) && trap.call == r.Method+" "+resourceOf(r) {
		trap.sprung()
		waitFor(r.Context(), trap.over)
	}
	return nil
}

// cut breaks every connection, and lets no call through until ctx ends.
func (p *proxy) cut(ctx context.Context, silent bool) {
	p.outage.Store(&outage{silent: silent, over: ctx.Done()})
	p.server.CloseClientConnections()
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func waitFor(ctx context.Context, c <-chan struct{}) {
	select {
	case <-ctx.Done():
	case <-c:
	}
}
