// Package world runs one workflow on the engine, and plays all that is around it: the controller, the kubelets and the
// people who approve. Stubs say how steps end, and the clock jumps from one event to the next. It does no I/O.
package world

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
	"github.com/tiphys-io/tiphys/internal/cli/stub"
	"github.com/tiphys-io/tiphys/internal/config"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// These end a run that would never end by itself.
const (
	maxNodes = 25_000
	// maxAttempts is how often one step may run.
	maxAttempts = 500
	maxRounds   = 10 * maxNodes
)

// maxCreates is the controller's, so that a wide loop grows as it does there.
const maxCreates = 256

// Setup is what a run starts from. Play changes none of it.
type Setup struct {
	// Place is where a problem is, if it is with no stub.
	manifestfile.Place
	Workflow *workflow.Workflow
	Start    time.Time

	Config *config.Config
	// Defaults are the namespace's, over those in Config.
	Defaults *workflow.Workflow
	// Template and ConfigMap return nil for one that does not exist.
	Template  func(workflow.WorkflowTemplateRef) *workflow.WorkflowTemplate
	ConfigMap func(namespace, name string) *corev1.ConfigMap
	// Packages has the latest version of each.
	Packages map[string]string

	// Own comes before Shared.
	Own, Shared stub.Set
	Actions     []Action
	// Slow, if set, covers steps that end only once nothing else can happen.
	Slow *stub.Target
}

// A Run is what came of a setup.
type Run struct {
	Workflow *workflow.Workflow
	// Now is when the last thing happened.
	Now time.Time
	// Work has the steps that ran, in the order in which they began.
	Work []*Work
	// Problems are faults of the setup, which make the rest meaningless.
	Problems manifestfile.Problems
	// Notes tell of what was missing, and may explain a surprise.
	Notes     []string
	Stubs     *stub.Matcher[stub.Outcome]
	Approvals *stub.Matcher[stub.Decision]
}

// Work is one run of a step that calls no others.
type Work struct {
	// Step has the node as it was at the beginning.
	stub.Step
	// Began and Ended count the engine's decisions, which order what happens at one time. A daemon's work ends once it is ready.
	Began, Ended int
	// IsSet marks the pod of a container set, whose containers have Work of their own.
	IsSet bool
	Call  Call

	pod *corev1.Pod
}

// A Call is what a step would have run or sent, with its tags filled in.
type Call struct {
	// Container is nil for a step that has none of its author's.
	Container           *corev1.Container
	Command             []string
	Script              string
	Manifest, URL, Body string
}

type world struct {
	*Setup
	Run
	in    engine.Input
	last  engine.Result
	round int
	// gone is set once the workflow's deletion is complete, or the run is given up.
	gone bool

	agenda   []event
	work     map[string]*Work // by node ID
	attempts map[string]int   // by a step's path without its attempts
	pods     map[string]*pod
	cluster
	guesses
}

// An event is something that is to happen outside the engine.
type event struct {
	at time.Time
	// work is nil for a person's action. The event is void once that has ended.
	work   *Work
	slow   bool
	happen func()
}

// Play runs a workflow until it has ended, or until nothing more can happen to it.
func Play(setup *Setup) *Run {
	wf := setup.Workflow.DeepCopy()
	wf.UID, wf.ResourceVersion = "00000000-0000-4000-8000-000000000000", "1"
	wf.CreationTimestamp = metav1.NewTime(setup.Start.UTC())
	w := &world{Setup: setup, work: map[string]*Work{}, attempts: map[string]int{}, pods: map[string]*pod{}}
	w.in = engine.Input{Workflow: wf, Now: setup.Start.UTC(), Pods: map[string]*corev1.Pod{}, Cache: &engine.Cache{}, MaxCreates: maxCreates}
	w.Stubs = stub.NewMatcher(setup.Own.Stubs, setup.Shared.Stubs)
	w.Approvals = stub.NewMatcher(setup.Own.Approvals, setup.Shared.Approvals)
	w.configure()
	w.planActions()
	for !w.gone && (w.reconcile() || w.advance()) {
		w.checkLimits()
	}
	w.Run.Workflow, w.Now = w.in.Workflow, w.in.Now
	return &w.Run
}

// reconcile does what one of the controller's does, and reports whether the engine has yet to see what came of it.
func (w *world) reconcile() (again bool) {
	w.forgetLookups()
	for learned := true; learned; learned = w.lookUp() {
		w.last = engine.Step(w.in)
		w.in.ChangedPods = sets.New[string]()
	}
	w.in.Workflow = w.last.Workflow
	w.memoize()
	for _, change := range w.last.Transitions {
		w.observe(change.Node)
	}
	again = w.actOnPods()
	again = w.actOnAgent() || again
	w.gone = w.gone || w.last.After.RemoveFinalizers
	w.round++
	lockMayBeFree := w.last.Change == engine.Advanced && len(w.last.After.LockRequests) > 0
	return again || lockMayBeFree || w.last.Wait.Has(wait.Turn)
}

// observe follows a node into a new phase.
func (w *world) observe(node *workflow.Node) {
	if node.Type == workflow.NodeSuspend && w.work[node.ID] == nil && !node.IsCacheHit() {
		if node.Phase == workflow.Running || node.Phase == workflow.Succeeded {
			w.awaitDecision(w.begin(node))
		}
	}
	if work := w.work[node.ID]; work != nil && node.Phase.Settled() {
		work.Ended = min(work.Ended, w.round)
		delete(w.in.Facts.Agent.Steps, node.ID)
	}
}

// begin records that a step runs.
func (w *world) begin(node *workflow.Node) *Work {
	work := &Work{Step: stub.StepOf(w.in.Workflow, node), Began: w.round, Ended: maxRounds + 1}
	w.work[node.ID], w.Work = work, append(w.Work, work)
	place := strings.Join(work.WithoutAttempts(), ".")
	w.attempts[place]++
	if w.attempts[place] > maxAttempts {
		w.giveUp("step %s was tried %d times, and would go on; give its retries a limit, or its stub a last attempt that succeeds",
			work.ShortName(), maxAttempts)
	}
	return work
}

// after plans an event of a step.
func (w *world) after(delay time.Duration, work *Work, happen func()) {
	slow := w.Slow != nil && w.Slow.Covers(w.in.Workflow, work.Step)
	w.agenda = append(w.agenda, event{at: w.in.Now.Add(delay), work: work, slow: slow, happen: happen})
}

// advance moves the clock to the next events or to the engine's next timer, and reports whether there are any.
func (w *world) advance() bool {
	w.agenda = slices.DeleteFunc(w.agenda, func(e event) bool {
		if e.work == nil {
			return false
		}
		node := w.in.Workflow.Status.Nodes[e.work.ID]
		return node == nil || node.Phase.Settled()
	})
	if w.last.Wait.Causes == wait.Lock && len(w.agenda) == 0 { // the controller would refuse the lock, or report it
		w.giveUp("the workflow waits for a lock that can never come free, since no other workflow is there")
	}
	// Slow steps outlast all other events and timers. They do not wait for a deadline.
	slow := len(w.agenda) > 0 && !w.last.Wait.Has(wait.Timer) && !slices.ContainsFunc(w.agenda, func(e event) bool { return !e.slow })
	next := w.last.Wait.Wake
	for _, e := range w.agenda {
		if e.slow == slow && (next.IsZero() || e.at.Before(next)) {
			next = e.at
		}
	}
	if next.IsZero() || w.gone {
		return false
	}
	if next.After(w.in.Now) {
		w.in.Now = next
	}
	w.fire(slow)
	return true
}

// fire lets the events happen that are due and that are slow, or not.
func (w *world) fire(slow bool) {
	var due []event
	w.agenda = slices.DeleteFunc(w.agenda, func(e event) bool {
		isDue := e.slow == slow && !e.at.After(w.in.Now)
		if isDue {
			due = append(due, e)
		}
		return isDue
	})
	for _, e := range due {
		e.happen()
	}
}

func (w *world) checkLimits() {
	switch {
	case len(w.in.Workflow.Status.Nodes) > maxNodes:
		w.giveUp("the workflow has grown past %d nodes, the most that a case may have; does a recursion never end?", maxNodes)
	case w.round > maxRounds:
		w.giveUp("the workflow has not ended after %d events", maxRounds)
	}
}

func (w *world) giveUp(format string, args ...any) {
	if !w.gone {
		w.fail(w.Problem(format, args...))
	}
	w.gone = true
}

// fail adds a problem once, however many items or attempts have it.
func (w *world) fail(problem manifestfile.Problem) {
	if !slices.Contains(w.Problems, problem) {
		w.Problems = append(w.Problems, problem)
	}
}

func (w *world) note(text string) {
	if !slices.Contains(w.Notes, text) {
		w.Notes = append(w.Notes, text)
	}
}
