// Package podcommands runs the commands that the engine asks for inside pods. They may
// take any time, so they run in the background, and no worker waits for one.
package podcommands

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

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

	// Polls have slots of their own, so that no number of them delays a safe shutdown.
	// Their interval grows slowly between these bounds.
	maxPolling      = 4
	minPollInterval = 2 * time.Second
	maxPollInterval = time.Minute
)

// Runner holds the commands of all workflows, and their results.
type Runner struct {
	client           *podexec.Client
	notify           func(cache.ObjectName)
	slots, pollSlots chan struct{}

	running sync.WaitGroup
	mu      sync.Mutex
	owners  map[cache.ObjectName]*owner
}

type owner struct {
	uid     types.UID
	cancels map[string]context.CancelFunc
	results map[string]facts.ExecResult
}

// New returns a runner that calls notify when a workflow has a new result.
func New(client *podexec.Client, notify func(cache.ObjectName)) *Runner {
	return &Runner{
		client: client, notify: notify, owners: map[cache.ObjectName]*owner{},
		slots: make(chan struct{}, maxRepeating), pollSlots: make(chan struct{}, maxPolling),
	}
}

// Results returns the latest result of each of a workflow's commands, by key.
func (r *Runner) Results(name cache.ObjectName, uid types.UID) map[string]facts.ExecResult {
	r.mu.Lock()
	defer r.mu.Unlock()
	if o := r.owners[name]; o != nil && o.uid == uid {
		return maps.Clone(o.results)
	}
	return nil
}

// Sync starts the wanted commands that have not been started, and drops the workflow's others with their results.
func (r *Runner) Sync(name cache.ObjectName, uid types.UID, wanted []plan.Exec) {
	r.mu.Lock()
	defer r.mu.Unlock()
	old := r.owners[name]
	if old == nil && len(wanted) == 0 {
		return
	}
	o := old
	if o == nil || o.uid != uid {
		o = &owner{uid: uid, cancels: map[string]context.CancelFunc{}, results: map[string]facts.ExecResult{}}
	}
	keep := make(map[string]bool, len(wanted))
	for _, exec := range wanted {
		keep[exec.Key] = true
		if o.cancels[exec.Key] == nil {
			ctx, cancel := context.WithCancel(context.Background())
			o.cancels[exec.Key] = cancel
			r.running.Go(func() { r.run(ctx, name, o, exec) })
		}
	}
	if old != nil {
		for key, cancel := range old.cancels {
			if old != o || !keep[key] {
				cancel()
				delete(old.cancels, key)
				delete(old.results, key)
			}
		}
	}
	r.owners[name] = o
	if len(wanted) == 0 {
		delete(r.owners, name)
	}
}

// Close drops all commands and waits for their streams to end. It must follow the last Sync.
func (r *Runner) Close() {
	r.mu.Lock()
	for _, o := range r.owners {
		for _, cancel := range o.cancels {
			cancel()
		}
	}
	r.mu.Unlock()
	r.running.Wait()
}

func (r *Runner) run(ctx context.Context, name cache.ObjectName, o *owner, exec plan.Exec) {
	for interval := nextInterval(exec, 0); ; interval = nextInterval(exec, interval) {
		result := r.once(ctx, name.Namespace, exec)
		r.mu.Lock()
		previous, known := o.results[exec.Key]
		news := ctx.Err() == nil && (!known || !same(previous, result))
		if news {
			o.results[exec.Key] = result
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

func nextInterval(exec plan.Exec, last time.Duration) time.Duration {
	if exec.Poll {
		return min(max(last+last/8, minPollInterval), maxPollInterval)
	}
	return min(max(2*last, minInterval), maxInterval)
}

func (r *Runner) once(ctx context.Context, namespace string, exec plan.Exec) facts.ExecResult {
	slots := r.slots
	if exec.Poll {
		slots = r.pollSlots
	}
	if exec.Repeat || exec.Poll {
		select {
		case <-ctx.Done():
			return facts.ExecResult{Err: ctx.Err()}
		case slots <- struct{}{}:
		}
		defer func() { <-slots }()
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, repeatTimeout, errors.New("no answer"))
		defer cancel()
	}
	result, err := r.client.Run(ctx, namespace, exec.Pod, exec.Container, exec.Command, exec.Stdin)
	return facts.ExecResult{ExitCode: result.ExitCode, Stdout: result.Stdout, Stderr: result.Stderr, Err: err}
}

// same takes one error for another: their words hold port numbers, and each change costs a write.
func same(a, b facts.ExecResult) bool {
	return a.Err != nil && b.Err != nil || a.Err == nil && b.Err == nil && a == b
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
