package walk

import (
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/scope"
)

// maxKeptItems is the bytes of lists beyond which loops keep no more. The last to be kept may be of any size.
const maxKeptItems = 32 << 20

// Memory is what walks have learned of one workflow. It can be handed on from step to step, or thrown away.
type Memory struct {
	lists     scope.Lists
	rows      map[string]*rowMemory
	keptItems int
	// storedTemplates is how many the workflow had.
	storedTemplates int
	// pods has those in spans by name, as they were when last visited.
	pods map[string]watchedPod
	// newSpans and newLists are from this step, and so may rest on its changes.
	newSpans []*span
	newLists []*rowMemory
}

type rowMemory struct {
	spans map[extent]*span
	// items is a loop's list, if that is final.
	items     scope.Items
	itemsSize int
	// done is a DAG's.
	done []bool
}

type watchedPod struct {
	pod  *corev1.Pod
	span *span
}

// Resume prepares for another step, with these pods. Changed names those that may not be as they were, or is nil.
// If the last step's changes were not stored, what rests on them is forgotten.
func (m *Memory) Resume(pods map[string]*corev1.Pod, changed sets.Set[string], discarded bool) {
	if discarded {
		for _, s := range m.newSpans {
			s.disturb()
		}
		for _, row := range m.newLists {
			m.keptItems -= row.itemsSize
			row.items = nil
		}
	}
	m.newSpans, m.newLists = nil, nil
	suspects := maps.Keys(changed)
	if changed == nil {
		suspects = maps.Keys(m.pods)
	}
	for name := range suspects {
		if watched, ok := m.pods[name]; ok && pods[name] != watched.pod {
			watched.span.disturb()
			delete(m.pods, name)
		}
	}
}

// forgetUnless empties the memory if the number of stored templates has changed, since the progress in a summary rests on them.
func (m *Memory) forgetUnless(storedTemplates int) {
	if m.storedTemplates != storedTemplates {
		*m = Memory{storedTemplates: storedTemplates}
	}
}

func (m *Memory) row(name string) *rowMemory {
	if m.rows[name] == nil {
		lazymap.Set(&m.rows, name, &rowMemory{spans: map[extent]*span{}})
	}
	return m.rows[name]
}

func (r *rowMemory) span(at extent) *span {
	if r.spans[at] == nil {
		r.spans[at] = &span{}
	}
	return r.spans[at]
}

// doneTasks returns a place for each task of a DAG. The memory may be nil.
func (r *rowMemory) doneTasks(tasks int) []bool {
	if r == nil {
		return make([]bool, tasks)
	}
	if len(r.done) != tasks {
		r.done = make([]bool, tasks)
	}
	return r.done
}

func (m *Memory) keepItems(row *rowMemory, items scope.Items) {
	if row.items != nil || m.keptItems >= maxKeptItems {
		return
	}
	row.items, row.itemsSize = items, items.Size()
	m.keptItems += row.itemsSize
	m.newLists = append(m.newLists, row)
}

// watchPod has a change to a step's pod disturb the spans around it. A step whose pod is not in sight depends on facts instead.
func (w *Walker) watchPod(name string, pod *corev1.Pod) {
	if _, hasLog := w.Facts.Logs[name]; pod == nil || hasLog {
		w.Env.Varies()
	} else {
		lazymap.Set(&w.memory.pods, name, watchedPod{pod, w.span})
	}
}
