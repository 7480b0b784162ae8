package graph

import (
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

// Counts are kept up to date with each change to a node, so that no decision has to look at all of them.
type Counts struct {
	// ActivePods leaves out the daemons that are ready, which ReadyDaemons counts.
	ActivePods, ReadyDaemons int
	// Failures counts the nodes that have failed, and those that will once they have stopped.
	Failures int
	// LockWaiters counts the nodes that wait for each lock.
	LockWaiters map[string]int

	// ShuttingDown has the IDs of the nodes that are in a safe shutdown, or have failed it.
	ShuttingDown sets.Set[string]
	// Unsynced has the IDs of the settled nodes whose outputs Argo's controller had yet to read.
	Unsynced sets.Set[string]
	// TooDeep has the names of the calls that were refused for their depth.
	TooDeep sets.Set[string]

	members map[string]*Members
}

// Members counts the nodes directly inside a Steps or DAG node.
type Members struct {
	// Active counts those that take a place under its parallelism.
	Active, Failed int
	// Daemons has the IDs of those that have ever been ready, and ReadyDaemons counts those that still are.
	Daemons      sets.Set[string]
	ReadyDaemons int
}

// Inside returns the counts of the Steps or DAG node with an ID.
func (c *Counts) Inside(id string) Members { return ptr.Deref(c.members[id], Members{}) }

// Pods counts the steps that have a pod, or are about to.
func (c *Counts) Pods() int { return c.ActivePods + c.ReadyDaemons }

func (c *Counts) siblings(node *workflow.Node) *Members {
	if c.members[node.BoundaryID] == nil {
		lazymap.Set(&c.members, node.BoundaryID, &Members{})
	}
	return c.members[node.BoundaryID]
}

// add counts a node in if delta is 1, and out if it is -1.
func (c *Counts) add(node *workflow.Node, delta int) {
	if node.Message != "" {
		c.addReason(node, delta)
	}
	if node.Daemoned != nil {
		include(&c.siblings(node).Daemons, node.ID, delta)
	}
	if node.Phase.Settled() && !ptr.Deref(node.TaskResultSynced, true) {
		include(&c.Unsynced, node.ID, delta)
	}
	switch {
	case node.Phase.Unsuccessful():
		c.Failures += delta
		if !node.IsAttempt() && !node.IsHook() {
			c.siblings(node).Failed += delta
		}
	case node.Phase.Settled() || Dormant(node):
	case node.Synchronization != nil:
		lock := node.Synchronization.Waiting
		lazymap.Set(&c.LockWaiters, lock, c.LockWaiters[lock]+delta)
		if c.LockWaiters[lock] == 0 {
			delete(c.LockWaiters, lock)
		}
	case IsReadyDaemon(node):
		c.siblings(node).ReadyDaemons += delta
		if node.Type.HasPod() {
			c.ReadyDaemons += delta
		}
	case node.Type.HasPod():
		c.ActivePods += delta
		c.siblings(node).Active += delta
	case node.Type == workflow.NodeSteps || node.Type == workflow.NodeDAG:
		c.siblings(node).Active += delta
	}
}

func (c *Counts) addReason(node *workflow.Node, delta int) {
	if _, ok := reason.ShutdownOf(node); ok {
		include(&c.ShuttingDown, node.ID, delta)
	}
	if cause, _ := reason.Stopping.Detail(node.Message); reason.IsStopping(node) && !reason.DaemonNotNeeded.Is(cause) {
		c.Failures += delta
	}
	if node.Type == workflow.NodeSkipped && node.Phase.Unsuccessful() && reason.TooDeep.Is(node.Message) {
		include(&c.TooDeep, node.Name, delta)
	}
}

func include(set *sets.Set[string], key string, delta int) {
	if *set == nil {
		*set = sets.New[string]()
	}
	if delta > 0 {
		set.Insert(key)
	} else {
		set.Delete(key)
	}
}
