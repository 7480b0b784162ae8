package controller

import (
	"fmt"
	"slices"

	"github.com/tiphys-io/tiphys/controller/internal/locks"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
)

// lockScope lists the namespaces whose locks are open to the workflows of all others. "*" stands for every one.
//
// A lock of another namespace would let a workflow read a number from any ConfigMap there, and hold up its workflows.
type lockScope []string

func (s lockScope) closed(from, lock string) bool {
	namespace := workflow.ParseLockName(lock).Namespace
	return namespace != from && !slices.Contains(s, namespace) && !slices.Contains(s, "*")
}

// refusal is nil if a workflow of that namespace may make the claim.
func (s lockScope) refusal(from string, claim engine.Claim) error {
	for _, lock := range claim.Locks {
		if s.closed(from, lock) {
			return fmt.Errorf("lock %s belongs to another namespace, which the controller's --shared-lock-namespaces does not list", lock)
		}
	}
	return nil
}

// confine drops what a workflow may neither hold nor wait for, whatever its status says.
func (s lockScope) confine(state locks.State) locks.State {
	from := state.Name.Namespace
	state.Claims = slices.DeleteFunc(state.Claims, func(claim engine.Claim) bool { return s.refusal(from, claim) != nil })
	for node, holding := range state.Held {
		holding.Locks = slices.DeleteFunc(holding.Locks, func(lock string) bool { return s.closed(from, lock) })
		if state.Held[node] = holding; len(holding.Locks) == 0 {
			delete(state.Held, node)
		}
	}
	return state
}
