package reason

import "fmt"

// GroupWait is the message of a workflow that others of its concurrency group keep from starting.
// It names none of them, since to keep up with them would cost a write for each waiter.
func GroupWait(group string) string {
	return fmt.Sprintf("Waiting for its turn in concurrency group %q", group)
}

// Replaced is the message of a workflow that a newer one of its concurrency group has stopped, or kept from starting.
func Replaced(group, by string) string {
	return fmt.Sprintf("Replaced by the newer workflow %s of concurrency group %q", by, group)
}

// SkippedFor is the message of a workflow whose policy is to skip, and which found another in its concurrency group.
func SkippedFor(group, other string) string {
	return fmt.Sprintf("Skipped, because workflow %s was already in concurrency group %q", other, group)
}
