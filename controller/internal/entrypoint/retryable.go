package entrypoint

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// maxRetryAfter bounds the wait that a registry may ask for.
const maxRetryAfter = time.Hour

// retryable reports whether a lookup that failed may succeed with no change to the workflow.
func retryable(err error) bool {
	if reply, ok := errors.AsType[*statusError](err); ok && retryableStatus(reply.code) {
		return true
	}
	// A pull secret could not be read, so a refusal by the registry proves nothing.
	if reply, ok := errors.AsType[*apierrors.StatusError](err); ok && retryableStatus(int(reply.ErrStatus.Code)) {
		return true
	}
	if failure, ok := errors.AsType[*net.DNSError](err); ok {
		return !failure.IsNotFound
	}
	if failure, ok := errors.AsType[*net.OpError](err); ok {
		const tlsAlert = "remote error"
		return failure.Op != tlsAlert && !errors.Is(err, errLinkLocal)
	}
	return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) ||
		errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, errConnection)
}

func retryableStatus(code int) bool {
	return code == http.StatusTooManyRequests || code == http.StatusRequestTimeout || code >= http.StatusInternalServerError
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
