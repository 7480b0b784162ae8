package entrypoint

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"github.com/tiphys-io/tiphys/internal/base/retryable"
)

// A workflow's author chooses the registry, and the controller calls it from its own place in the
// network. So a lookup reads a bounded amount, and the author is told nothing of what it has read.

const (
	// maxReplies bounds all that one lookup reads. Registries take no manifest above 4 MiB.
	maxReplies = 8 << 20
	// maxCommand bounds an answer, which is cached.
	maxCommand = 64 << 10
)

var (
	errLarge      = fmt.Errorf("the image's manifests and configuration take more than %d MiB", maxReplies>>20)
	errLinkLocal  = errors.New("a registry may not have a link-local address")
	errGarbled    = errors.New("the reply is not a registry's, or is not about a Linux image")
	errConnection = errors.New("the connection to the registry timed out or was closed")
)

var direct = func() *http.Transport {
	t := remote.DefaultTransport.(*http.Transport).Clone()
	t.DialContext = (&net.Dialer{Timeout: 30 * time.Second, KeepAlive: 30 * time.Second, Control: refuseLinkLocal}).DialContext
	return t
}()

// refuseLinkLocal keeps lookups from where clouds serve a node's credentials. It sees the address that a name has resolved to.
func refuseLinkLocal(_, address string, _ syscall.RawConn) error {
	target, err := netip.ParseAddrPort(address)
	if err == nil && target.Addr().Unmap().IsLinkLocalUnicast() {
		return errLinkLocal
	}
	return err
}

// ration is the transport of one lookup.
type ration struct {
	read atomic.Int64
	// retryAfter is the time.Duration that the latest reply asked us to wait.
	retryAfter atomic.Int64
}

func (r *ration) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := direct.RoundTrip(request)
	if err == nil {
		response.Body = rationed{response.Body, r}
		r.retryAfter.Store(int64(retryAfter(response)))
	}
	return response, err
}

type rationed struct {
	io.ReadCloser
	ration *ration
}

func (b rationed) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if b.ration.read.Add(int64(n)) > maxReplies {
		return 0, errLarge
	}
	return n, err
}

var errorCode = regexp.MustCompile(`^(NAME|MANIFEST|BLOB)_(UNKNOWN|INVALID)$|^(UNAUTHORIZED|DENIED|TOOMANYREQUESTS)$`)

// statusError is a registry's refusal.
type statusError struct {
	code int
	text string
}

func (e *statusError) Error() string { return e.text }

// withoutReply says why a lookup failed in words that are not the server's.
func withoutReply(err error) error {
	if refusal, ok := errors.AsType[*transport.Error](err); ok {
		text := fmt.Sprintf("the registry answered %d %s", refusal.StatusCode, http.StatusText(refusal.StatusCode))
		if len(refusal.Errors) > 0 && errorCode.MatchString(string(refusal.Errors[0].Code)) {
			text += ": " + string(refusal.Errors[0].Code)
		}
		return &statusError{code: refusal.StatusCode, text: strings.TrimSpace(text)}
	}
	if failure, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return failure
	}
	if failure, ok := errors.AsType[*net.OpError](err); ok {
		return failure
	}
	for _, known := range []error{errLarge, context.DeadlineExceeded, context.Canceled, io.ErrUnexpectedEOF, io.EOF} {
		if errors.Is(err, known) {
			return known
		}
	}
	if failure, ok := errors.AsType[net.Error](err); ok && failure.Timeout() || utilnet.IsProbableEOF(err) {
		return errConnection
	}
	return errGarbled
}

// maxRetryAfter bounds the wait that a registry may ask for.
const maxRetryAfter = time.Hour

// isRetryable reports whether a lookup that failed may succeed with no change to the workflow.
func isRetryable(err error) bool {
	if reply, ok := errors.AsType[*statusError](err); ok && retryable.Status(reply.code) {
		return true
	}
	// A pull secret could not be read, so a refusal by the registry proves nothing.
	if reply, ok := errors.AsType[*apierrors.StatusError](err); ok && retryable.Status(int(reply.ErrStatus.Code)) {
		return true
	}
	if retry, known := retryable.Connection(err); known {
		return retry && !errors.Is(err, errLinkLocal)
	}
	return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) ||
		errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, errConnection)
}

// retryAfter returns the wait that a reply asks for, or zero.
func retryAfter(response *http.Response) time.Duration {
	value := response.Header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil {
		return min(time.Duration(seconds)*time.Second, maxRetryAfter)
	}
	if at, err := http.ParseTime(value); err == nil {
		return min(max(time.Until(at), 0), maxRetryAfter)
	}
	return 0
}
