// Package annotated parses the annotations that ask for a cleanup on deletion
// or a safe shutdown, so that the validator and the engine read them alike.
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

func fault(key, format string, args ...any) error {
	return &Error{Key: key, Message: fmt.Sprintf(format, args...)}
}

// choose reports whether key is set to other, rather than to usual or not at all.
func choose(annotations map[string]string, key, usual, other string) (bool, error) {
	value, present := annotations[key]
	if present && value != usual && value != other {
		return false, fault(key, "%.80q is not %s or %s%s", value, usual, other, hint(value, usual, other))
	}
	return value == other, nil
}

// timeout returns zero if key is not set.
func timeout(annotations map[string]string, key string) (time.Duration, error) {
	value, present := annotations[key]
	if !present {
		return 0, nil
	}
	switch d, err := tmpl.Duration(value); {
	case err != nil:
		return 0, fault(key, "%v", err)
	case d == 0:
		return 0, fault(key, "must be longer than zero; leave it out for no limit")
	default:
		return d, nil
	}
}

// hint suggests a value, or says why one that was meant to be computed is refused.
func hint(value string, candidates ...string) string {
	if tmpl.HasTag(value) {
		return "; tags are not expanded here"
	}
	return nearmiss.Hint(value, slices.Values(candidates))
}
