package entrypoint

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tiphys-io/tiphys/internal/base/retryable"
)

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
