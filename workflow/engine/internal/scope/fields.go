package scope

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// These compute a field that may hold tags, and is not text.

// Integer computes a number. Nil is 0.
func Integer(field string, written *intstr.IntOrString, scope tmpl.Scope) (int, error) {
	if written == nil {
		return 0, nil
	}
	if written.Type == intstr.Int {
		return int(written.IntVal), nil
	}
	text, err := tmpl.Expand(written.StrVal, scope)
	if err != nil {
		return 0, fmt.Errorf("%s: %w", field, err)
	}
	n, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil {
		return 0, fmt.Errorf("%s: %.50q is not an integer", field, text)
	}
	return n, nil
}

// Duration computes a duration. Empty is 0.
func Duration(field string, written workflow.Text, scope tmpl.Scope) (time.Duration, error) {
	text, err := tmpl.Expand(string(written), scope)
	var d time.Duration
	if err == nil && text != "" {
		d, err = tmpl.Duration(text)
	}
	if err != nil {
		return 0, fmt.Errorf("%s: %w", field, err)
	}
	return d, nil
}

// Bool computes an expression that must yield true or false.
func Bool(expression string, scope tmpl.Scope) (bool, error) {
	expression, err := tmpl.Expand(expression, scope)
	if err != nil {
		return false, err
	}
	return tmpl.EvalBool(expression, scope)
}

// When computes a `when` condition, and returns its text with the tags filled in.
//
// In a hook, tags that have no value stay as text. If the condition then does not parse,
// each counts as an empty string, and if that cannot be compared either, the condition is false.
func When(written string, scope tmpl.Scope, inHook bool) (text string, holds bool, err error) {
	text, err = tmpl.Expand(written, scope)
	if err != nil {
		return "", false, fmt.Errorf("when: %w", err)
	}
	holds, err = scope.Env().When(text)
	if err == nil || !inHook {
		return text, holds, err
	}
	if emptied, expandErr := tmpl.Expand(written, emptyLiterals{scope}); expandErr == nil && emptied != text {
		holds, _ = scope.Env().When(emptied)
		return emptied, holds, nil
	}
	return text, holds, err
}
