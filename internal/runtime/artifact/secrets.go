package artifact

import (
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/internal/protocol/artifactcreds"
)

// secretReader reads several keys of Secrets, hides their values from errors, and keeps the first error.
type secretReader struct {
	mover *Mover
	err   error
}

// exact returns "" for a nil selector, and for an optional key that is missing.
func (s *secretReader) exact(field string, selector *corev1.SecretKeySelector) string {
	if selector == nil || selector.Name == "" || s.err != nil {
		return ""
	}
	value, err := s.mover.Secret(selector.Name, selector.Key)
	s.mover.hidden.Add(string(value))
	optional := errors.Is(err, artifactcreds.ErrNoSecret) && ptr.Deref(selector.Optional, false)
	if err != nil && !optional {
		s.err = fmt.Errorf("%s: key %q of Secret %q: %w", field, selector.Key, selector.Name, err)
	}
	return string(value)
}

// line drops the line break that a Secret made from a file ends with.
func (s *secretReader) line(field string, selector *corev1.SecretKeySelector) string {
	return strings.TrimRight(s.exact(field, selector), "\r\n")
}
