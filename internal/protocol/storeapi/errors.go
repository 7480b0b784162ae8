package storeapi

import (
	"cmp"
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

var statuses = map[Reason]int{
	Invalid:         http.StatusBadRequest,
	Interrupted:     http.StatusBadRequest,
	Unauthenticated: http.StatusUnauthorized,
	Forbidden:       http.StatusForbidden,
	NotFound:        http.StatusNotFound,
	Conflict:        http.StatusConflict,
	TooLarge:        http.StatusRequestEntityTooLarge,
	QuotaExceeded:   http.StatusInsufficientStorage,
	StorageFull:     http.StatusInsufficientStorage,
	Corrupt:         http.StatusInternalServerError,
}

// Status returns the HTTP status that goes with the reason.
func (r Reason) Status() int { return cmp.Or(statuses[r], http.StatusServiceUnavailable) }
