// Package locks decides who holds each mutex, each slot of a semaphore and each place
// under the limits on running workflows, and what becomes of each member of a concurrency group.
//
// It does no I/O and reads no clock. The stored workflows are the record of who
// holds what; the manager adds only the queues, and the grants that are on their
// way into a status. So it can be rebuilt from the workflows at any time.
package locks

import (
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
)

// Workflow identifies a workflow and gives its place in every queue.
type Workflow struct {
	Name     cache.ObjectName
	UID      types.UID
	Priority int32
	// Created is in seconds. Within one, the name decides, so that the order is the same after a restart.
	Created int64
}

// State is what is stored of a workflow, and what a reconcile has decided on the basis of that.
type State struct {
	Workflow
	// Version is the stored resource version. Running and Held describe it.
	Version string
	Running bool
	// Held is keyed by node ID, or "" for the workflow itself.
	Held map[string]Holding
	// Taken names those whose grants the reconcile has put to use, whether or not that is stored.
	Taken []string
	// Requests are all that wait.
	Requests []facts.LockRequest
	// Group is nil unless the workflow waits or runs in a concurrency group.
	Group *facts.GroupRequest
	// KeepsPlace is set instead if it has ended before its place could be stored. It has that place until its end is stored.
	KeepsPlace bool
}

// Holding is the locks of one workflow or node.
type Holding struct {
	Locks []string
	// Encloses says that the holder may be unable to finish while another node of its workflow waits.
	Encloses bool
}

type Reply struct {
	Granted bool
	// Lock stands in the way, and has that Size. It is "" if a limit on running workflows does.
	// If the size is not known, there is no answer yet, and the workflow is woken for it.
	Lock string
	Size Size
	// Own says that Lock is a mutex that the node's own workflow holds.
	Own bool
	// Circle is set if the request was withdrawn because it could never be granted. It has mutexes, beginning with Lock.
	// The holder of each waits for the next, and the holder of the last for the requester.
	Circle []string
	// Deadlock is such a circle with a semaphore in it. The request goes on waiting, since a semaphore can be enlarged.
	Deadlock []string
	// ReplacedBy and SkippedFor are as in facts.Grant.
	ReplacedBy, SkippedFor string
}

// Manager is safe for concurrent use.
type Manager struct {
	// SharedChanged is told of each lock in the database whose Demand or claims may have changed. It must not block or call the manager.
	SharedChanged func(lock string)

	sizes Sizes
	wake  func(cache.ObjectName)

	mu     sync.Mutex
	owners map[cache.ObjectName]*owner
	pools
	queues
	groups   groups
	arrivals arrivals
	// ticks numbers requesters, wakes and calls.
	ticks uint64
	// asking is the tick of the Ask under way, whose requests are answered without a wake.
	asking uint64
}

// New returns a manager that calls wake when a workflow should ask again.
// Neither wake nor sizes may block or call the manager.
func New(sizes Sizes, wake func(cache.ObjectName)) *Manager {
	return &Manager{
		sizes: sizes, wake: wake, owners: map[cache.ObjectName]*owner{}, queues: newQueues(), groups: groups{byLock: map[string]*group{}},
		pools: pools{locks: map[string]*pool{}, gates: map[string]*pool{}, deadlocked: map[*pool]bool{}},
	}
}

// Ask queues the requests that are new and answers all of them. A grant is kept for
// the requester until Settle shows that it is stored or no longer wanted.
func (m *Manager) Ask(wf Workflow, requests []facts.LockRequest) []Reply {
	m.mu.Lock()
	defer m.mu.Unlock()
	o := m.owner(wf)
	m.asking = m.tick()
	requesters := make([]*requester, len(requests))
	for i, request := range requests {
		requesters[i] = m.requester(o, request.NodeID)
		requesters[i].named = m.asking
		if request.NodeID == "" {
			m.join(o, request.Group)
		}
		m.request(requesters[i], request)
	}
	m.dispatch()
	m.asking = 0
	replies := make([]Reply, len(requests))
	for i, c := range requesters {
		if requests[i].Group != nil {
			replies[i] = m.replyInGroup(c)
		} else {
			replies[i] = c.reply()
		}
	}
	m.breakCircles(requesters, replies)
	m.reportDeadlocks(requesters, replies)
	return replies
}

// Settle brings the manager in line with the states. Nothing is granted until it
// has taken in all of them, so one call with every workflow rebuilds it.
func (m *Manager) Settle(states ...State) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for i := range states {
		m.settle(m.owner(states[i].Workflow), &states[i])
	}
	m.dispatch()
}

// Adopt is Settle for a workflow that the manager does not know, and does nothing for one that it does.
func (m *Manager) Adopt(state State) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.owners[state.Name] == nil {
		m.settle(m.owner(state.Workflow), &state)
		m.dispatch()
	}
}

// Forget gives back all that a workflow holds, and withdraws its requests.
func (m *Manager) Forget(name cache.ObjectName) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if o := m.owners[name]; o != nil {
		m.evict(o)
		m.dispatch()
	}
}

// Wakes returns a number that changes whenever the workflow is woken.
func (m *Manager) Wakes(name cache.ObjectName) uint64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	if o := m.owners[name]; o != nil {
		return o.wokenAt
	}
	return 0
}

func (m *Manager) wakeOwner(o *owner) {
	o.wokenAt = m.tick()
	m.wake(o.Name)
}

// wakeUnlessAsking spares a requester the wake if the Ask under way will answer it.
func (m *Manager) wakeUnlessAsking(c *requester) {
	if m.asking == 0 || c.named != m.asking {
		m.wakeOwner(c.owner)
	}
}

func (m *Manager) tick() uint64 {
	m.ticks++
	return m.ticks
}

// Usage is how many hold a lock or run, and how many wait.
type Usage struct{ Held, Waiting int }

// Usage reports on each lock in use, and on the workflows: those that run or may, and those that a limit stops.
func (m *Manager) Usage() (locks map[string]Usage, workflows Usage) {
	m.mu.Lock()
	defer m.mu.Unlock()
	locks = make(map[string]Usage, len(m.locks))
	for name, p := range m.locks {
		usage := Usage{Held: p.used}
		for l := range p.lines {
			usage.Waiting += l.waiters.Len()
		}
		locks[name] = usage
	}
	for name, g := range m.groups.byLock {
		held := locks[name].Held
		locks[name] = Usage{Held: held, Waiting: max(0, g.inTurn.Len()-held)}
	}
	if all := m.gates[""]; all != nil {
		workflows.Held = all.used
		for l := range all.lines {
			if full := l.firstFull(); full != nil && full.gate {
				workflows.Waiting += l.waiters.Len()
			}
		}
	}
	return locks, workflows
}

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
		Group: placeInGroup(stored, next, requests), KeepsPlace: stored.Status.Phase == "" && next.Status.Phase.Finished(),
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
