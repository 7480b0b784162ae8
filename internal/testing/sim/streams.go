package sim

import (
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/watch"

	"github.com/tiphys-io/tiphys/internal/testing/sim/kube"
	"github.com/tiphys-io/tiphys/workflow"
)

// stream is a watch that feeds one of the controller's caches. Each lags on its own.
type stream struct {
	*kube.Watch
	request      *call
	weight       int
	stalledUntil time.Time
}

// feedsUnreleasedPods reports whether this is the watch of the pods that are not yet released.
func (w *stream) feedsUnreleasedPods() bool {
	return w.request.Resource == kube.Pods && strings.Contains(w.request.Selector(), workflow.LabelCompleted+"=false")
}

func (s *simulation) offerEvents() {
	p := s.process
	p.watches = slices.DeleteFunc(p.watches, func(w *stream) bool { return w.Closed() })
	withheld := s.mix.withholdsPodEvents && s.checker.firstUnreleased() != nil
	for _, w := range p.watches {
		if w.Behind() && (!withheld || !w.feedsUnreleasedPods()) && (!s.faultsActive() || s.due(w.stalledUntil)) {
			s.offer(w.weight, func() { s.deliver(w) })
		}
	}
}

func (s *simulation) deliver(w *stream) {
	eventType, obj := w.Send()
	s.logf("event of %s: %s %s v%s", w.request, eventType, obj.Name, obj.ResourceVersion)
	if eventType == watch.Deleted && obj.Resource == kube.Workflows && s.mix.withholdsPodEvents {
		s.checker.sawDeletion(obj)
	}
}

// injectWatchFault reports whether there was a watch to affect.
func (s *simulation) injectWatchFault(fault event) bool {
	open := slices.DeleteFunc(slices.Clone(s.process.watches), func(w *stream) bool { return w.Closed() })
	if len(open) == 0 {
		return false
	}
	w := oneOf(s.random, open...)
	if w.request.Resource != kube.Workflows && !w.feedsUnreleasedPods() { // those two matter most, so they get a second draw
		w = oneOf(s.random, open...)
	}
	s.note(fault, w.request)
	switch fault {
	case watchStalled:
		w.stalledUntil = time.Now().Add(s.delay())
	case watchExpired:
		s.fixJitter()
		w.Expire()
	case watchDropped:
		s.fixJitter()
		_ = w.Close() // it cannot fail
	}
	return true
}
