package artifact

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"time"

	"github.com/tiphys-io/tiphys/internal/base/retryable"
	"github.com/tiphys-io/tiphys/internal/store/client"
)

const (
	// defaultRetryFor outlasts a restart of the built-in store.
	defaultRetryFor = 2 * time.Minute
	// The first wait and the longest one are these fractions of the limit. Waits double in between.
	firstWaitShare = 512
	lastWaitShare  = 8
)

// retryableError marks an error that is worth another try.
type retryableError struct{ error }

func (e retryableError) Unwrap() error { return e.error }

// retry calls try until it succeeds, fails with an error that is not retryable, or has waited for m.RetryFor.
func (m *Mover) retry(ctx context.Context, try func() error) error {
	retryFor := cmp.Or(m.RetryFor, defaultRetryFor)
	wait := retryFor/firstWaitShare + 1
	waited := time.Duration(0)
	for tries := 1; ; tries++ {
		err := try()
		if err == nil || errors.Is(err, ErrNotFound) || ctx.Err() != nil {
			return err
		}
		if again, patternErr := isRetryable(err); !again {
			return errors.Join(err, patternErr)
		}
		waited += wait
		if waited > retryFor {
			// Not wrapped, so that a caller's own retry does not start over.
			return fmt.Errorf("gave up after %d tries: %s", tries, err.Error())
		}
		if m.Warn != nil {
			m.Warn(m.hidden.Error(err))
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w, after: %w", context.Cause(ctx), err)
		case <-time.After(wait - rand.N(wait/4+1)):
		}
		wait = min(2*wait, retryFor/lastWaitShare+1)
	}
}

func isRetryable(err error) (bool, error) {
	if _, marked := errors.AsType[retryableError](err); marked || errors.Is(err, client.ErrRetryable) {
		return true, nil
	}
	pattern := os.Getenv(retryable.PatternVariable)
	if pattern == "" {
		return false, nil
	}
	matches, patternErr := regexp.MatchString(pattern, err.Error())
	if patternErr != nil {
		return false, fmt.Errorf("%s: %w", retryable.PatternVariable, patternErr)
	}
	return matches, nil
}

func retryableStatus(code int) bool {
	return retryable.Status(code) && code != http.StatusNotImplemented
}

// networkError classifies the failure of a request, and drops its URL, which may hold a credential.
func networkError(err error) error {
	request, requested := errors.AsType[*url.Error](err)
	if requested {
		err = request.Err
	}
	retry, known := retryable.Connection(err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	_, refused := errors.AsType[redirectError](err)
	switch {
	case untrusted, notTLS, refused, errors.Is(err, http.ErrSchemeMismatch), known && !retry:
		return err
	case requested, known, errors.Is(err, io.ErrUnexpectedEOF):
		return retryableError{err}
	}
	return err
}

// retryableBody marks the errors of a response's body.
type retryableBody struct{ io.ReadCloser }

func (b retryableBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = retryableError{err}
	}
	return n, err
}

// newTransport honours the proxy variables of the environment.
func (m *Mover) newTransport(config *tls.Config) *http.Transport {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.TLSClientConfig = config
	if m.Dial != nil {
		transport.DialContext = m.Dial
	}
	transport.ResponseHeaderTimeout = 10 * time.Minute
	transport.MaxIdleConnsPerHost = max(filesAtOnce, entriesAtOnce)
	return transport
}
