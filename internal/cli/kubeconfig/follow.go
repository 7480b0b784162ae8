package kubeconfig

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"sync"
	"time"

	"k8s.io/client-go/rest"

	"github.com/tiphys-io/tiphys/internal/kube/apicall"
	"github.com/tiphys-io/tiphys/internal/store/connect"
)

// maxAge is for how long Store takes the kubeconfig to be unchanged.
const maxAge = time.Second

// Follow returns a config whose clients read the context again when a request is refused with 401 or gets no answer.
// The address and the credentials are inside its Transport, so what needs them itself calls Current.
func (c *Context) Follow() (*rest.Config, error) {
	transport, err := rest.TransportFor(c.Config)
	if err != nil {
		return nil, err
	}
	f := &follower{first: c, current: &version{c, transport}, read: time.Now()}
	return &rest.Config{Host: c.server.String(), QPS: c.Config.QPS, Timeout: c.Config.Timeout, Transport: f}, nil
}

// Current returns the ordinary config that one from Follow stands for at the moment, and any other as it is.
func Current(config *rest.Config) *rest.Config {
	if f, follows := config.Transport.(*follower); follows {
		return f.latest().Config
	}
	return config
}

// Store returns the way to the store of a config's cluster. Its Config is the same pointer until the kubeconfig changes.
func Store(config *rest.Config) (connect.Options, error) {
	f, follows := config.Transport.(*follower)
	if !follows {
		return connect.Options{Config: config}, nil
	}
	// The store may have an address of its own, so no failed request tells us that it has moved.
	current, _ := f.reload(time.Now().Add(-maxAge)) // A context that we may not follow leaves it as it was.
	access, err := current.StoreAccess()
	return connect.Options{Config: current.Config, Access: access}, err
}

// A follower sends requests that are addressed to the first version of a context to the current one.
type follower struct {
	first *Context

	mu      sync.Mutex
	current *version
	read    time.Time
	refusal error // why the version last read is not followed
}

type version struct {
	*Context
	transport http.RoundTripper
}

func (f *follower) latest() *version {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.current
}

// reload reads the kubeconfig, unless that was done after since, and returns the version to use.
func (f *follower) reload(since time.Time) (*version, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.read.After(since) {
		return f.current, f.refusal
	}
	f.read, f.refusal = time.Now(), nil
	// A kubeconfig that cannot be read may be half written, and the next failure has us read it again.
	if later, err := Load(f.first.choice); err == nil && !f.current.equals(later) {
		f.refusal = f.adopt(later)
	}
	return f.current, f.refusal
}

func (f *follower) adopt(later *Context) error {
	if err := f.first.checkSameCluster(later); err != nil {
		return err
	}
	transport, err := rest.TransportFor(later.Config)
	if err != nil {
		return fmt.Errorf("the kubeconfig has changed, and cannot be used: %w", err)
	}
	f.current = &version{later, transport}
	return nil
}

func (c *Context) equals(other *Context) bool {
	ours, theirs := *c.Config, *other.Config
	ours.Proxy, theirs.Proxy = nil, nil // Functions never compare equal, and the cluster has its URL.
	return reflect.DeepEqual(ours, theirs) && reflect.DeepEqual(c.cluster, other.cluster)
}

func (f *follower) RoundTrip(request *http.Request) (*http.Response, error) {
	used := f.latest()
	response, err := f.send(used, request)
	refused := err == nil && response.StatusCode == http.StatusUnauthorized
	if err == nil && !refused || request.Context().Err() != nil {
		return response, err
	}
	current, refusal := f.reload(time.Now())
	if err != nil && refusal != nil {
		return nil, fmt.Errorf("%w; %w", err, refusal)
	}
	// A 401 has had client-go run the exec plugin again.
	renewed := current != used || refused && used.Config.ExecProvider != nil
	if !renewed || !refused && !mayRepeat(request, err) {
		return response, err
	}
	again, ok := rewound(request)
	if !ok {
		return response, err
	}
	if refused {
		_ = response.Body.Close()
	}
	return f.send(current, again)
}

func (f *follower) send(to *version, request *http.Request) (*http.Response, error) {
	request = request.Clone(request.Context()) // The exec plugin's transport adds its token to the request that it is given.
	if to.server.Host != f.first.server.Host && request.URL.Host == f.first.server.Host {
		request.URL.Scheme, request.URL.Host, request.Host = to.server.Scheme, to.server.Host, ""
	}
	return to.transport.RoundTrip(request)
}

// mayRepeat reports whether a request that got no answer has certainly changed nothing.
func mayRepeat(request *http.Request, err error) bool {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	return request.Method == http.MethodGet || untrusted || apicall.NotAccepted(err)
}

// rewound returns a request that has been sent, with its body unread.
func rewound(request *http.Request) (again *http.Request, ok bool) {
	if request.Body == nil || request.Body == http.NoBody {
		return request, true
	}
	if request.GetBody == nil {
		return nil, false
	}
	body, err := request.GetBody()
	again = request.Clone(request.Context())
	again.Body = body
	return again, err == nil
}
