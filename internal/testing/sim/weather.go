package sim

import (
	"math/rand/v2"
	"time"
)

// weather is one schedule's mix of faults and speeds. Each schedule has only some kinds of fault,
// because a fault that shows only when another is absent would be rare in an even mix.
type weather struct {
	// moves is how long the faults last.
	moves int
	// callFaults strike one API call in callOdds, and otherFaults one move in otherOdds.
	callFaults, otherFaults []event
	callOdds, otherOdds     int
	// These weigh the moves of each part against those of the others. Each watch draws its own from watches.
	calls, keys, kubelet, collector, submissions int
	watches                                      []int
	// streams is set if the server can begin a watch with the objects that exist. Older ones must be listed.
	streams bool
	// swift binds and starts a pod in one write, which spares most schedules a third of their pod events.
	swift bool
	// blindsPods withholds all pod events for as long as pods of a deleted workflow are held that its nodes name.
	blindsPods bool
}

func fairWeather() weather {
	return weather{calls: 1, keys: 1, kubelet: 1, collector: 1, submissions: 1, watches: []int{1}, streams: true, swift: true}
}

func drawWeather(random *rand.Rand) weather {
	some := func(all ...event) (chosen []event) {
		for _, fault := range all {
			if oneIn(random, 2) {
				chosen = append(chosen, fault)
			}
		}
		return chosen
	}
	speeds := []int{1, 8, 8, 40}
	return weather{
		moves:       30 + random.IntN(300),
		callFaults:  some(throttled, serverError, requestLost, conflict, replyLost, lateWrite, slowRequest, slowReply, crashAfter),
		otherFaults: some(watchStalled, watchStalled, watchDropped, watchExpired, crashBetween, timeJump),
		callOdds:    oneOf(random, 3, 8, 20), otherOdds: oneOf(random, 15, 50),
		calls: oneOf(random, speeds...), keys: oneOf(random, speeds...), kubelet: oneOf(random, speeds...),
		collector: oneOf(random, speeds...), submissions: oneOf(random, speeds...), watches: speeds,
		streams: !oneIn(random, 4), swift: !oneIn(random, 4), blindsPods: oneIn(random, 2),
	}
}

// maxCrashes leaves a schedule the time to get somewhere.
const maxCrashes = 3

// delay is on either side of each of the controller's own timeouts.
func (s *simulation) delay() time.Duration {
	return oneOf(s.random, 50*time.Millisecond, 1500*time.Millisecond, 7*time.Second, 40*time.Second, 150*time.Second)
}

// strike may bring a fault that is not an API call's, and reports whether it did.
func (s *simulation) strike() bool {
	if len(s.weather.otherFaults) == 0 || !oneIn(s.random, s.weather.otherOdds) {
		return false
	}
	switch fault := oneOf(s.random, s.weather.otherFaults...); fault {
	case crashBetween:
		return s.crash(fault)
	case timeJump:
		delay := s.delay()
		s.note(fault, delay)
		s.landAll(func(c *call) bool { return time.Until(c.landsBy) < delay })
		time.Sleep(delay)
		return true
	default:
		return s.strikeWatch(fault)
	}
}
