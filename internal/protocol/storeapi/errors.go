package storeapi

import (
	"fmt"
	"net/http"
)

// Reason is the kind of a failure.
type Reason string

// The reasons that the store gives.
const (
	Invalid         Reason = "Invalid"
	Unauthenticated Reason = "Unauthenticated"
	Forbidden       Reason = "Forbidden"
	NotFound        Reason = "NotFound"
	Conflict        Reason = "Conflict"
	TooLarge        Reason = "TooLarge"
	QuotaExceeded   Reason = "QuotaExceeded"
	StorageFull     Reason = "StorageFull"
	// Interrupted is an upload that was cut short or changed on its way.
	Interrupted Reason = "Interrupted"
	// Corrupt is stored content that is no longer what was uploaded.
	Corrupt     Reason = "Corrupt"
	Unavailable Reason = "Unavailable"
)

// Error is the body of every reply that is not a success.
type Error struct {
	Reason  Reason `json:"reason"`
	Message string `json:"error"`
}

// Errorf returns an *Error.
func Errorf(reason Reason, format string, args ...any) error {
	return &Error{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

func (e *Error) Error() string { return e.Message }

// Status returns the HTTP status that goes with the reason.
func (r Reason) Status() int {
	switch r {
	case Invalid, Interrupted:
		return http.StatusBadRequest
	case Unauthenticated:
		return http.StatusUnauthorized
	case Forbidden:
		return http.StatusForbidden
	case NotFound:
		return http.StatusNotFound
	case Conflict:
		return http.StatusConflict
	case TooLarge:
		return http.StatusRequestEntityTooLarge
	case QuotaExceeded, StorageFull:
		return http.StatusInsufficientStorage
	case Corrupt:
		return http.StatusInternalServerError
	}
	return http.StatusServiceUnavailable
}
