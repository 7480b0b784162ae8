package action

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/wait"
)

// retryFor is how long one request is repeated. A wait for a condition has no such limit.
const retryFor = 2 * time.Minute

func newBackoff() wait.DelayFunc {
	return wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Jitter: 0.2, Steps: 10, Cap: 10 * time.Second}.DelayFunc()
}

// retry repeats a request for as long as again accepts its error.
func retry[T any](ctx context.Context, s *session, again func(error) bool, request func() (T, error)) (T, error) {
	delay, giveUp := newBackoff(), time.Now().Add(retryFor)
	for {
		value, err := request()
		if err == nil || ctx.Err() != nil || !again(err) || time.Now().After(giveUp) {
			return value, err
		}
		s.logf("trying again: %v", withoutPatch(err))
		if !sleep(ctx, delay()) {
			return value, err
		}
	}
}

// sleep returns false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// transient tells whether the same request may yet succeed. It may also have taken effect.
func transient(err error) bool {
	if status := apierrors.APIStatus(nil); errors.As(err, &status) {
		s := status.Status()
		if s.Code == 500 && s.Reason == metav1.StatusReasonUnknown {
			// The server reports both its storage's troubles and some faults of a manifest this way.
			return strings.Contains(s.Message, "etcdserver") || strings.Contains(s.Message, "rpc error")
		}
		return s.Code == 429 || s.Code >= 500
	}
	var network net.Error
	var certificate *tls.CertificateVerificationError
	return errors.As(err, &network) && !errors.As(err, &certificate) ||
		errors.Is(err, io.ErrUnexpectedEOF) || utilnet.IsProbableEOF(err) || utilnet.IsHTTP2ConnectionLost(err)
}

func transientOrConflict(err error) bool { return transient(err) || apierrors.IsConflict(err) }

// refused tells whether a request may yet succeed and has certainly had no effect.
func refused(err error) bool {
	var network *net.OpError
	return apierrors.IsTooManyRequests(err) || errors.As(err, &network) && network.Op == "dial"
}

// withoutPatch shortens the refusal of a patch, in which the server quotes the whole patched
// object. For a Secret that holds values that the workflow has never seen.
func withoutPatch(err error) error {
	const marker = "patch: Invalid value: "
	before, rest, found := strings.Cut(err.Error(), marker)
	quoted, unquotable := strconv.QuotedPrefix(rest)
	if !found || unquotable != nil {
		return err
	}
	return errors.New(before + "patch" + rest[len(quoted):])
}
