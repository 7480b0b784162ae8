package locks

import (
	"slices"

	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
)

// Identify gives a workflow's place in the queues.
func Identify(wf *workflow.Workflow) Workflow {
	id := Workflow{Name: cache.NewObjectName(wf.Namespace, wf.Name), UID: wf.UID, Created: wf.CreationTimestamp.Unix()}
	if priority := wf.EffectiveSpec().Priority; priority != nil {
		id.Priority = *priority
	}
	return id
}

// StateOf describes a stored workflow, and the next version that a reconcile has made of it. The two may be the same.
func StateOf(stored, next *workflow.Workflow, requests []facts.LockRequest) State {
	s := State{
		Workflow: Identify(next), Version: stored.ResourceVersion,
		Running: stored.Status.Phase == workflow.Running, Held: holdings(stored), Requests: requests,
	}
	if !s.Running && next.Status.Phase == workflow.Running {
		s.Taken = append(s.Taken, "")
	}
	if next.Status.Synchronization != stored.Status.Synchronization {
		for node, holding := range holdings(next) {
			if !slices.Equal(holding.Locks, s.Held[node].Locks) {
				s.Taken = append(s.Taken, node)
			}
		}
	}
	return s
}

func holdings(wf *workflow.Workflow) map[string]Holding {
	slots := wf.Status.Synchronization.Holdings()
	if len(slots) == 0 {
		return nil
	}
	held := map[string]Holding{}
	for _, slot := range slots {
		if id, ok := slot.Node(wf); ok {
			node := wf.Status.Nodes[id]
			held[id] = Holding{Locks: append(held[id].Locks, slot.Lock), Encloses: node == nil || !node.Type.HasPod()}
		}
	}
	return held
}
