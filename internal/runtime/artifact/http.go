package artifact

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"os"
	"strings"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/tiphys-io/tiphys/workflow"
)

const maxRedirects = 10

var errLengthRequired = errors.New("set http.saveStreamViaFile")

// httpFile is the driver of a URL.
type httpFile struct {
	mover    *Mover
	location *workflow.HTTPArtifact
	url      *url.URL
	client   *http.Client
	// private headers go to the URL's own origin alone, wherever that redirects to.
	public, private http.Header
	oauth           *clientcredentials.Config
}

// redirectError is a redirect that is not followed.
type redirectError string

func (e redirectError) Error() string { return string(e) }

func (m *Mover) httpDriver(l *workflow.ArtifactLocation) (driver, error) { return m.openURL(l.HTTP) }

func (m *Mover) openURL(l *workflow.HTTPArtifact) (*httpFile, error) {
	m.hidden.AddURL(l.URL)
	address, err := url.Parse(l.URL)
	if err != nil || address.Host == "" || address.Scheme != "http" && address.Scheme != "https" {
		return nil, errors.New("http.url is not of the form http[s]://host/path")
	}
	w := &httpFile{mover: m, location: l, url: address, public: http.Header{}, private: http.Header{}}
	secrets := &secretReader{mover: m}
	for _, header := range l.Headers {
		set := w.public
		value := header.Value
		if header.ValueFrom != nil {
			set = w.private
			value = secrets.line("http.headers."+header.Name, header.ValueFrom.SecretKeyRef)
			m.hidden.AddHeader(value)
		}
		if !httpguts.ValidHeaderFieldName(header.Name) || !httpguts.ValidHeaderFieldValue(value) {
			return nil, fmt.Errorf("http.headers: %q has a character that a header cannot hold", header.Name)
		}
		set.Add(header.Name, value)
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if l.Auth != nil {
		err = w.authenticate(l.Auth, secrets, config)
	}
	w.client = &http.Client{Transport: m.newTransport(config), CheckRedirect: w.checkRedirect}
	return w, cmp.Or(secrets.err, err)
}

func (w *httpFile) setPassword(user, password string) {
	if user != "" || password != "" {
		w.mover.hidden.AddBasic(user, password)
		(&http.Request{Header: w.private}).SetBasicAuth(user, password)
	}
}

func (w *httpFile) authenticate(auth *workflow.HTTPAuth, secrets *secretReader, config *tls.Config) error {
	w.setPassword(
		secrets.line("http.auth.basicAuth.usernameSecret", auth.BasicAuth.UsernameSecret),
		secrets.line("http.auth.basicAuth.passwordSecret", auth.BasicAuth.PasswordSecret))
	if grant := auth.OAuth2; grant.ClientIDSecret != nil || grant.TokenURLSecret != nil {
		w.oauth = &clientcredentials.Config{
			ClientID:     secrets.line("http.auth.oauth2.clientIDSecret", grant.ClientIDSecret),
			ClientSecret: secrets.line("http.auth.oauth2.clientSecretSecret", grant.ClientSecretSecret),
			TokenURL:     secrets.line("http.auth.oauth2.tokenURLSecret", grant.TokenURLSecret),
			Scopes:       grant.Scopes, EndpointParams: url.Values{},
		}
		w.mover.hidden.AddBasic(url.QueryEscape(w.oauth.ClientID), url.QueryEscape(w.oauth.ClientSecret))
		for _, parameter := range grant.EndpointParams {
			w.oauth.EndpointParams.Add(parameter.Key, parameter.Value)
		}
		if !strings.HasPrefix(w.oauth.TokenURL, "http://") && !strings.HasPrefix(w.oauth.TokenURL, "https://") {
			return errors.New("http.auth.oauth2.tokenURLSecret does not hold an http[s] URL")
		}
	}
	if pair := auth.ClientCert; pair.ClientCertSecret != nil || pair.ClientKeySecret != nil {
		certificate, err := tls.X509KeyPair(
			[]byte(secrets.exact("http.auth.clientCert.clientCertSecret", pair.ClientCertSecret)),
			[]byte(secrets.exact("http.auth.clientCert.clientKeySecret", pair.ClientKeySecret)))
		if err != nil {
			return fmt.Errorf("http.auth.clientCert: %w", err)
		}
		config.Certificates = []tls.Certificate{certificate}
	}
	return nil
}

// String leaves out the query, which may hold a signature.
func (w *httpFile) String() string { return w.url.Scheme + "://" + w.url.Host + w.url.EscapedPath() }

// closeIdle keeps the files of a long loop from each holding a connection.
func (w *httpFile) closeIdle() { w.client.CloseIdleConnections() }

func (w *httpFile) checkRedirect(next *http.Request, earlier []*http.Request) error {
	switch {
	case len(earlier) >= maxRedirects:
		return redirectError("too many redirects")
	case next.Method != earlier[0].Method: // a GET would succeed, and store nothing
		return redirectError("the upload was redirected with " + next.Response.Status)
	case next.URL.Scheme != w.url.Scheme || next.URL.Host != w.url.Host:
		next.Header.Del("Authorization")
		next.Header.Del("Referer")
		for name := range w.private {
			next.Header.Del(name)
		}
	}
	return nil
}

func (w *httpFile) request(ctx context.Context, method string, body io.Reader) (*http.Request, error) {
	request, err := http.NewRequestWithContext(ctx, method, w.url.String(), body)
	if err != nil {
		return nil, err
	}
	request.Header = w.public.Clone()
	request.Host = w.public.Get("Host")
	maps.Copy(request.Header, w.private)
	if w.oauth == nil {
		return request, nil
	}
	token, err := w.oauth.Token(context.WithValue(ctx, oauth2.HTTPClient, &http.Client{Transport: w.client.Transport}))
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok && retryableStatus(refusal.Response.StatusCode) {
		err = retryableError{err}
	}
	if err != nil {
		return nil, fmt.Errorf("getting an OAuth 2 token: %w", networkError(err))
	}
	w.mover.hidden.Add(token.AccessToken)
	token.SetAuthHeader(request)
	return request, nil
}

// do sends a request, and passes the body of a successful response to use.
func (w *httpFile) do(request *http.Request, use func(io.Reader) error) error {
	response, err := w.client.Do(request)
	if err != nil {
		return networkError(err)
	}
	defer func() { _ = response.Body.Close() }()
	err = fmt.Errorf("the server answered %s", response.Status)
	switch code := response.StatusCode; {
	case code/100 == 2:
		return use(retryableBody{response.Body})
	case code == http.StatusNotFound && request.Method == http.MethodGet:
		return ErrNotFound
	case code == http.StatusLengthRequired:
		return fmt.Errorf("%w: %w", err, errLengthRequired)
	case retryableStatus(code):
		return retryableError{err}
	}
	return err
}

func (w *httpFile) load(ctx context.Context, into *stagedInput) error {
	return w.mover.retry(ctx, func() error {
		request, err := w.request(ctx, http.MethodGet, nil)
		if err != nil {
			return err
		}
		return w.do(request, func(r io.Reader) error { return into.receive(r, "") })
	})
}

func (w *httpFile) save(ctx context.Context, from *output) error {
	content, err := from.packed(from.format)
	if err != nil {
		return err
	}
	if content.size < 0 && w.location.SaveStreamViaFile {
		file, err := os.CreateTemp(w.mover.Scratch, "upload-")
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
		_ = os.Remove(file.Name()) // it lasts for as long as it is open
		if content, err = spool(content, file); err != nil {
			return err
		}
	}
	return w.mover.upload(ctx, content, func(r io.Reader) error {
		if content.size == 0 {
			r = http.NoBody
		}
		request, err := w.request(ctx, http.MethodPut, r)
		if err != nil {
			return err
		}
		request.ContentLength = content.size
		request.GetBody = content.open
		return w.do(request, func(io.Reader) error { return nil })
	})
}

// spool writes a payload to a file, which tells its size.
func spool(content payload, file *os.File) (payload, error) {
	var size int64
	err := content.send(func(r io.Reader) (err error) {
		size, err = io.Copy(file, r)
		return err
	})
	open := func() (io.ReadCloser, error) { return io.NopCloser(io.NewSectionReader(file, 0, size)), nil }
	return payload{size: size, open: open}, err
}
