package headline

import (
	"strconv"

	"github.com/tiphys-io/tiphys/workflow"
)

// AwaitedLock returns a lock that a workflow or one of its steps waits for, or "". The status may be nil.
func AwaitedLock(s *workflow.SynchronizationStatus) string {
	switch {
	case s == nil:
	case s.Mutex != nil && len(s.Mutex.Waiting) > 0:
		return s.Awaited(s.Mutex.Waiting[0].Mutex)
	case s.Semaphore != nil && len(s.Semaphore.Waiting) > 0:
		return s.Semaphore.Waiting[0].Semaphore
	}
	return ""
}

// LockName names a lock of a workflow in a sentence, as in "the mutex deploy".
func LockName(wf *workflow.Workflow, lock string) string {
	parsed := workflow.ParseLockName(lock)
	text := "the semaphore " + parsed.Name
	if group, ok := parsed.Group(); ok {
		text = "the concurrency group " + strconv.Quote(group)
	} else if parsed.IsMutex() {
		text = "the mutex " + parsed.Name
	}
	if parsed.Namespace != wf.Namespace {
		text += " of namespace " + parsed.Namespace
	}
	return text
}
