package sim

import (
	"math/rand/v2"
	"time"
)

// faultMix is one schedule's mix of faults and speeds. Each schedule has only some kinds of fault,
// because a fault that shows only when another is absent would be rare in an even mix.
type faultMix struct {
	// moves is how long the faults last.
	moves int
	// callFaults affect one API call in callOdds, and otherFaults one move in otherOdds.
	callFaults, otherFaults []event
	callOdds, otherOdds     int
	// These weigh the moves of each part against those of the others. Each watch draws its own from watches.
	calls, keys, kubelet, collector, submissions int
	watches                                      []int
	// streams is set if the server can begin a watch with the objects that exist. Older ones must be listed.
	streams bool
	// bindsAndStarts binds and starts a pod in one write, which spares most schedules a third of their pod events.
	bindsAndStarts bool
	// withholdsPodEvents withholds all pod events while a pod that a deleted workflow's nodes name still has its finalizer.
	withholdsPodEvents bool
}

var noFaults = faultMix{
	calls: 1, keys: 1, kubelet: 1, collector: 1, submissions: 1, watches: []int{1}, streams: true, bindsAndStarts: true,
}

func drawFaultMix(random *rand.Rand) faultMix {
	some := func(all ...event) (chosen []event) {
		for _, fault := range all {
			if oneIn(random, 2) {
				chosen = append(chosen, fault)
			}
		}
		return chosen
	}
	speeds := []int{1, 8, 8, 40}
	return faultMix{
		moves: 30 + random.IntN(300),
		callFaults: some(throttled, serverError, requestLost, conflict, replyLost, lateWrite,
			slowRequest, slowReply, crashAfter),
		otherFaults: some(watchStalled, watchStalled, watchDropped, watchExpired, crashBetween, timeJump),
		callOdds:    oneOf(random, 3, 8, 20), otherOdds: oneOf(random, 15, 50),
		calls: oneOf(random, speeds...), keys: oneOf(random, speeds...), kubelet: oneOf(random, speeds...),
		collector: oneOf(random, speeds...), submissions: oneOf(random, speeds...), watches: speeds,
		streams: !oneIn(random, 4), bindsAndStarts: !oneIn(random, 4), withholdsPodEvents: oneIn(random, 2),
	}
}

// maxCrashes leaves a schedule the time to get somewhere.
const maxCrashes = 3

// delay is on either side of each of the controller's own timeouts.
func (s *simulation) delay() time.Duration {
	return oneOf(s.random, 50*time.Millisecond, 1500*time.Millisecond, 7*time.Second, 40*time.Second, 150*time.Second)
}

// injectFault may inject a fault that is not an API call's, and reports whether it did.
func (s *simulation) injectFault() bool {
	if len(s.mix.otherFaults) == 0 || !oneIn(s.random, s.mix.otherOdds) {
		return false
	}
	switch fault := oneOf(s.random, s.mix.otherFaults...); fault {
	case crashBetween:
		return s.crash(fault)
	case timeJump:
		delay := s.delay()
		s.note(fault, delay)
		s.landAll(func(c *call) bool { return time.Until(c.landsBy) < delay })
		time.Sleep(delay)
		return true
	default:
		return s.injectWatchFault(fault)
	}
}
