package lockbroker

import (
	"cmp"
	"context"
	"slices"

	"github.com/tiphys-io/tiphys/controller/internal/locks"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
)

// Restore tells the manager of every workflow at once, before the first reconcile. So no slot that
// is held can be granted, and a free one goes to the first in line, not to the first to ask.
func (b *Broker) Restore(ctx context.Context, states []locks.State) {
	for i := range states {
		states[i] = b.scope.confine(states[i])
	}
	b.Settle(states...)
	// Without the sizes of the semaphores that are awaited inside other locks, a deadlock would seem to be over.
	read := map[string]bool{}
	for _, state := range states {
		for _, request := range state.Requests {
			if len(request.Within) == 0 || read[request.Locks[0]] {
				continue
			}
			read[request.Locks[0]] = true
			// A mutex costs no call, and the watch makes up for a failure.
			_, _ = b.semaphores.Live(ctx, request.Locks[0])
		}
	}
}

// FirstSeen counts what a workflow holds if it was running before it came to this controller, as from another instance.
// Its first reconcile would do so only after its write and its creates, while other workers grant locks.
func (b *Broker) FirstSeen(wf *workflow.Workflow) {
	if wf.Status.Phase == workflow.Running {
		b.Adopt(b.scope.confine(locks.StateOf(wf, wf, nil)))
	}
}

// StoredRequests has a lock request, oldest first, for the one lock that each waiting node names.
func StoredRequests(wf *workflow.Workflow) []facts.LockRequest {
	var requests []facts.LockRequest
	nodes := wf.Status.Nodes
	held := locks.StateOf(wf, wf, nil).Held
	for id, node := range nodes {
		if name := awaitedLock(node); name != "" {
			lock := wf.Status.Synchronization.Awaited(name)
			requests = append(requests, facts.LockRequest{NodeID: id, Locks: []string{lock}, Within: holdersAround(node, nodes, held)})
		}
	}
	slices.SortFunc(requests, func(a, b facts.LockRequest) int {
		x, y := nodes[a.NodeID], nodes[b.NodeID]
		// By length first, so that the tenth item of a loop comes after the ninth.
		return cmp.Or(x.StartedAt.Compare(y.StartedAt.Time), cmp.Compare(len(x.Name), len(y.Name)), cmp.Compare(x.Name, y.Name))
	})
	return requests
}

// holdersAround lists the templates around a node that hold locks, and last the workflow, which is "".
// With them a deadlock is known before any of its workflows has been reconciled.
func holdersAround(node *workflow.Node, nodes workflow.Nodes, held map[string]locks.Holding) (ids []string) {
	for depth := 0; node != nil && depth <= workflow.MaxDepth; depth++ { // an edited status may have a cycle
		if _, holds := held[node.BoundaryID]; holds {
			ids = append(ids, node.BoundaryID)
		}
		node = nodes[node.BoundaryID]
	}
	return ids
}
