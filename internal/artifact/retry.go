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

	"github.com/tiphys-io/tiphys/internal/retryable"
	"github.com/tiphys-io/tiphys/internal/store/client"
)

const (
	// defaultPatience outlasts a restart of the built-in store.
	defaultPatience = 2 * time.Minute
	// The first wait is this share of the patience, and waits double up to the last one's share.
	firstWaitShare, lastWaitShare = 512, 8
)

// transientError marks a failure that another try may not meet.
type transientError struct{ error }

func (e transientError) Unwrap() error { return e.error }

// retry calls try until it succeeds, fails for good or has used up the mover's patience.
func (m *Mover) retry(ctx context.Context, try func() error) error {
	patience := cmp.Or(m.Patience, defaultPatience)
	wait, waited := patience/firstWaitShare+1, time.Duration(0)
	for tries := 1; ; tries++ {
		err := try()
		if err == nil || errors.Is(err, ErrNotFound) || ctx.Err() != nil {
			return err
		}
		if transient, patternErr := isTransient(err); !transient {
			return errors.Join(err, patternErr)
		}
		if waited += wait; waited > patience {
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
		wait = min(2*wait, patience/lastWaitShare+1)
	}
}

func isTransient(err error) (bool, error) {
	if _, marked := errors.AsType[transientError](err); marked || errors.Is(err, client.ErrTransient) {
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

func transientStatus(code int) bool {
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
		return transientError{err}
	}
	return err
}

// transientBody marks the errors of a response's body.
type transientBody struct{ io.ReadCloser }

func (b transientBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = transientError{err}
	}
	return n, err
}

// newTransport honours the proxy variables of the environment.
func newTransport(config *tls.Config) *http.Transport {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.TLSClientConfig = config
	transport.ResponseHeaderTimeout = 10 * time.Minute
	transport.MaxIdleConnsPerHost = filesAtOnce
	return transport
}
