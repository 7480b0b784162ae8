package artifact

import (
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/internal/artifact/access"
)

// secrets reads several keys, and keeps the first error.
type secrets struct {
	read func(name, key string) ([]byte, error)
	err  error
}

// exact returns "" for a nil selector, and for an optional key that is missing.
func (s *secrets) exact(field string, selector *corev1.SecretKeySelector) string {
	if selector == nil || selector.Name == "" || s.err != nil {
		return ""
	}
	value, err := s.read(selector.Name, selector.Key)
	excused := errors.Is(err, access.ErrNoSecret) && ptr.Deref(selector.Optional, false)
	if err != nil && !excused {
		s.err = fmt.Errorf("%s: key %q of Secret %q: %w", field, selector.Key, selector.Name, err)
	}
	return string(value)
}

// line drops the line break that a Secret made from a file ends with.
func (s *secrets) line(field string, selector *corev1.SecretKeySelector) string {
	return strings.TrimRight(s.exact(field, selector), "\r\n")
}
