package apistep

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/tiphys-io/tiphys/internal/kube/apicall"
)

// retryTimeout is how long one request is repeated. A wait for a condition has no such limit.
const retryTimeout = 2 * time.Minute

func newBackoff() wait.DelayFunc {
	return wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Jitter: 0.2, Steps: 10, Cap: 10 * time.Second}.DelayFunc()
}

// retry repeats a request while shouldRetry accepts its error, for at most retryTimeout.
func retry[T any](ctx context.Context, s *session, shouldRetry func(error) bool, request func() (T, error)) (T, error) {
	delay := newBackoff()
	giveUp := time.Now().Add(retryTimeout)
	for {
		value, err := request()
		if err == nil || ctx.Err() != nil || !shouldRetry(err) || time.Now().After(giveUp) {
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

func retryableOrConflict(err error) bool { return apicall.Retryable(err) || apierrors.IsConflict(err) }

// withoutPatch removes the patched object that the server quotes when it rejects a patch. For a Secret, that would
// reveal values that the workflow has never seen.
func withoutPatch(err error) error {
	const marker = "patch: Invalid value: "
	before, rest, found := strings.Cut(err.Error(), marker)
	quoted, quoteErr := strconv.QuotedPrefix(rest)
	if !found || quoteErr != nil {
		return err
	}
	return errors.New(before + "patch" + rest[len(quoted):])
}
