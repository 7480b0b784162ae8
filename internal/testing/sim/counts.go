package sim

import (
	"fmt"
	"slices"
	"strings"
)

// event is something whose occurrences are counted. A set of schedules in which one never happens has not tested it.
type event string

// events are in the order of their declaration.
var events []event

func counted(name string) event {
	events = append(events, event(name))
	return event(name)
}

var (
	throttled    = counted("fault: 429")
	serverError  = counted("fault: 500")
	requestLost  = counted("fault: request lost")
	conflict     = counted("fault: conflict")
	replyLost    = counted("fault: write succeeds, reply lost")
	lateWrite    = counted("fault: write fails, lands later")
	slowRequest  = counted("fault: slow request")
	slowReply    = counted("fault: slow reply")
	staleList    = counted("fault: list from a lagging server")
	watchStalled = counted("fault: watch stalled")
	watchDropped = counted("fault: watch dropped")
	watchExpired = counted("fault: watch expired")
	crashAfter   = counted("fault: crash after an API call")
	crashBetween = counted("fault: crash at another moment")
	timeJump     = counted("fault: all is delayed")

	createOvertaken = counted("fault: a pod's create is overtaken by its repeat")
	createOutlives  = counted("fault: a pod's create outlives its controller")

	userDeletes         = counted("user: delete")
	userForeground      = counted("user: delete in the foreground")
	userForces          = counted("user: delete by force")
	userRecreates       = counted("user: recreate")
	userSuspends        = counted("user: suspend")
	userResumes         = counted("user: resume")
	userStops           = counted("user: stop")
	userTerminates      = counted("user: terminate")
	userRetries         = counted("user: retry")
	userDeletesPod      = counted("user: delete a live pod")
	userDeletesEndedPod = counted("user: delete a finished pod before its release")
	podsCreated         = counted("seen: pod created")
	retriedAttempts     = counted("seen: pod of a retry strategy")
	podsReplaced        = counted("seen: pod replaced before its start")
	loopPods            = counted("seen: pod of a loop")
	lockWaits           = counted("seen: step that waits for a lock")
	workflowWaits       = counted("seen: workflow that waits for a lock or a limit")
	groupWaits          = counted("seen: workflow that waits for its concurrency group")
	runningReplaced     = counted("seen: running workflow replaced")
	waitingReplaced     = counted("seen: workflow replaced before its start")
	skipped             = counted("seen: workflow skipped")
	fullParallelism     = counted("seen: write with all of a parallelism in use")
	daemonsRun          = counted("seen: daemon")
	safeShutdowns       = counted("seen: safe shutdown")
	podsCollected       = counted("seen: pod GC")
	workflowExpired     = counted("seen: deletion by TTL")
	cleanupsRun         = counted("seen: cleanup on deletion")
	cleanupsStuck       = counted("seen: finalizer that says why it stays")
	offloadedWrites     = counted("seen: write with offloaded nodes")
	segmentsDeleted     = counted("seen: segment deleted")
	endingsCompared     = counted("seen: ending compared with the fault-free one")

	// releases has the ways by which the pod-cleanup queue comes to a pod.
	releases = map[string]event{
		"recorded": counted("release: recorded"), "index": counted("release: index"),
		"fallback": counted("release: fallback"), "orphan": counted("release: orphan"),
	}
)

type counts map[event]int

func (c counts) add(more counts) {
	for what, n := range more {
		c[what] += n
	}
}

func (c counts) missing() []event {
	return slices.DeleteFunc(slices.Clone(events), func(what event) bool { return c[what] > 0 })
}

func (c counts) String() string {
	var text strings.Builder
	for _, what := range events {
		fmt.Fprintf(&text, "%10d  %s\n", c[what], what)
	}
	return text.String()
}
