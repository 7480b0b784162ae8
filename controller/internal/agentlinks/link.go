package agentlinks

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/internal/kube/podexec"
	"github.com/tiphys-io/tiphys/internal/protocol/agentapi"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/engine/plan"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

const (
	// patience is how long connecting may fail before the agent counts as unreachable.
	patience = 15 * time.Second
	// maxUnstored is the bytes of answers beyond which no more are read, until the workflow has stored some.
	maxUnstored = 8 << 20
)

// link is what the controller knows of one agent pod. It outlasts a connection.
type link struct {
	client        *podexec.Client
	owner, podUID types.UID
	pod           cache.ObjectName
	notify        func()
	// hasOrders and hasRoom wake the connection's writer and its reader, and hasStarted ends the wait for the next connection.
	hasOrders, hasRoom, hasStarted signal

	mu    sync.Mutex
	state facts.Agent
	// failingSince is zero unless state has an error.
	failingSince time.Time
	// sizes has the size of each final answer, and unstored their sum.
	sizes    map[string]int
	unstored int
	// orders wait for the connection's writer.
	orders []agentapi.Order
	// hasPod says that the agent runs, wanted that a step waits for it, and running that run has been started and will see a change.
	hasPod, wanted, running, closed bool
	// starting says that a connection is expected to fail.
	starting bool
}

type signal chan struct{}

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

func newLink(client *podexec.Client, owner types.UID, pod *corev1.Pod, notify func()) *link {
	return &link{
		client: client, owner: owner, podUID: pod.UID, pod: cache.MetaObjectToName(pod), notify: notify,
		hasOrders: make(signal, 1), hasRoom: make(signal, 1), hasStarted: make(signal, 1),
		state: facts.Agent{Pod: pod.UID, Steps: map[string]*agentapi.Answer{}},
		sizes: map[string]int{},
	}
}

func (l *link) facts() facts.Agent {
	l.mu.Lock()
	defer l.mu.Unlock()
	state := l.state
	state.Steps = maps.Clone(state.Steps)
	return state
}

// update is Links.Sync for one link. It also reports whether run is to be started.
func (l *link) update(asked *plan.Agent, isRunning func(nodeID string) bool, connectAnyway bool) (busy, connect bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for id := range l.state.Steps {
		if !isRunning(id) {
			l.unstored -= l.sizes[id]
			delete(l.state.Steps, id)
			delete(l.sizes, id)
			l.order(agentapi.Order{Drop: id})
		}
	}
	for _, step := range asked.Start {
		if _, held := l.state.Steps[step.ID]; !held && l.state.Connected && isRunning(step.ID) {
			l.state.Steps[step.ID] = nil
			l.state.Unsent += step.Size
			l.order(agentapi.Order{Start: &step})
		}
	}
	l.hasRoom.raise()
	if l.starting && !asked.Starting {
		l.hasStarted.raise()
	}
	l.hasPod, l.starting = asked.Pod != nil, asked.Starting
	l.wanted = l.hasPod && asked.Wanted
	connect = !l.running && (l.wanted || connectAnyway)
	l.running = l.running || connect
	return len(l.state.Steps) > 0, connect
}

// order is for the current connection alone. The next learns from the agent's hello what is left to say.
func (l *link) order(order agentapi.Order) {
	if l.state.Connected {
		l.orders = append(l.orders, order)
		l.hasOrders.raise()
	}
}

func (l *link) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	l.hasOrders.raise()
	l.hasRoom.raise()
}

// connected takes in the steps that the agent holds. The engine starts any other again, since it never arrived.
func (l *link) connected(ctx context.Context, held []string) {
	l.mu.Lock()
	defer l.notify()
	defer l.mu.Unlock()
	if ctx.Err() != nil { // a reader can outlast its connection
		return
	}
	steps := make(map[string]*agentapi.Answer, len(held))
	for _, id := range held {
		steps[id] = nil
	}
	l.state = facts.Agent{Pod: l.podUID, Connected: true, Steps: steps} // their answers follow
	l.failingSince, l.unstored = time.Time{}, 0
	clear(l.sizes)
}

// disconnected reports whether to connect again. After a failure that is so even if no step waits, since the agent may be owed orders.
func (l *link) disconnected(err error) (again bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	wasConnected := l.state.Connected
	l.state.Connected, l.state.Unsent, l.orders = false, 0, nil
	l.running = !l.closed && (l.wanted || l.hasPod && err != nil)
	if l.starting && !wasConnected && !apierrors.IsForbidden(err) {
		return l.running
	}
	if l.running && err != nil {
		l.failingSince = cmp.Or(l.failingSince, time.Now())
		l.state.Err, l.state.Forbidden = err, apierrors.IsForbidden(err)
		l.state.Unreachable = l.state.Forbidden || time.Since(l.failingSince) > patience
	}
	if l.wanted {
		l.notify()
	}
	return l.running
}

// sent lets the engine start more steps in place of those that have been written.
func (l *link) sent(orders []agentapi.Order) {
	l.mu.Lock()
	defer l.mu.Unlock()
	before := l.state.Unsent
	for _, order := range orders {
		if order.Start != nil {
			l.state.Unsent -= order.Start.Size
		}
	}
	if l.state.Unsent < before {
		l.notify()
	}
}

// answered notes an answer to a step that the link has. Whoever writes a workflow can have a program of their own send it.
func (l *link) answered(answer *agentapi.Answer, size int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if last, held := l.state.Steps[answer.ID]; !held || last != nil && last.Phase.Finished() {
		return
	}
	if answer.Phase.Finished() {
		l.sizes[answer.ID] = size
		l.unstored += size
	} else {
		answer = &agentapi.Answer{
			ID: answer.ID, Message: strings.Clone(reason.Clip(answer.Message)), Progress: fmt.Sprintf("%.64s", answer.Progress),
		}
	}
	l.state.Steps[answer.ID] = answer
	l.notify()
}

func (l *link) isFull() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.unstored > maxUnstored && !l.closed
}

// takeOrders also reports whether the link is closed, and whether it has any use for its connection.
func (l *link) takeOrders() (orders []agentapi.Order, closed, inUse bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	orders, l.orders = l.orders, nil
	return orders, l.closed, l.wanted || len(l.state.Steps) > 0
}
