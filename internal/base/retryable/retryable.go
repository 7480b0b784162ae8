// Package retryable decides which HTTP statuses, network errors and messages are worth another try.
// The engine and the programs in a pod import it, so it imports no Kubernetes package:
// apicall classifies the API server's errors.
package retryable

import (
	"errors"
	"net"
	"net/http"
	"regexp"
)

// PatternVariable is Argo's environment variable for a regular expression that matches more retryable errors.
const PatternVariable = "TRANSIENT_ERROR_PATTERN"

// Status reports whether a request that got this HTTP status may succeed later.
func Status(code int) bool {
	return code == http.StatusRequestTimeout || code == http.StatusTooManyRequests || code >= http.StatusInternalServerError
}

// Connection classifies a failed DNS lookup, dial, read or write. For any other error, known is false.
func Connection(err error) (retry, known bool) {
	if lookup, ok := errors.AsType[*net.DNSError](err); ok {
		return !lookup.IsNotFound, true
	}
	if operation, ok := errors.AsType[*net.OpError](err); ok {
		const tlsAlert = "remote error" // the server has refused the handshake
		return operation.Op != tlsAlert, true
	}
	return false, false
}

var clusterFault = regexp.MustCompile(`(?i)exceeded quota|too many requests|connection (refused|reset|timed out|closed)|` +
	`i/o timeout|handshake timeout|service unavailable|etcdserver: (leader changed|request timed out)`)

// Message reports whether a step's message tells of a fault in the cluster rather than in the step,
// or matches the pattern from PatternVariable, which may be nil.
func Message(message string, pattern *regexp.Regexp) bool {
	return clusterFault.MatchString(message) || pattern != nil && pattern.MatchString(message)
}
