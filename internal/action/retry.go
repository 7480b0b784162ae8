package action

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/tiphys-io/tiphys/internal/apicall"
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

func retryableOrConflict(err error) bool { return apicall.Retryable(err) || apierrors.IsConflict(err) }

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
