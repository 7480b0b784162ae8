package controller

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/controller/internal/limits"
	"github.com/tiphys-io/tiphys/controller/internal/locks"
	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/internal/lazymap"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

// locker is what a pass sees of locks and admission. addLocks fills it in.
type locker struct {
	manager    *locks.Manager
	semaphores *limits.Semaphores
	scope      lockScope
}

func (c *Controller) addLocks() error {
	l := &c.reconciler.locks
	l.scope = c.options.SharedLockNamespaces
	l.semaphores = limits.NewSemaphores(c.clients.cleanupCore, func(lock string) { l.manager.Resize(lock) })
	l.manager = locks.New(l.semaphores, c.workflows.Add)

	var namespacesRead atomic.Bool
	c.handlersSynced = append(c.handlersSynced, namespacesRead.Load)
	c.watchers = append(c.watchers, func(ctx context.Context) {
		limits.FollowNamespaces(ctx, c.clients.cleanupCore, c.options.Log, func(byNamespace map[string]int) {
			l.manager.SetNamespaceLimits(byNamespace)
			namespacesRead.Store(true)
		})
	}, func(ctx context.Context) {
		<-ctx.Done()
		l.semaphores.Close()
	})

	var configuring sync.Mutex // so that an older reading cannot overtake a newer one
	configure := func() {
		configuring.Lock()
		defer configuring.Unlock()
		current := c.settings.get()
		l.manager.SetParallelism(current.Parallelism, current.NamespaceParallelism)
	}
	c.settings.listeners = append(c.settings.listeners, configure)
	c.preparations = append(c.preparations, func(ctx context.Context) {
		configure()
		c.reconciler.restoreLocks(ctx)
	})
	if c.options.Registerer == nil {
		return nil
	}
	return c.options.Registerer.Register(lockMetrics{l.manager})
}

// limited reports whether a workflow of that namespace needs a grant to start.
func (l *locker) limited(namespace string) bool { return l.manager.Limited(namespace) }

// wakes changes whenever the workflow is woken for a lock, which changes no cached input.
func (l *locker) wakes(name cache.ObjectName) uint64 { return l.manager.Wakes(name) }

// answer answers the result's Needs.Claims. The workflow is woken for any that it leaves out,
// unless there is an error. The grants are valid even then.
func (l *locker) answer(ctx context.Context, version *stored.Version, result *engine.Result) (map[string]engine.Grant, error) {
	grants := make(map[string]engine.Grant, len(result.Needs.Claims))
	var claims []engine.Claim
	for _, claim := range result.Needs.Claims {
		if err := l.scope.refusal(result.Workflow.Namespace, claim); err != nil {
			grants[claim.NodeID] = engine.Grant{Err: err}
		} else {
			claims = append(claims, claim)
		}
	}
	var live map[string]locks.Size
	for i, reply := range l.ask(ctx, locks.Identify(result.Workflow), claims) {
		node := claims[i].NodeID
		if awaitsSize(reply) {
			continue
		}
		grant := explain(reply)
		// A new claim on a semaphore that is not there is a mistake in the workflow. For those
		// that already wait it is a bad edit of the ConfigMap, which must not cost them their place.
		if reply.Size.Problem != "" && !queued(version.Workflow, node) {
			size, read := live[reply.Lock]
			if !read {
				var err error
				if size, err = l.semaphores.Live(ctx, reply.Lock); err != nil {
					return grants, err
				}
				lazymap.Set(&live, reply.Lock, size)
			}
			if size.Problem != "" {
				grant = engine.Grant{Lock: reply.Lock, Err: fmt.Errorf("semaphore %s: %s", reply.Lock, size.Problem)}
			}
		}
		grants[node] = grant
	}
	return grants, nil
}

// ask reads the size of a step's semaphore if its watch has only just begun. Otherwise the
// step would be stored with no answer, and a second write would be needed to give it one.
func (l *locker) ask(ctx context.Context, wf locks.Workflow, claims []engine.Claim) []locks.Reply {
	read := map[string]bool{}
	for {
		replies := l.manager.Ask(wf, claims)
		before := len(read)
		for i, reply := range replies {
			if claims[i].NodeID == "" || !awaitsSize(reply) || read[reply.Lock] || len(read) == maxReads {
				continue
			}
			read[reply.Lock] = true
			if _, err := l.semaphores.Live(ctx, reply.Lock); err != nil {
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
func explain(reply locks.Reply) engine.Grant {
	grant := engine.Grant{Granted: reply.Granted, Lock: reply.Lock, Deadlock: reply.Deadlock}
	switch {
	case reply.Granted:
	case reply.Own:
		grant.Err = errors.New("mutex " + reply.Lock + " is held by the workflow itself, so its step could never have it")
	case len(reply.Circle) == 1:
		grant.Err = errors.New("mutex " + reply.Lock + " is held by a template around this step, so the step could never have it")
	case reply.Circle != nil:
		grant.Err = errors.New("deadlock: this step waits for mutex " + strings.Join(reply.Circle, ", whose holder waits for ") +
			", whose holder waits for this step; take them at one level, or in the same order everywhere")
	case reply.Lock == "":
		grant.Message = reason.Postponed.Message()
	default:
		grant.Message = reason.LockWait{Lock: reply.Lock, Size: reply.Size.Slots, Problem: reply.Size.Problem}.Message()
	}
	return grant
}

// queued reports whether a node, or the workflow if the ID is "", is stored as waiting for its turn.
// One with no message was stored before its claim had an answer.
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

// settle is told what is stored and what the pass has decided, whether or not that could be written.
func (l *locker) settle(version *stored.Version, result *engine.Result) {
	// A claim that has had no answer keeps its place too, or nothing would wake the workflow.
	l.manager.Settle(l.scope.confine(locks.StateOf(version.Workflow, result.Workflow, slices.Concat(result.Claims, result.Needs.Claims))))
}

// forget gives back all that a workflow holds or waits for.
func (l *locker) forget(name cache.ObjectName) { l.manager.Forget(name) }
