package sim

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"testing/synctest"

	"github.com/sirupsen/logrus"
	"k8s.io/client-go/rest"

	"github.com/tiphys-io/tiphys/controller"
	"github.com/tiphys-io/tiphys/internal/testing/sim/kube"
)

// workers is enough for every workflow to be in a reconcile at once.
const workers = 3

// process is one run of the controller, from its start to its crash.
type process struct {
	api    *kube.Server
	stop   context.CancelFunc
	exited chan struct{}
	// activity is signalled when the controller has something new for the scheduler.
	activity chan struct{}

	// mu is for the controller's goroutines. The scheduler runs only while all of them are blocked.
	mu       sync.Mutex
	dead     bool
	backlogs []*backlog
	// arrived has the calls since the last move, in no particular order, and logged the warnings.
	arrived []*call
	logged  []string
	// broken says what went wrong that no fault can excuse.
	broken string

	// These are the scheduler's alone.
	calls   []*call
	watches []*stream
}

func (s *simulation) boot() {
	ctx, stop := context.WithCancel(context.Background())
	p := &process{api: s.api, stop: stop, exited: make(chan struct{}), activity: make(chan struct{}, 1)}
	s.process = p
	options := controller.DefaultOptions()
	options.WorkflowWorkers, options.PodCleanupWorkers = workers, workers
	options.QPS, options.Burst = 1e9, 1e9
	options.Log = &logrus.Logger{Out: io.Discard, Formatter: p, Level: logrus.WarnLevel}
	options.MaxWorkflowSize = cmp.Or(s.scenario.maxSize, options.MaxWorkflowSize)
	options.Backlog = p.newBacklog
	go func() {
		defer close(p.exited)
		c, err := controller.New(&rest.Config{Host: "http://127.0.0.1", Transport: p}, options)
		if err == nil {
			err = c.Run(ctx)
		}
		if ctx.Err() == nil {
			p.markBroken(fmt.Sprintf("the controller has stopped: %v", err))
		}
	}()
}

// crash replaces the controller, and reports whether it did.
// The old one's creates of pods may yet land. Its other writes have landed or never will.
func (s *simulation) crash(how event) bool {
	if len(s.crashed) == maxCrashes {
		return false
	}
	s.note(how, "the controller starts again")
	s.takeCalls()
	for _, c := range s.process.calls {
		if c.createsPod() && c.served == nil && oneIn(s.random, 2) {
			s.note(createOutlives, c)
			s.landLater(c)
		}
	}
	s.process.kill()
	synctest.Wait()
	s.landAll(func(c *call) bool { return !c.createsPod() })
	s.checker.unreleased = nil
	s.crashed = append(s.crashed, s.process)
	s.boot()
	return true
}

// kill cuts the process off first, so that nothing that it does on its way out has any effect.
func (p *process) kill() {
	p.mu.Lock()
	p.dead = true
	p.mu.Unlock()
	p.stop()
	for _, w := range p.watches {
		_ = w.Close() // it cannot fail
	}
}

// working reports whether the controller has started its workers and none of them is in the middle of something.
func (p *process) working() bool {
	return !slices.ContainsFunc(p.backlogs, func(b *backlog) bool { return b.idleWorkers < workers })
}

func (p *process) signalActivity() {
	select {
	case p.activity <- struct{}{}:
	default:
	}
}

func (p *process) markBroken(why string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.broken = why
}

// Format takes the controller's warnings and errors.
func (p *process) Format(entry *logrus.Entry) ([]byte, error) {
	line := entry.Message
	if err, ok := entry.Data[logrus.ErrorKey].(error); ok {
		line += ": " + err.Error()
	}
	if entry.Level <= logrus.ErrorLevel || strings.Contains(line, "panic: ") {
		p.markBroken(fmt.Sprintf("the controller logged %s %v", line, entry.Data))
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.logged = append(p.logged, line)
	return nil, nil
}

// report hands over what the controller has said since the last move.
func (p *process) report(s *simulation) {
	slices.Sort(p.logged)
	for _, line := range p.logged {
		s.logf("    log: %s", line)
	}
	p.logged = nil
	if p.broken != "" {
		s.checker.fail(sound, "%s", p.broken)
	}
}
