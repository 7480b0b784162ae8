// Package lockbroker answers the engine's lock requests. It connects the lock manager, which does no I/O,
// to the limits in the cluster and to the database, and keeps a workflow from the locks of other namespaces.
package lockbroker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/controller/internal/locklimits"
	"github.com/tiphys-io/tiphys/controller/internal/locks"
	"github.com/tiphys-io/tiphys/controller/internal/settings"
	"github.com/tiphys-io/tiphys/controller/internal/sharedlocks"
	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/internal/database"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

// maxSizeReads bounds the live reads of semaphores for one answer.
const maxSizeReads = 64

// Broker is a lock manager that follows the limits in the cluster.
type Broker struct {
	*locks.Manager
	// Arbiter is for the caller to run, after Restore.
	Arbiter *sharedlocks.Arbiter

	core       corev1client.CoreV1Interface
	settings   *settings.Source
	semaphores *locklimits.Semaphores
	scope      scope

	namespacesRead atomic.Bool
	// configuring keeps an older reading of the config map from overtaking a newer one.
	configuring sync.Mutex
}

// New returns a broker that calls wake when a workflow should ask again.
// The locks of sharedNamespaces are open to the workflows of all others.
func New(
	core corev1client.CoreV1Interface, source *settings.Source, sharedNamespaces []string, wake func(cache.ObjectName),
	tables func(context.Context) *database.Locks, log logrus.FieldLogger,
) *Broker {
	b := &Broker{core: core, settings: source, scope: sharedNamespaces}
	b.semaphores = locklimits.NewSemaphores(core, func(lock string) { b.Resize(lock) })
	b.Manager = locks.New(b.semaphores, wake)
	b.Arbiter = sharedlocks.New(b.Manager, tables, log)
	return b
}

// Watch follows the limits of namespaces until ctx ends, and then ends the watches of semaphores too.
func (b *Broker) Watch(ctx context.Context, log logrus.FieldLogger) {
	locklimits.FollowNamespaces(ctx, b.core, log, func(byNamespace map[string]int) {
		b.SetNamespaceLimits(byNamespace)
		b.namespacesRead.Store(true)
	})
	<-ctx.Done()
	b.semaphores.Close()
}

// HasSynced reports whether the limits of namespaces have been read.
func (b *Broker) HasSynced() bool { return b.namespacesRead.Load() }

// Configure applies the config map's limits on running workflows.
func (b *Broker) Configure() {
	b.configuring.Lock()
	defer b.configuring.Unlock()
	current := b.settings.Get()
	b.SetParallelism(current.Parallelism, current.NamespaceParallelism)
}

// Answer answers the result's lock requests. The workflow is woken for any that it leaves out,
// unless there is an error. The grants are valid even then.
func (b *Broker) Answer(ctx context.Context, version *stored.Version, result *engine.Result) (map[string]facts.Grant, error) {
	grants := make(map[string]facts.Grant, len(result.Needs.Locks))
	var requests []facts.LockRequest
	for _, request := range result.Needs.Locks {
		if err := b.scope.refusal(result.Workflow.Namespace, request); err != nil {
			grants[request.NodeID] = facts.Grant{Err: err}
		} else {
			requests = append(requests, request)
		}
	}
	var live map[string]locks.Size
	for i, reply := range b.askDatabase(ctx, locks.Identify(result.Workflow), requests) {
		node := requests[i].NodeID
		if awaitsSize(reply) {
			continue
		}
		grant := explain(reply)
		// A new request for a semaphore that is not there is a mistake in the workflow. For those
		// that already wait it is a bad edit of the ConfigMap, which must not cost them their place.
		if size := reply.Size; size.Problem != "" && !size.Passing && !queued(version.Workflow, node) {
			if fresh, read := live[reply.Lock]; read {
				size = fresh
			} else if !inDatabase(reply.Lock) {
				var err error
				if size, err = b.semaphores.Live(ctx, reply.Lock); err != nil {
					return grants, err
				}
				lazymap.Set(&live, reply.Lock, size)
			}
			if size.Problem != "" {
				grant = facts.Grant{Lock: reply.Lock, Err: fmt.Errorf("%s: %s", describe(reply.Lock), size.Problem)}
			}
		}
		grants[node] = grant
	}
	return grants, nil
}

func inDatabase(lock string) bool { return workflow.ParseLockName(lock).InDatabase() }

func describe(lock string) string {
	if workflow.ParseLockName(lock).IsMutex() {
		return "mutex " + workflow.StatusLockName(lock)
	}
	return "semaphore " + lock
}

// askDatabase is ask, and waits a moment for the database: for a semaphore's size, and then for the grant.
// Otherwise each request would cost a write that says that it waits.
func (b *Broker) askDatabase(ctx context.Context, wf locks.Workflow, requests []facts.LockRequest) []locks.Reply {
	const rounds = 3
	deadline := time.Now().Add(sharedlocks.Patience)
	for round := 0; ; round++ {
		replies := b.ask(ctx, wf, requests)
		var open []string
		for _, reply := range replies {
			mayBeMended := round == 0 && reply.Size.Problem != "" && !reply.Size.Passing
			if inDatabase(reply.Lock) && (awaitsSize(reply) || mayBeMended) {
				open = append(open, reply.Lock)
			}
		}
		if len(open) == 0 || round == rounds {
			return replies
		}
		waiting, cancel := context.WithDeadline(ctx, deadline)
		answered := b.Arbiter.Await(waiting, open)
		cancel()
		if !answered {
			return replies
		}
	}
}

// ask reads the size of a step's semaphore if its watch has only just begun. Otherwise the
// step would be stored with no answer, and a second write would be needed to give it one.
func (b *Broker) ask(ctx context.Context, wf locks.Workflow, requests []facts.LockRequest) []locks.Reply {
	read := map[string]bool{}
	for {
		replies := b.Ask(wf, requests)
		before := len(read)
		for i, reply := range replies {
			if requests[i].NodeID == "" || !awaitsSize(reply) || inDatabase(reply.Lock) || read[reply.Lock] || len(read) == maxSizeReads {
				continue
			}
			read[reply.Lock] = true
			if _, err := b.semaphores.Live(ctx, reply.Lock); err != nil {
				return replies // the watch wakes the workflow once it has the size
			}
		}
		if len(read) == before {
			return replies
		}
	}
}

func awaitsSize(reply locks.Reply) bool {
	return !reply.Granted && reply.Lock != "" && !reply.Size.Known
}

// explain names no holders: they change with every grant, and to keep up would cost a write for each waiter.
func explain(reply locks.Reply) facts.Grant {
	grant := facts.Grant{
		Granted: reply.Granted, Lock: reply.Lock, Deadlock: statusNames(reply.Deadlock),
		ReplacedBy: reply.ReplacedBy, SkippedFor: reply.SkippedFor,
	}
	switch group, isGroup := workflow.ParseLockName(reply.Lock).Group(); {
	case reply.Granted:
	case isGroup:
		grant.Message = reason.GroupWait(group)
	case reply.Own:
		grant.Err = errors.New(describe(reply.Lock) + " is held by the workflow itself, so its step could never have it")
	case len(reply.Circle) == 1:
		grant.Err = errors.New(describe(reply.Lock) + " is held by a template around this step, so the step could never have it")
	case reply.Circle != nil:
		grant.Err = errors.New("deadlock: this step waits for mutex " + strings.Join(statusNames(reply.Circle), ", whose holder waits for ") +
			", whose holder waits for this step; take them at one level, or in the same order everywhere")
	case reply.Lock == "":
		grant.Message = reason.Postponed.Message()
	default:
		wait := reason.LockWait{Lock: workflow.StatusLockName(reply.Lock), Size: reply.Size.Slots, Problem: reply.Size.Problem}
		grant.Message = wait.Message()
	}
	return grant
}

func statusNames(locks []string) (names []string) {
	for _, lock := range locks {
		names = append(names, workflow.StatusLockName(lock))
	}
	return names
}

// queued reports whether a node, or the workflow if the ID is "", is stored as waiting for its turn.
// One with no message was stored before its request had an answer.
func queued(wf *workflow.Workflow, id string) bool {
	if id == "" {
		return wf.Status.Phase == workflow.Pending && wf.Status.Message != ""
	}
	node := wf.Status.Nodes[id]
	return awaitedLock(node) != "" && node.Message != ""
}

func awaitedLock(node *workflow.Node) string {
	if node == nil || node.Synchronization == nil || node.Phase.Finished() {
		return ""
	}
	return node.Synchronization.Waiting
}

// Reconciled is told what is stored and what a reconcile has decided, whether or not that could be written.
func (b *Broker) Reconciled(version *stored.Version, result *engine.Result) {
	// A request that has had no answer keeps its place too, or nothing would wake the workflow.
	requests := slices.Concat(result.After.LockRequests, result.Needs.Locks)
	b.Settle(b.scope.confine(locks.StateOf(version.Workflow, result.Workflow, requests)))
}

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
				workflow.StatusLockName(lock))
		}
	}
	return nil
}

// confine drops what a workflow may neither hold nor wait for, whatever its status says.
func (s scope) confine(state locks.State) locks.State {
	from := state.Name.Namespace
	state.Requests = slices.DeleteFunc(state.Requests, func(r facts.LockRequest) bool { return s.refusal(from, r) != nil })
	for node, holding := range state.Held {
		holding.Locks = slices.DeleteFunc(holding.Locks, func(lock string) bool { return s.closed(from, lock) })
		state.Held[node] = holding
		if len(holding.Locks) == 0 {
			delete(state.Held, node)
		}
	}
	return state
}
