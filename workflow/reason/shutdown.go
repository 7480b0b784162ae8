package reason

import (
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/tiphys-io/tiphys/workflow"
)

// Shutdown is the state of a step's safe shutdown.
type Shutdown struct {
	Since time.Time
	// Cause is the message that the step ends with if it shuts down cleanly.
	Cause string
	// Detail is the step's last answer, or what went wrong.
	Detail  string
	Overdue bool
	Failed  bool
}

const (
	shuttingDown   = "shutting down since "
	shutdownFailed = "shutdown failed, begun "
	overdue        = "overdue"
)

// Message returns the text to store.
func (s Shutdown) Message() string {
	prefix := shuttingDown
	if s.Failed {
		prefix = shutdownFailed
	}
	message := fmt.Sprintf("%s%s (%s)", prefix, s.Since.UTC().Format(time.RFC3339), s.Cause)
	if status := s.Status(); status != "" {
		message += ": " + status
	}
	return Clip(message)
}

// Status returns the detail, and says so if the shutdown is overdue.
func (s Shutdown) Status() string {
	if s.Overdue {
		return strings.TrimSuffix(overdue+": "+s.Detail, ": ")
	}
	return s.Detail
}

var shutdownMessage = regexp.MustCompile(`(?s)^(` + shuttingDown + `|` + shutdownFailed + `)(\S+) \((.*?)\)(?:: (.*))?$`)

// ShutdownOf returns the safe shutdown that a node is in, or that it has failed.
func ShutdownOf(node *workflow.Node) (Shutdown, bool) {
	if node.Type != workflow.NodePod || !strings.HasPrefix(node.Message, "shut") { // every node is asked
		return Shutdown{}, false
	}
	match := shutdownMessage.FindStringSubmatch(node.Message)
	if match == nil {
		return Shutdown{}, false
	}
	since, err := time.Parse(time.RFC3339, match[2])
	s := Shutdown{Since: since, Cause: match[3], Detail: match[4], Failed: match[1] == shutdownFailed}
	if rest, ok := strings.CutPrefix(s.Detail, overdue); ok && !s.Failed {
		s.Overdue, s.Detail = true, strings.TrimPrefix(rest, ": ")
	}
	return s, err == nil
}
