// Package podcommands runs the commands that the engine asks for inside pods. They may
// take any time, so they run in the background, and no worker waits for one.
package podcommands

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/internal/base/fair"
	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/internal/kube/podexec"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/engine/plan"
)

const (
	// A command that repeats does so at an interval that doubles between these bounds.
	minInterval = 500 * time.Millisecond
	maxInterval = 30 * time.Second
	// Such commands are quick, so a limit on their time and number costs nothing.
	repeatTimeout = 30 * time.Second
	maxRepeating  = 32
	// patience is how long the commands of one workflow may keep all slots from another's.
	patience = time.Second

	// Polls have slots of their own, so that no number of them delays a safe shutdown.
	// Their interval grows slowly from the shortest to the runner's longest.
	maxPolling      = 4
	minPollInterval = 2 * time.Second
)

// Runner holds the commands of all workflows, and their results.
type Runner struct {
	client           *podexec.Client
	notify           func(cache.ObjectName)
	slots, pollSlots *fair.Slots
	// maxPollInterval is 0 if there are to be no polls.
	maxPollInterval time.Duration
	// A command outlives the reconcile that started it, and ends with the runner at the latest.
	lifetime context.Context
	cancel   context.CancelFunc
	running  sync.WaitGroup

	mu       sync.Mutex
	commands map[cache.ObjectName]map[commandID]*command
}

// commandID tells apart the commands of all the workflows that have had one name.
type commandID struct {
	owner types.UID
	key   string
}

type command struct {
	cancel context.CancelFunc
	// result is the latest, or nil.
	result *facts.ExecResult
}

// New returns a runner that calls notify when a workflow has a new result.
func New(client *podexec.Client, notify func(cache.ObjectName), maxPollInterval time.Duration) *Runner {
	lifetime, cancel := context.WithCancel(context.Background())
	return &Runner{
		client: client, notify: notify, lifetime: lifetime, cancel: cancel, commands: map[cache.ObjectName]map[commandID]*command{},
		slots: fair.NewSlots(maxRepeating, patience), pollSlots: fair.NewSlots(maxPolling, patience), maxPollInterval: maxPollInterval,
	}
}

// Results returns the latest result of each of a workflow's commands, by key.
func (r *Runner) Results(name cache.ObjectName, uid types.UID) (results map[string]facts.ExecResult) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for id, c := range r.commands[name] {
		if id.owner == uid && c.result != nil {
			lazymap.Set(&results, id.key, *c.result)
		}
	}
	return results
}

// Sync starts the wanted commands that have not been started, and drops the workflow's others with their results.
func (r *Runner) Sync(name cache.ObjectName, uid types.UID, wanted []plan.Exec) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var kept map[commandID]*command
	for _, exec := range wanted {
		if exec.Poll && r.maxPollInterval == 0 {
			continue
		}
		id := commandID{uid, exec.Key}
		c := cmp.Or(kept[id], r.commands[name][id])
		if c == nil {
			ctx, cancel := context.WithCancel(fair.WithFlow(r.lifetime, fair.Flow(name)))
			c = &command{cancel: cancel}
			r.running.Go(func() { r.run(ctx, name, c, exec) })
		}
		lazymap.Set(&kept, id, c)
	}
	for id, c := range r.commands[name] {
		if kept[id] == nil {
			c.cancel()
		}
	}
	r.commands[name] = kept
	if kept == nil {
		delete(r.commands, name)
	}
}

// Close drops all commands and waits for their streams to end. It must follow the last Sync.
func (r *Runner) Close() {
	r.cancel()
	r.running.Wait()
}

func (r *Runner) run(ctx context.Context, name cache.ObjectName, c *command, exec plan.Exec) {
	for interval := r.nextInterval(exec, 0); ; interval = r.nextInterval(exec, interval) {
		result := r.once(ctx, name.Namespace, exec)
		r.mu.Lock()
		news := ctx.Err() == nil && (c.result == nil || !same(*c.result, result))
		if news {
			c.result = &result
		}
		r.mu.Unlock()
		if news {
			r.notify(name)
		}
		if !exec.Repeat && !exec.Poll {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(interval):
		}
	}
}

func (r *Runner) nextInterval(exec plan.Exec, last time.Duration) time.Duration {
	if exec.Poll {
		return min(max(last+last/8, minPollInterval), r.maxPollInterval)
	}
	return min(max(2*last, minInterval), maxInterval)
}

func (r *Runner) once(ctx context.Context, namespace string, exec plan.Exec) facts.ExecResult {
	slots := r.slots
	if exec.Poll {
		slots = r.pollSlots
	}
	if exec.Repeat || exec.Poll {
		release, err := slots.Acquire(ctx)
		if err != nil {
			return facts.ExecResult{Err: err}
		}
		defer release()
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, repeatTimeout, errors.New("no answer"))
		defer cancel()
	}
	result, err := r.client.Run(ctx, namespace, exec.Pod, exec.Container, exec.Command, exec.Stdin)
	return facts.ExecResult{ExitCode: result.ExitCode, Stdout: result.Stdout, Stderr: result.Stderr, Err: err}
}

// same takes one error for another: their words hold port numbers, and each change costs a write.
func same(a, b facts.ExecResult) bool {
	return a.Err != nil && b.Err != nil || a == b
}

// Kill runs a command that stops a container, and waits for it.
func (r *Runner) Kill(ctx context.Context, pod *corev1.Pod, container string, command []string) error {
	result, err := r.client.Run(ctx, pod.Namespace, pod.Name, container, command, "")
	// A command that ends its container is often killed along with it.
	if err == nil && result.ExitCode != 0 && result.ExitCode != 128+int(syscall.SIGKILL) {
		return fmt.Errorf("exit code %d: %s", result.ExitCode, result.Stderr)
	}
	return err
}
