package walk

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/scope"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// A walk over a wide loop passes over the items in which nothing can have happened.
//
// The items are divided into spans, and those into smaller ones. A span is quiet if the last walk over it changed
// nothing, asked for nothing, and read nothing but its own nodes, their pods and values that are final. The next walk
// would do the same, until one of those pods changes or the span's time to wake has come. So its summary stands in for it.

// SpanWidth is the number of items in the smallest span, and of smaller spans in any other. Only tests change it.
var SpanWidth = 16

// maxKeptItems bounds the bytes of the lists that loops keep.
const maxKeptItems = 32 << 20

// Memory is what walks have learned of one workflow. It can be handed on from step to step, or thrown away.
type Memory struct {
	lists scope.Lists
	// loops has the wide ones by name.
	loops     map[string]*loopMemory
	keptItems int
	// pods has those in spans by name, as they were when last visited.
	pods map[string]watchedPod
	// newSpans and newLists are from this step, and so may rest on its changes.
	newSpans []*span
	newLists []*loopMemory
}

type loopMemory struct {
	// items is nil unless the list is final.
	items     scope.Items
	itemsSize int
	spans     map[extent]*span
}

// extent is a run of a loop's items.
type extent struct{ from, width int }

type span struct {
	// parent is the span around this one, in its own loop or in one further out, or nil.
	parent *span
	quiet  bool
	items  itemSummary
}

type watchedPod struct {
	pod  *corev1.Pod
	span *span
}

// disturb has the next walk visit the span, which may be nil.
func (s *span) disturb() {
	for ; s != nil; s = s.parent {
		s.quiet = false
	}
}

// Resume prepares for another step, with these pods. If the last step's changes were not stored, what rests on them is forgotten.
func (m *Memory) Resume(pods map[string]*corev1.Pod, discarded bool) {
	if discarded {
		for _, s := range m.newSpans {
			s.disturb()
		}
		for _, loop := range m.newLists {
			m.dropItems(loop)
		}
	}
	m.newSpans, m.newLists = nil, nil
	for name, watched := range m.pods {
		if pods[name] != watched.pod {
			watched.span.disturb()
			delete(m.pods, name)
		}
	}
}

func (m *Memory) loop(name string) *loopMemory {
	if m.loops[name] == nil {
		lazymap.Set(&m.loops, name, &loopMemory{spans: map[extent]*span{}})
	}
	return m.loops[name]
}

func (m *Memory) keepItems(loop *loopMemory, items scope.Items) {
	if loop.items != nil {
		return
	}
	if size := items.Size(); m.keptItems+size <= maxKeptItems {
		loop.items, loop.itemsSize = items, size
		m.keptItems += size
		m.newLists = append(m.newLists, loop)
	}
}

func (m *Memory) dropItems(loop *loopMemory) {
	m.keptItems -= loop.itemsSize
	loop.items, loop.itemsSize = nil, 0
}

// activity grows with all that keeps a span from being quiet.
func (w *Walker) activity() int {
	after := &w.After
	return w.Moves() + w.Workflow.Nodes.Edits() + w.Facts.Reads + w.Env.Variations() + w.outsideReads +
		len(after.Create) + len(after.Stop) + len(after.Exec) + len(after.Delete) + len(after.LockRequests) + len(after.Samples)
}

// isCalm reports whether nothing around a loop bears on the items that have begun. Otherwise a span is quiet only if all have ended.
func (w *Walker) isCalm(c *call) bool {
	wf := w.Workflow
	return w.gate.anyHalt(c) == nil && !wf.IsSuspended() && !wf.Deleting() && !w.gate.failingFast(c.frame) &&
		len(w.retiring) == 0 && len(wf.Nodes.Count.ShuttingDown) == 0
}

// visitSpan returns the summary of a span, and calls visit for it unless the span is quiet.
func (w *Walker) visitSpan(loop *loopMemory, at extent, calm bool, visit func() itemSummary) itemSummary {
	s := loop.spans[at]
	if s == nil {
		s = &span{}
		loop.spans[at] = s
	}
	s.parent = w.span
	wake := s.items.waits.Wake
	if s.quiet && (calm || !s.items.walked) && (wake.IsZero() || !w.Workflow.Reached(wake)) {
		return s.items
	}
	before := w.activity()
	w.span = s
	s.items = visit()
	w.span = s.parent
	s.quiet = w.activity() == before && (calm || !s.items.walked) && !s.items.waits.Has(^(wait.Pod | wait.Timer | wait.Person))
	if s.quiet {
		w.memory.newSpans = append(w.memory.newSpans, s)
	}
	return s.items
}

// watchPod has a change to a step's pod disturb the spans around it. A step whose pod is not in sight depends on facts instead.
func (w *Walker) watchPod(name string, pod *corev1.Pod) {
	if _, hasLog := w.Facts.Logs[name]; pod == nil || hasLog {
		w.outsideReads++
	} else {
		lazymap.Set(&w.memory.pods, name, watchedPod{pod, w.span})
	}
}

// hasRoom asks the gate. A call that has none waits for nodes that may be outside its span.
func (w *Walker) hasRoom(c *call) bool {
	room := w.gate.hasRoom(c)
	if !room {
		w.outsideReads++
	}
	return room
}
