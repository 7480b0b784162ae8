package reason

import (
	"fmt"
	"regexp"
	"strconv"
)

// Postponed marks a workflow that a limit on running workflows keeps from starting.
const Postponed Fixed = "Workflow processing has been postponed because too many workflows are already running"

// LockWait is why a node or a workflow does not have a lock yet.
type LockWait struct {
	Lock string
	// Size is how many may hold the lock at once. It is unknown if there is a Problem.
	Size int
	// Problem says why nobody can take the lock, such as a missing ConfigMap.
	Problem string
}

// Message returns the text to store.
func (w LockWait) Message() string {
	if w.Problem != "" {
		return fmt.Sprintf("Waiting for %s lock. %s", w.Lock, w.Problem)
	}
	return fmt.Sprintf("Waiting for %s lock. Lock status: 0/%d", w.Lock, w.Size)
}

// Argo's controller writes the number of free slots before the slash.
var lockWaitMessage = regexp.MustCompile(`(?s)^Waiting for (.*?) lock\. (?:Lock status: \S+/(\d+)|(.+))$`)

// ParseLockWait is the inverse of LockWait.Message.
func ParseLockWait(message string) (LockWait, bool) {
	match := lockWaitMessage.FindStringSubmatch(message)
	if match == nil {
		return LockWait{}, false
	}
	size, _ := strconv.Atoi(match[2]) // absent if there is a problem
	return LockWait{Lock: match[1], Size: size, Problem: match[3]}, true
}
