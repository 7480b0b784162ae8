// Package client speaks to the built-in store. Content streams, and is checked
// against its SHA-256 both ways. Nothing is retried here, since only the caller
// can produce a stream again: see ErrRetryable.
package client

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
)

// TokenSource gives the credential for one request.
type TokenSource func(ctx context.Context) (string, error)

// TokenFile reads a file for each request, since the kubelet replaces a token before it expires.
func TokenFile(path string) TokenSource {
	return func(context.Context) (string, error) {
		token, err := os.ReadFile(path)
		return strings.TrimSpace(string(token)), err
	}
}

// Token always gives the same credential.
func Token(token string) TokenSource {
	return func(context.Context) (string, error) { return token, nil }
}

// Options say where the store is and who calls it.
type Options struct {
	URL   string
	Token TokenSource
	// CA is the store's CA in PEM. If it is empty, the system's roots are used.
	CA string
	// Transport, if set, carries the requests, and CA is not used.
	Transport http.RoundTripper
}

// Client is safe for concurrent use.
type Client struct {
	base      string
	token     TokenSource
	transport http.RoundTripper
	mark      string
	grant     string
}

// New makes no request.
func New(options Options) (*Client, error) {
	base, err := url.Parse(options.URL)
	if err != nil || base.Host == "" || base.Scheme != "http" && base.Scheme != "https" {
		return nil, fmt.Errorf("the store's URL %q is not of the form http[s]://host[:port]", options.URL)
	}
	if options.Token == nil {
		return nil, errors.New("the store's client needs a token")
	}
	c := &Client{base: strings.TrimSuffix(options.URL, "/"), token: options.Token, transport: options.Transport}
	if c.transport == nil {
		c.transport, err = newTransport(base.Hostname(), options.CA)
	}
	return c, err
}

// newTransport ignores HTTP_PROXY, which would hand the token to a third party.
func newTransport(host, ca string) (*http.Transport, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if ca != "" {
		config.RootCAs = x509.NewCertPool()
		if !strings.HasSuffix(host, ".svc") { // it may be a proxy's, with a public certificate
			if system, err := x509.SystemCertPool(); err == nil {
				config.RootCAs = system
			}
		}
		if !config.RootCAs.AppendCertsFromPEM([]byte(ca)) {
			return nil, errors.New("the store's CA holds no PEM certificate")
		}
	}
	return &http.Transport{
		DialContext:           (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
		TLSClientConfig:       config,
		TLSHandshakeTimeout:   30 * time.Second,
		ResponseHeaderTimeout: 10 * time.Minute, // the store syncs an upload before it answers
		IdleConnTimeout:       30 * time.Second,
		MaxIdleConnsPerHost:   16,
		WriteBufferSize:       64 << 10,
		DisableCompression:    true,
	}, nil
}

// call is one request.
type call struct {
	method, path string
	// invalid is the fault of a name in the path, which keeps the request from being sent.
	invalid error
	query   url.Values
	body    io.Reader
	// length is the body's, or zero if that is not known.
	length int64
	header http.Header
}

// callIn returns a call to a path below a namespace.
func callIn(method, namespace, path string) call {
	return call{method: method, path: "/v1/namespaces/" + namespace + "/" + path, invalid: storeapi.CheckNamespace(namespace)}
}

// send returns a successful response. It follows no redirect, which would take the token along.
func (c *Client) send(ctx context.Context, call call) (*http.Response, error) {
	if call.invalid != nil {
		return nil, &kindError{ErrRefused, call.invalid}
	}
	address := c.base + call.path
	if len(call.query) > 0 {
		address += "?" + call.query.Encode()
	}
	request, err := http.NewRequestWithContext(ctx, call.method, address, call.body)
	if err != nil {
		return nil, err
	}
	if call.header != nil {
		request.Header = call.header
		request.ContentLength = call.length
	}
	token, err := c.token(ctx)
	if err != nil {
		return nil, fmt.Errorf("getting a credential for the store: %w", err)
	}
	request.Header.Set(storeapi.HeaderToken, token)
	if c.grant != "" {
		request.Header.Set(storeapi.HeaderGrant, c.grant)
	}
	response, err := c.transport.RoundTrip(request)
	if err != nil {
		return nil, broken(ctx, "reaching the store at "+c.base, err)
	}
	if response.StatusCode/100 != 2 {
		defer func() { _ = response.Body.Close() }()
		return nil, failure(response)
	}
	return response, nil
}

// fetch decodes a call's reply.
func fetch[T any](ctx context.Context, c *Client, call call) (reply T, err error) {
	response, err := c.send(ctx, call)
	if err != nil {
		return reply, err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return reply, broken(ctx, "reading the store's reply", err)
	}
	if err := json.Unmarshal(body, &reply); err != nil {
		return reply, fmt.Errorf("%s does not answer as a store does: %w", c.base, err)
	}
	return reply, nil
}

func list[T any](ctx context.Context, c *Client, call call) ([]T, error) {
	reply, err := fetch[storeapi.List[T]](ctx, c, call)
	return reply.Items, err
}

// do makes a call whose reply says nothing.
func (c *Client) do(ctx context.Context, call call) error {
	response, err := c.send(ctx, call)
	if err != nil {
		return err
	}
	return response.Body.Close()
}
