package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/tiphys-io/tiphys/internal/base/retryable"
	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
)

// The kinds of failure, for errors.Is. An error of the caller's own reader or context is of none of them.
var (
	// ErrNotFound comes only from the store itself, never from a proxy's 404.
	ErrNotFound = errors.New("not found")
	// ErrConflict is a version that exists with other content.
	ErrConflict = errors.New("conflict")
	// ErrRefused is not retryable: a bad name, no right, a size or quota limit, a full disk.
	ErrRefused = errors.New("refused")
	// ErrCorrupt is content that does not match the checksum that it was stored with.
	ErrCorrupt = errors.New("corrupt")
	// ErrRetryable is worth another try, from the start of the stream.
	ErrRetryable = errors.New("retryable")
)

// kindError adds a kind to an error without adding to its message.
type kindError struct{ kind, cause error }

func (e *kindError) Error() string   { return e.cause.Error() }
func (e *kindError) Unwrap() []error { return []error{e.kind, e.cause} }

// kinds has the reasons that are not ErrRefused.
var kinds = map[storeapi.Reason]error{
	storeapi.NotFound:    ErrNotFound,
	storeapi.Conflict:    ErrConflict,
	storeapi.Corrupt:     ErrCorrupt,
	storeapi.Interrupted: ErrRetryable,
	storeapi.Unavailable: ErrRetryable,
}

// failure reads an unsuccessful reply, which may be that of a proxy on the way.
func failure(response *http.Response) error {
	body, _ := io.ReadAll(io.LimitReader(response.Body, 16<<10)) // the status is enough to go on
	var reply struct {
		storeapi.Error

		// Status is the message of the API server's kind of error.
		Status string `json:"message"`
	}
	if json.Unmarshal(body, &reply) == nil && reply.Message != "" {
		return &kindError{cmp.Or(kinds[reply.Reason], ErrRefused), &reply.Error}
	}
	message := cmp.Or(reply.Status, strings.TrimSpace(string(body)))
	kind := ErrRefused
	if retryable.Status(response.StatusCode) {
		kind = ErrRetryable
	}
	return &kindError{kind, fmt.Errorf("on the way to the store: %s: %.300s", response.Status, message)}
}

// broken describes a connection that failed.
func broken(ctx context.Context, doing string, err error) error {
	if ctx.Err() != nil {
		return fmt.Errorf("%s: %w", doing, context.Cause(ctx))
	}
	kind := ErrRetryable
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		kind = ErrRefused
	}
	return &kindError{kind, fmt.Errorf("%s: %w", doing, err)}
}
