// Package progress shows a running workflow on a console: as a line for each event, or as a tree that is redrawn.
package progress

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	utilwait "k8s.io/apimachinery/pkg/util/wait"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/cli/hint"
	"github.com/tiphys-io/tiphys/internal/cli/steps"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/nodename"
	"github.com/tiphys-io/tiphys/workflow/reason"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// namesInStatus is how many of the running steps the status line names.
const namesInStatus = 3

// Lines turns a workflow's successive states into a line for each thing that happens to a step, and a status line.
type Lines struct {
	Console *display.Console
	Hints   hint.Hints
	// Folded leaves out the later items of a long loop, unless they fail.
	Folded bool
	// CatchUp prints a finished pod's output, which belongs before the line about its end. It may be nil.
	CatchUp func(pod string)

	// NoHints is for a caller that ends the waits for a person itself, and NoStarts for one that calls Started.
	NoHints, NoStarts bool

	// status is held while the status line is drawn or hidden.
	status    sync.Mutex
	hidden    bool
	latest    atomic.Pointer[workflow.Workflow]
	shown     map[string]stepState // by node ID
	suspended bool
	blockers  Printed
}

type stepState struct {
	phase   workflow.Phase
	message string
}

func isStep(node *workflow.Node) bool {
	return node.Type.HasPod() || node.Type == workflow.NodeSuspend || node.Type == workflow.NodeSkipped
}

// stateOf leaves out what every pod goes through on its way to running.
func stateOf(node *workflow.Node) stepState {
	switch {
	case node.Phase.Settled():
		return stepState{node.Phase, node.Message}
	case reason.IsStarting(node.Message):
		return stepState{phase: workflow.Running}
	}
	return stepState{workflow.Running, node.Message}
}

// Update prints what has changed since the last state.
func (l *Lines) Update(wf *workflow.Workflow) {
	changed := func(node *workflow.Node) bool { return isStep(node) && l.shown[node.ID] != stateOf(node) }
	for _, node := range steps.Ordered(wf, changed) {
		l.report(wf, node)
		l.shown[node.ID] = stateOf(node)
	}
	if wf.IsSuspended() && !l.suspended && !wf.Status.Phase.Finished() && !l.NoHints {
		l.explainSuspension(wf)
	}
	l.suspended = wf.IsSuspended()
	l.reportBlockers(wf)
	l.latest.Store(wf)
	l.showStatus()
}

func (l *Lines) report(wf *workflow.Workflow, node *workflow.Node) {
	name := display.StepName(wf.Name, node.Name)
	state := stateOf(node)
	_, seen := l.shown[node.ID]
	say := func(phase workflow.Phase, event string) {
		if state.message != "" {
			event += ": " + display.Clean(state.message)
		}
		l.Console.Print(l.Console.Mark(phase) + " " + name + " " + event)
	}
	switch {
	case node.Phase.Settled() && node.FinishedAt.Before(&wf.Status.StartedAt): // It finished before a retry.
	case l.Folded && !node.Phase.Unsuccessful() && nodename.HighestItem(node.Name) >= unfoldedItems:
	case node.Type == workflow.NodeSkipped:
		state.message, _ = reason.Omitted.Detail(state.message)
		say(node.Phase, display.Clean(string(node.Phase)))
	case node.Phase.Settled():
		if node.Type.HasPod() && l.CatchUp != nil {
			l.CatchUp(workflow.PodName(&wf.ObjectMeta, node))
		}
		say(node.Phase, string(node.Phase)+" after "+cmp.Or(display.Elapsed(node.StartedAt, node.FinishedAt, time.Now()), "0s"))
	case node.Type == workflow.NodeSuspend && wait.Pause(wf, node) == "" && !l.NoHints:
		l.Console.Print(
			l.Console.Mark(workflow.Pending)+" "+name+" is suspended. To approve it, run this in another shell:",
			"    "+l.Hints.Approval(wf, node),
		)
	case state.message != "":
		say(workflow.Pending, "is waiting")
	case !seen && !l.Console.Live && (!l.NoStarts || !node.Type.HasPod()):
		say(workflow.Running, "started")
	}
}

// Started reports that a step starts, with any reason why it runs again. It may be called at any time.
func (l *Lines) Started(wf *workflow.Workflow, node *workflow.Node, again string) {
	line := l.Console.Mark(workflow.Running) + " " + display.StepName(wf.Name, node.Name)
	if again != "" {
		l.Console.Print(line + " runs again: " + again)
	} else if !l.Console.Live {
		l.Console.Print(line + " started")
	}
}

// HideStatus removes the status line, which would overwrite what a person types, until show.
func (l *Lines) HideStatus() (show func()) {
	set := func(hidden bool) {
		l.status.Lock()
		defer l.status.Unlock()
		l.hidden = hidden
		l.Console.SetStatus("")
	}
	set(true)
	return func() { set(false) }
}

// unfoldedItems is how many items of a loop are reported even if they succeed.
const unfoldedItems = 10

func suspensionLine(wf *workflow.Workflow) string {
	line := "The workflow is suspended"
	if why := wf.SuspendReason(); why != "" {
		line += ": " + why
	}
	return display.Clean(line)
}

func (l *Lines) explainSuspension(wf *workflow.Workflow) {
	l.Console.Print(
		l.Console.Mark(workflow.Pending)+" "+suspensionLine(wf),
		"  To resume, run this in another shell:",
		"    "+l.Hints.Command("resume", wf),
	)
}

// reportBlockers reports a failed safe shutdown, which needs a person. Other waits show in the steps' own lines.
func (l *Lines) reportBlockers(wf *workflow.Workflow) {
	var lines []string
	if wf.Status.FindCondition(workflow.ConditionDrainFailed) != nil {
		lines = slices.Concat(display.Blockers(wf), l.Hints.Remedies(wf))
	}
	for _, line := range l.blockers.Replace(lines) {
		l.Console.Print(l.Console.Mark(workflow.Pending) + " " + line)
	}
}

// Printed remembers the lines that described the last state.
type Printed struct{ last []string }

// Replace takes the lines that describe the next state, and returns those that are new.
func (p *Printed) Replace(lines []string) []string {
	fresh := slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(p.last, line) })
	p.last = lines
	return fresh
}

// Start must come before Update. It keeps the time in the status line moving, until stop removes the line.
func (l *Lines) Start() (stop func()) {
	l.shown = map[string]stepState{}
	return redrawEverySecond(l.Console, l.showStatus)
}

func (l *Lines) showStatus() {
	wf := l.latest.Load()
	if wf == nil || !l.Console.Live {
		return
	}
	l.status.Lock()
	defer l.status.Unlock()
	if l.hidden {
		return
	}
	status := &wf.Status
	active := steps.Ordered(wf, func(node *workflow.Node) bool { return isStep(node) && !node.Phase.Settled() })
	var names []string
	for _, node := range active[:min(len(active), namesInStatus)] {
		names = append(names, display.StepName(wf.Name, node.Name))
	}
	if more := len(active) - len(names); more > 0 {
		names = append(names, fmt.Sprintf("%d more", more))
	}
	elapsed := display.Elapsed(status.StartedAt, status.FinishedAt, time.Now())
	parts := []string{wf.Name, status.Progress, elapsed, strings.Join(names, ", ")}
	parts = slices.DeleteFunc(parts, func(part string) bool { return part == "" })
	l.Console.SetStatus(l.Console.Mark(status.Phase) + " " + display.Clean(strings.Join(parts, "  ")))
}

// redrawEverySecond calls draw until stop, which then removes the status from the console.
func redrawEverySecond(console *display.Console, draw func()) (stop func()) {
	stopped := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() { utilwait.NonSlidingUntil(draw, time.Second, stopped) })
	return func() {
		close(stopped)
		running.Wait()
		console.SetStatus("")
	}
}

// A Tree draws a running workflow's nodes in place, on a terminal.
type Tree struct {
	Console *display.Console
	Hints   hint.Hints

	mu     sync.Mutex
	wf     *workflow.Workflow
	footer []string
}

// Start keeps the durations moving, until stop removes the tree.
func (t *Tree) Start() (stop func()) { return redrawEverySecond(t.Console, t.draw) }

// Update shows a new state.
func (t *Tree) Update(wf *workflow.Workflow) {
	footer := slices.Concat(display.Blockers(wf), t.Hints.Remedies(wf), t.Hints.Approvals(wf))
	if wf.IsSuspended() {
		footer = append([]string{suspensionLine(wf)}, footer...)
	}
	t.mu.Lock()
	t.wf = wf
	t.footer = footer
	t.mu.Unlock()
	t.draw()
}

func (t *Tree) draw() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.wf != nil {
		t.Console.SetStatusLines(slices.Concat(display.Tree(t.wf, time.Now(), t.Console.Style), t.footer))
	}
}
