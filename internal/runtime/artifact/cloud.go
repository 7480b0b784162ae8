package artifact

import (
	"bytes"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"golang.org/x/oauth2"

	"github.com/tiphys-io/tiphys/internal/base/retryable"
	"github.com/tiphys-io/tiphys/internal/runtime/redact"
)

// tokenTimeout bounds one request for a token.
const tokenTimeout = 30 * time.Second

// identities are the sources of tokens that a mover has used.
type identities struct {
	mu sync.Mutex
	// google has one for each service account key, and the machine's own under "".
	google map[string]oauth2.TokenSource
	azure  azcore.TokenCredential
}

// cloudClient returns the client for Google's and Microsoft's libraries. Neither service
// redirects, and a redirect would take the credentials along. The caller may adjust the transport.
func (m *Mover) cloudClient() (*http.Client, *http.Transport) {
	transport := m.newTransport(&tls.Config{MinVersion: tls.VersionTLS12})
	return &http.Client{
		Transport: hidingTransport{&m.hidden, transport},
		CheckRedirect: func(next *http.Request, _ []*http.Request) error {
			return redirectError("the request was redirected with " + next.Response.Status)
		},
	}, transport
}

// tokenClient returns the client with which those libraries ask for tokens.
func (m *Mover) tokenClient() *http.Client {
	client, _ := m.cloudClient()
	client.Timeout = tokenTimeout
	return client
}

// hidingTransport hides from errors the credentials that a library has found or made for itself.
type hidingTransport struct {
	hidden *redact.Secrets
	next   http.RoundTripper
}

func (t hidingTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if token, ok := strings.CutPrefix(request.Header.Get("Authorization"), "Bearer "); ok {
		t.hidden.Add(token)
	}
	if request.Body == nil || !strings.HasPrefix(request.Header.Get("Content-Type"), "application/x-www-form-urlencoded") {
		return t.next.RoundTrip(request)
	}
	body, err := io.ReadAll(request.Body)
	_ = request.Body.Close()
	if err != nil {
		return nil, err
	}
	form, _ := url.ParseQuery(string(body))
	for _, field := range []string{"assertion", "client_assertion", "client_secret", "password", "refresh_token", "subject_token"} {
		t.hidden.Add(form.Get(field))
	}
	request = request.Clone(request.Context())
	request.Body = io.NopCloser(bytes.NewReader(body))
	return t.next.RoundTrip(request)
}

// tokenError is the failure to get a token. The libraries pass on most causes only as text.
type tokenError struct{ cause error }

var (
	retryableAnswer = regexp.MustCompile(`(?i)(cannot fetch token:|status code|received|response) (408|429|5\d\d)\b|Client\.Timeout|EOF$`)
	rules           = regexp.MustCompile(`-{10,}`)
)

func (e tokenError) Error() string {
	return fmt.Sprintf("getting a token: %s", strings.Join(strings.Fields(rules.ReplaceAllString(e.cause.Error(), "")), " "))
}

// classified marks the error if it is worth another try.
func (e tokenError) classified() error {
	if retryable.Message(e.cause.Error(), retryableAnswer) {
		return retryableError{e}
	}
	return e
}
