// Package agentlinks connects the controller to the agent pods, in which HTTP and plugin steps run.
// It passes on the steps that the stored status allows and collects their answers, in the background, and decides nothing.
package agentlinks

import (
	"context"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/internal/kube/podexec"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/engine/plan"
)

// Links has a link for each workflow that has an agent pod. Only the worker that has a workflow's key may pass its name.
type Links struct {
	client *podexec.Client
	notify func(cache.ObjectName)

	lifetime context.Context
	cancel   context.CancelFunc
	running  sync.WaitGroup
	draining atomic.Bool

	mu         sync.Mutex
	byWorkflow map[cache.ObjectName]*link
}

// New returns links that call notify when a workflow's facts have changed.
func New(client *podexec.Client, notify func(cache.ObjectName)) *Links {
	lifetime, cancel := context.WithCancel(context.Background())
	return &Links{client: client, notify: notify, lifetime: lifetime, cancel: cancel, byWorkflow: map[cache.ObjectName]*link{}}
}

func (ls *Links) find(name cache.ObjectName) *link {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return ls.byWorkflow[name]
}

// Facts returns what is known of a workflow's agent.
func (ls *Links) Facts(name cache.ObjectName, owner types.UID) facts.Agent {
	if l := ls.find(name); l != nil && l.owner == owner {
		agent := l.facts()
		agent.Connected = agent.Connected && !ls.draining.Load() // a step stays Pending until it is
		return agent
	}
	return facts.Agent{}
}

// Sync starts the steps that are stored as Running, and drops those that no longer are. It reports whether the agent has any.
func (ls *Links) Sync(name cache.ObjectName, owner types.UID, asked *plan.Agent, isRunning func(nodeID string) bool) (busy bool) {
	l := ls.find(name)
	if l != nil && (l.owner != owner || asked.Pod != nil && asked.Pod.UID != l.podUID) {
		ls.Forget(name)
		l = nil
	}
	isNew := l == nil
	if isNew && asked.Pod == nil {
		return false
	}
	if isNew {
		l = newLink(ls.client, owner, asked.Pod, func() { ls.notify(name) })
		ls.mu.Lock()
		ls.byWorkflow[name] = l
		ls.mu.Unlock()
	}
	// Even an agent that no step waits for is reached once: it may hold steps that the last leader did not get to drop.
	busy, connect := l.update(asked, isRunning, isNew)
	if connect {
		ls.running.Go(func() { l.run(ls.lifetime) })
	}
	return busy
}

// Forget ends a workflow's link once its orders are out. The agent keeps the steps that it was not told to drop.
func (ls *Links) Forget(name cache.ObjectName) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if l := ls.byWorkflow[name]; l != nil {
		l.close()
		delete(ls.byWorkflow, name)
	}
}

// Close ends all links. It must follow the last Sync.
func (ls *Links) Close() {
	ls.cancel()
	ls.running.Wait()
}
