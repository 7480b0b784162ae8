// Package annotated parses the annotations that ask for a cleanup on deletion, a safe
// shutdown or a concurrency group, so that the validator and the engine read them alike.
// Whether a template that they name exists is for its callers to judge.
package annotated

import (
	"fmt"
	"slices"
	"time"

	"github.com/tiphys-io/tiphys/internal/base/nearmiss"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// Error says what is wrong with the annotation Key.
type Error struct{ Key, Message string }

func (e *Error) Error() string { return e.Key + ": " + e.Message }

// A reader reads several annotations, and keeps the first error.
type reader struct {
	annotations map[string]string
	err         error
}

func (r *reader) fail(key, format string, args ...any) {
	if r.err == nil {
		r.err = &Error{Key: key, Message: fmt.Sprintf(format, args...)}
	}
}

// choose reports whether key is set to other, rather than to usual or not at all.
func (r *reader) choose(key, usual, other string) bool {
	value, present := r.annotations[key]
	if present && value != usual && value != other {
		r.fail(key, "%.80q is not %s or %s%s", value, usual, other, hint(value, usual, other))
	}
	return value == other
}

// timeout returns zero if key is not set.
func (r *reader) timeout(key string) time.Duration {
	value, present := r.annotations[key]
	if !present {
		return 0
	}
	d, err := tmpl.Duration(value)
	if err != nil {
		r.fail(key, "%v", err)
	} else if d == 0 {
		r.fail(key, "must be longer than zero; leave it out for no limit")
	}
	return d
}

// hint suggests a value, or says why one that was meant to be computed is refused.
func hint(value string, candidates ...string) string {
	if tmpl.HasTag(value) {
		return "; tags are not expanded here"
	}
	return nearmiss.Hint(value, slices.Values(candidates))
}
