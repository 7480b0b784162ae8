// Package locking keeps a workflow's side of its mutexes and semaphores: what it asks for, and what its status says it holds.
//
// The controller's lock manager decides who gets a lock. A grant counts from the write that puts
// it in status.synchronization, and the write that drops it from there gives the lock back.
package locking

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/draft"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/graph"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/jsontext"
	"github.com/tiphys-io/tiphys/workflow/engine/plan"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// Any reports whether a synchronization field, which may be nil, names a lock.
func Any(s *workflow.Synchronization) bool {
	return s != nil && len(s.AllMutexes())+len(s.AllSemaphores()) > 0
}

// Names returns the sorted names of the locks in a synchronization field, which may be nil.
func Names(written *workflow.Synchronization, namespace string, scope tmpl.Scope) ([]string, error) {
	if written == nil {
		return nil, nil
	}
	locks, err := tmpl.ExpandAll(written, scope)
	if err != nil {
		return nil, fmt.Errorf("synchronization: %w", err)
	}
	var names []string
	for _, mutex := range locks.AllMutexes() {
		if mutex.Name == "" {
			return nil, errors.New("synchronization: a mutex has no name")
		}
		name := workflow.LockName{Namespace: cmp.Or(mutex.Namespace, namespace), Kind: workflow.LockKindMutex, Name: mutex.Name}
		if mutex.Database {
			name.Kind = workflow.LockKindDatabaseMutex
		}
		if _, reserved := workflow.ParseLockName(name.String()).Group(); reserved {
			return nil, fmt.Errorf("synchronization: mutex %.200q is named like that of a concurrency group", mutex.Name)
		}
		names = append(names, name.String())
	}
	for _, semaphore := range locks.AllSemaphores() {
		home := cmp.Or(semaphore.Namespace, namespace)
		switch ref, row := semaphore.ConfigMapKeyRef, semaphore.Database; {
		case ref == nil && row != nil && row.Key != "":
			names = append(names, workflow.LockName{Namespace: home, Kind: workflow.LockKindDatabase, Name: row.Key}.String())
		case row == nil && ref != nil && ref.Name != "" && ref.Key != "":
			names = append(names, workflow.SemaphoreName(home, ref.Name, ref.Key))
		default:
			return nil, errors.New("synchronization: a semaphore needs a configMapKeyRef with a name and a key, or else a database key")
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// Ledger knows which locks the workflow and its nodes hold. A holder is a node's ID, or "" for the workflow itself.
type Ledger struct {
	wf      *draft.Draft
	facts   *facts.Reader
	actions *plan.AfterWrite

	// taken are the locks that were granted in this step.
	taken   []workflow.Holding
	holders map[string]bool
	// queued is the lock that the workflow itself waits for, or "", if this step has learned that.
	queued *string
}

// NewLedger returns one that lists the requests that have to wait in actions.
func NewLedger(wf *draft.Draft, reader *facts.Reader, actions *plan.AfterWrite) *Ledger {
	l := &Ledger{wf: wf, facts: reader, actions: actions}
	for _, holding := range wf.Status.Synchronization.Holdings() {
		if holder, own := holding.Node(wf.Workflow); own {
			lazymap.Set(&l.holders, holder, true)
		}
	}
	return l
}

// Holders returns those that hold any lock.
func (l *Ledger) Holders() map[string]bool { return l.holders }

// Request returns the answer to a request. Any error but facts.ErrPending says that it can never be granted.
func (l *Ledger) Request(request facts.LockRequest) (facts.Grant, error) {
	grant, err := l.facts.Grant(request)
	if !grant.Granted && grant.Err == nil {
		l.actions.LockRequests = append(l.actions.LockRequests, request)
	}
	return grant, err
}

// Take records that a granted request holds its locks.
func (l *Ledger) Take(request facts.LockRequest) {
	for _, lock := range request.Locks {
		l.taken = append(l.taken, workflow.NewHolding(lock, l.wf.Workflow, request.NodeID))
		lazymap.Set(&l.holders, request.NodeID, true)
	}
}

// Queue records that the workflow itself cannot start for want of a lock, or if that is "", of no lock.
func (l *Ledger) Queue(lock string) { l.queued = &lock }

// Has reports whether the stored status gives a lock to the workflow, or to a node that still needs it.
func (l *Ledger) Has(lock string) bool {
	return slices.ContainsFunc(l.wf.Status.Synchronization.Holdings(), func(holding workflow.Holding) bool {
		holder, own := holding.Node(l.wf.Workflow)
		return own && holding.Lock == lock && (holder == "" || l.needsLocks(holder))
	})
}

// needsLocks is false for a daemon that is ready, which would keep its locks from the steps that it serves.
func (l *Ledger) needsLocks(nodeID string) bool {
	node := l.wf.Nodes.Get(nodeID)
	return node != nil && !graph.Unblocks(node)
}

// Record brings status.synchronization and the Deadlocked condition up to date.
func (l *Ledger) Record() {
	l.recordDeadlock()
	status, waiters := &l.wf.Status, l.wf.Nodes.Count.LockWaiters
	started := status.Phase == workflow.Running || status.Phase.Finished()
	if l.queued == nil && (!started || status.Synchronization == nil && len(l.taken)+len(waiters) == 0) {
		return
	}
	held := slices.DeleteFunc(slices.Concat(status.Synchronization.Holdings(), l.taken), func(holding workflow.Holding) bool {
		switch holder, own := holding.Node(l.wf.Workflow); {
		case !own:
			return true // copied from another workflow's status, so no slot stands behind it
		case holder != "":
			return !l.needsLocks(holder)
		}
		return status.Phase != workflow.Running
	})
	awaited := l.awaitedByNodes()
	if l.queued != nil && *l.queued != "" {
		awaited = []string{*l.queued}
	}
	next := workflow.NewSynchronizationStatus(held, awaited)
	if jsontext.Encode(next) != jsontext.Encode(status.Synchronization) {
		l.wf.EditStatus().Synchronization = next
	}
}

// awaitedByNodes lists the locks that nodes wait for. A node's status does not say whether one in the database is a mutex.
func (l *Ledger) awaitedByNodes() []string {
	awaited := slices.Sorted(maps.Keys(l.wf.Nodes.Count.LockWaiters))
	var requested map[string]string
	for _, request := range l.actions.LockRequests {
		for _, lock := range request.Locks {
			if workflow.ParseLockName(lock).InDatabase() {
				lazymap.Set(&requested, workflow.StatusLockName(lock), lock)
			}
		}
	}
	for i, name := range awaited {
		awaited[i] = cmp.Or(requested[name], l.wf.Status.Synchronization.Awaited(name))
	}
	return awaited
}

// recordDeadlock names the first step that waits in a circle. The condition stays as it is until every request has an answer.
func (l *Ledger) recordDeadlock() {
	if len(l.facts.Needs.Locks) > 0 {
		return
	}
	message := ""
	for _, request := range l.actions.LockRequests {
		circle, node := l.facts.Grants[request.NodeID].Deadlock, l.wf.Nodes.Get(request.NodeID)
		if circle != nil && node != nil {
			message = fmt.Sprintf("step %s waits for %s, whose holders wait for this step; "+
				"enlarge a semaphore or stop one of the workflows", node.Name, strings.Join(circle, ", whose holders wait for "))
			break
		}
	}
	l.wf.SetCondition(workflow.ConditionDeadlocked, message)
}
