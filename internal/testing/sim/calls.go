package sim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	mathrand "math/rand"
	"net/http"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tiphys-io/tiphys/internal/kube/argoinstall"
	"github.com/tiphys-io/tiphys/internal/testing/sim/kube"
)

var (
	errConnection = errors.New("the connection was lost")
	errInjected   = errors.New("injected")
)

// createLimit is how long after its sender has stopped waiting a pod's create can land:
// just under the minute that the guarantee allows.
const createLimit = 59 * time.Second

// call is an API call that the controller waits for.
type call struct {
	*kube.Request
	ctx   context.Context
	label string
	// sentAt is the server's version when the controller made the call.
	sentAt int
	// delayedUntil delays the request or, once it is served, its reply.
	delayedUntil time.Time
	// landsBy is set on a write that nobody waits for any more, and that is still to land.
	landsBy time.Time
	served  *reply
	replies chan reply
}

type reply struct {
	response *http.Response
	err      error
}

func (c *call) String() string { return c.label }

// RoundTrip is all that the controller has of a network. It blocks until the scheduler answers.
func (p *process) RoundTrip(request *http.Request) (*http.Response, error) {
	c := &call{ctx: request.Context(), replies: make(chan reply, 1)}
	var err error
	if c.Request, err = kube.Read(request); err != nil {
		p.markBroken(err.Error())
		return nil, err
	}
	if r := p.receive(c); r != nil {
		return r.response, r.err
	}
	select {
	case r := <-c.replies:
		return r.response, r.err
	case <-c.ctx.Done():
		return nil, c.ctx.Err()
	}
}

// receive answers at once a call about what never changes in a schedule, and leaves any other for the scheduler.
func (p *process) receive(c *call) *reply {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.dead:
		return &reply{err: errConnection}
	case c.Resource == "events": // the recorder silently drops an event whose namespace is gone
		return new(c.refusal(apierrors.NewNotFound(schema.GroupResource{}, c.Namespace)))
	case c.Resource == "deployments": // as in the local cluster, so there is no controller of Argo's to wait for
		return new(c.refusal(apierrors.NewNotFound(schema.GroupResource{}, c.Name)))
	case !c.Verb.Writes() && (!changes(c.Key) || c.Selector() == argoinstall.PodSelector):
		response, _ := p.api.Serve(c.Request) //nolint:bodyclose // the controller does
		return &reply{response: response}
	}
	c.label = describeRequest(c.Request)
	c.sentAt = p.api.Version()
	p.arrived = append(p.arrived, c)
	p.signalActivity()
	return nil
}

func changes(key kube.Key) bool {
	return key.Resource == kube.Pods || key.Resource == kube.Workflows || key.Resource == kube.DisruptionBudgets ||
		key.Resource == kube.Segments ||
		key.Resource == kube.ConfigMaps && (key.Name == "" || key.Namespace == namespace || key.Name == "tiphys-repeated-creates")
}

// takeCalls brings the list of calls that wait for an answer up to date.
func (s *simulation) takeCalls() {
	p := s.process
	slices.SortFunc(p.arrived, func(a, b *call) int { return cmp.Compare(a.label, b.label) })
	p.calls, p.arrived = append(p.calls, p.arrived...), nil
	p.calls = slices.DeleteFunc(p.calls, func(c *call) bool { return c.ctx.Err() != nil })
}

func (s *simulation) offerCalls() {
	s.takeCalls()
	for _, c := range s.process.calls {
		if !s.faultsActive() || s.due(c.delayedUntil) {
			s.offer(s.mix.calls, func() { s.answer(c) })
		}
	}
	for _, c := range s.lateWrites {
		if !s.faultsActive() || s.due(c.delayedUntil) {
			s.offer(1, func() { s.land(c) })
		}
	}
}

// fixJitter makes the backoff of an informer that is about to see a failure a matter of the seed.
// client-go draws it from the process's one global source.
func (s *simulation) fixJitter() {
	mathrand.Seed(s.random.Int64()) //nolint:staticcheck // there is no other way to that source
}

// faultFor returns "" for a call that is to go well.
func (s *simulation) faultFor(c *call) event {
	if !s.faultsActive() || !c.delayedUntil.IsZero() || len(s.mix.callFaults) == 0 || !oneIn(s.random, s.mix.callOdds) {
		return ""
	}
	switch fault := oneOf(s.random, s.mix.callFaults...); {
	case fault == conflict && (!c.Verb.Writes() || c.Verb == kube.Delete),
		fault == lateWrite && c.Verb == kube.Exec,
		(fault == replyLost || fault == lateWrite) && !c.Verb.Writes(),
		fault == slowReply && c.Verb == kube.Follow:
		return ""
	default:
		return fault
	}
}

func (s *simulation) answer(c *call) {
	fault := s.faultFor(c)
	if fault != "" && fault != crashAfter {
		s.note(fault, c)
	}
	if fault != "" && (c.Verb == kube.List || c.Verb == kube.Follow) {
		s.fixJitter()
	}
	var r reply
	switch fault {
	case throttled:
		r = c.refusal(apierrors.NewTooManyRequests(errInjected.Error(), s.random.IntN(3)))
	case serverError:
		r = c.refusal(apierrors.NewInternalError(errInjected))
	case requestLost:
		r = reply{err: errConnection}
	case conflict:
		r = s.causeConflict(c)
	case replyLost:
		s.serve(c)
		r = s.unknownResult(c)
	case lateWrite:
		s.landLater(c)
		r = s.unknownResult(c)
	case slowReply:
		c.served = new(s.serve(c))
		fallthrough
	case slowRequest:
		c.delayedUntil = time.Now().Add(oneOf(s.random, 0, s.delay()))
		return
	default:
		r = s.serve(c)
		c.served = &r
		if fault == crashAfter && s.crash(fault) {
			return
		}
	}
	s.process.calls = slices.DeleteFunc(s.process.calls, func(other *call) bool { return other == c })
	c.replies <- r
}

func (c *call) refusal(err error) reply {
	return reply{response: c.Refuse(err)} //nolint:bodyclose // the controller does
}

// unknownResult is one of the answers that leave open whether a write was made.
// client-go repeats all but a create after the last.
func (s *simulation) unknownResult(c *call) reply {
	switch s.random.IntN(3) {
	case 0:
		return reply{err: errConnection}
	case 1:
		return c.refusal(apierrors.NewTimeoutError(errInjected.Error(), 0))
	}
	return c.refusal(apierrors.NewServerTimeout(schema.GroupResource{Resource: string(c.Resource)}, string(c.Verb), 1))
}

// causeConflict has someone else write first. A create or a patch meets a conflict inside the server, as over a quota.
func (s *simulation) causeConflict(c *call) reply {
	obj := s.api.Get(c.Key)
	if c.Verb != kube.Update || obj == nil {
		return c.refusal(apierrors.NewConflict(schema.GroupResource{Resource: string(c.Resource)}, c.Name, errInjected))
	}
	obj = obj.Copy()
	metav1.SetMetaDataAnnotation(&obj.ObjectMeta, "touched", fmt.Sprint(s.step))
	s.must(s.api.Update(obj))
	return s.serve(c)
}

func (s *simulation) serve(c *call) reply {
	switch {
	case c.served != nil:
		s.logf("reply to %s", c)
		return *c.served
	case c.Streamed && !s.mix.streams:
		return c.refusal(apierrors.NewBadRequest("sendInitialEvents is not supported"))
	case c.createsPod():
		if slices.ContainsFunc(s.lateWrites, c.repeats) {
			s.counts[createOvertaken]++
		}
	case c.Verb == kube.Create: // only a pod does harm by being made twice
		if i := slices.IndexFunc(s.lateWrites, c.repeats); i >= 0 {
			s.land(s.lateWrites[i])
		}
	case (c.Verb == kube.List || c.Streamed) && s.faultsActive() && oneIn(s.random, 3):
		c.Lag = 1 + s.random.IntN(10)
		s.note(staleList, c.Lag)
	}
	s.logf("%s", c)
	response := s.apply(c) //nolint:bodyclose // the controller does
	if w, ok := response.Body.(*kube.Watch); ok {
		weight := oneOf(s.random, s.mix.watches...)
		s.process.watches = append(s.process.watches, &stream{Watch: w, request: c, weight: weight})
	}
	return reply{response: response}
}

func (c *call) createsPod() bool { return c.Verb == kube.Create && c.Resource == kube.Pods }

func (c *call) repeats(earlier *call) bool { return earlier.Verb == c.Verb && earlier.Key == c.Key }

// landLater has a write land after its sender has stopped waiting. The API server gives up on a pod's create after createLimit.
func (s *simulation) landLater(c *call) {
	delay := oneOf(s.random, 0, s.delay())
	c.landsBy = time.Now().Add(patience)
	if c.createsPod() {
		delay = min(s.delay(), createLimit)
		c.landsBy = time.Now().Add(createLimit)
	}
	c.delayedUntil = time.Now().Add(delay)
	s.lateWrites = append(s.lateWrites, c)
}

// landAll lands the late writes that match, in order.
func (s *simulation) landAll(match func(*call) bool) {
	for _, c := range slices.Clone(s.lateWrites) {
		if match(c) {
			s.land(c)
		}
	}
}

func (s *simulation) land(c *call) {
	s.lateWrites = slices.DeleteFunc(s.lateWrites, func(other *call) bool { return other == c })
	s.logf("late: %s", c)
	_ = s.apply(c).Body.Close() // it cannot fail
}

func (s *simulation) apply(c *call) *http.Response {
	if c.Verb == kube.Exec {
		return s.exec(c)
	}
	s.checker.caller = c
	response, err := s.api.Serve(c.Request)
	s.checker.caller = nil
	if errors.Is(err, kube.ErrUnsupported) {
		s.checker.fail(sound, "%v", err)
	} else if err != nil {
		s.logf("    %s", apierrors.ReasonForError(err))
	}
	return response
}

// must is for the writes of the simulation's own actors, which read the latest version in the same move.
func (s *simulation) must(_ *kube.Object, err error) {
	if err != nil {
		s.checker.fail(sound, "the simulation's own write was refused: %v", err)
	}
}
