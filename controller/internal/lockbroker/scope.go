package lockbroker

import (
	"fmt"
	"slices"

	"github.com/tiphys-io/tiphys/controller/internal/locks"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
)

// scope lists the namespaces whose locks are open to the workflows of all others. "*" stands for every one.
//
// A lock of another namespace would let a workflow read a number from any ConfigMap there, and delay its workflows.
type scope []string

func (s scope) closed(from, lock string) bool {
	namespace := workflow.ParseLockName(lock).Namespace
	return namespace != from && !slices.Contains(s, namespace) && !slices.Contains(s, "*")
}

// refusal is nil if a workflow of that namespace may make the request.
func (s scope) refusal(from string, request facts.LockRequest) error {
	for _, lock := range request.Locks {
		if s.closed(from, lock) {
			return fmt.Errorf("lock %s belongs to another namespace, which the controller's --shared-lock-namespaces does not list",
				lock)
		}
	}
	return nil
}

// confine drops what a workflow may neither hold nor wait for, whatever its status says.
func (s scope) confine(state locks.State) locks.State {
	from := state.Name.Namespace
	state.Requests = slices.DeleteFunc(state.Requests, func(request facts.LockRequest) bool { return s.refusal(from, request) != nil })
	for node, holding := range state.Held {
		holding.Locks = slices.DeleteFunc(holding.Locks, func(lock string) bool { return s.closed(from, lock) })
		state.Held[node] = holding
		if len(holding.Locks) == 0 {
			delete(state.Held, node)
		}
	}
	return state
}
