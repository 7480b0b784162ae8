package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/steps"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/nodename"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

// namesInStatus is how many of the running steps the status line names.
const namesInStatus = 3

// progress turns a workflow's successive states into a line for each thing that
// happens to a step, and into the status line.
type progress struct {
	console *display.Console
	// where is how a command in another shell reaches the workflow.
	where *remote
	// folded leaves out what goes well in a long loop.
	folded bool
	// catchUp prints a finished pod's output, which belongs before the news of its end.
	catchUp func(pod string)

	latest    atomic.Pointer[workflow.Workflow]
	shown     map[string]stepState // by node ID
	suspended bool
	holds     news
}

type stepState struct {
	phase   workflow.Phase
	message string
}

func newProgress(console *display.Console, where *remote, catchUp func(pod string)) *progress {
	return &progress{console: console, where: where, catchUp: catchUp, shown: map[string]stepState{}}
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

func (p *progress) update(wf *workflow.Workflow) {
	changed := func(node *workflow.Node) bool { return isStep(node) && p.shown[node.ID] != stateOf(node) }
	for _, node := range steps.Ordered(wf, changed) {
		p.report(wf, node)
		p.shown[node.ID] = stateOf(node)
	}
	if wf.IsSuspended() && !p.suspended && !wf.Status.Phase.Finished() {
		p.explainSuspension(wf)
	}
	p.suspended = wf.IsSuspended()
	p.reportHolds(wf)
	p.latest.Store(wf)
	p.showStatus()
}

func (p *progress) report(wf *workflow.Workflow, node *workflow.Node) {
	name, state := display.StepName(wf.Name, node.Name), stateOf(node)
	_, seen := p.shown[node.ID]
	say := func(phase workflow.Phase, event string) {
		if state.message != "" {
			event += ": " + display.Clean(state.message)
		}
		p.console.Print(p.console.Mark(phase) + " " + name + " " + event)
	}
	switch {
	case node.Phase.Settled() && node.FinishedAt.Before(&wf.Status.StartedAt): // A retry has kept it.
	case p.folded && !node.Phase.Unsuccessful() && nodename.HighestItem(node.Name) >= unfoldedItems:
	case node.Type == workflow.NodeSkipped:
		state.message, _ = reason.Omitted.Detail(state.message)
		say(node.Phase, display.Clean(string(node.Phase)))
	case node.Phase.Settled():
		if node.Type.HasPod() {
			p.catchUp(workflow.PodName(&wf.ObjectMeta, node))
		}
		say(node.Phase, string(node.Phase)+" after "+cmp.Or(display.Elapsed(node.StartedAt, node.FinishedAt, time.Now()), "0s"))
	case node.Type == workflow.NodeSuspend && !endsByItself(wf, node):
		p.console.Print(
			p.console.Mark(workflow.Pending)+" "+name+" is suspended. To approve it, run this in another shell:",
			"    "+p.where.suggestApproval(wf, node),
		)
	case state.message != "":
		say(workflow.Pending, "is waiting")
	case !seen && !p.console.Live:
		say(workflow.Running, "started")
	}
}

// endsByItself is true only for a suspend template that is sure to have a duration.
func endsByItself(wf *workflow.Workflow, node *workflow.Node) bool {
	timer := steps.SuspendDuration(wf, node)
	return timer != "" && !strings.Contains(timer, "{{")
}

// unfoldedItems is how many items of a loop are reported even if they succeed.
const unfoldedItems = 10

// suspensionLine is clean.
func suspensionLine(wf *workflow.Workflow) string {
	line := "The workflow is suspended"
	if why := wf.SuspendReason(); why != "" {
		line += ": " + why
	}
	return display.Clean(line)
}

func (p *progress) explainSuspension(wf *workflow.Workflow) {
	p.console.Print(
		p.console.Mark(workflow.Pending)+" "+suspensionLine(wf),
		"  To resume, run this in another shell:",
		"    "+p.where.suggest("resume", wf),
	)
}

// reportHolds tells of a failed shutdown, which waits for a person. The rest shows in the steps' own lines.
func (p *progress) reportHolds(wf *workflow.Workflow) {
	var lines []string
	if wf.Status.FindCondition(workflow.ConditionDrainFailed) != nil {
		lines = slices.Concat(display.Blockers(wf), display.Remedies(wf, p.where.flags(wf)))
	}
	for _, line := range p.holds.filter(lines) {
		p.console.Print(p.console.Mark(workflow.Pending) + " " + line)
	}
}

// news remembers the lines that described the last state.
type news struct{ last []string }

// filter returns the lines that did not describe the last state.
func (n *news) filter(lines []string) []string {
	fresh := slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(n.last, line) })
	n.last = lines
	return fresh
}

// startClock keeps the time in the status line moving, until stop removes the line.
func (p *progress) startClock() (stop func()) {
	stopTicks := everySecond(p.showStatus)
	return func() {
		stopTicks()
		p.console.SetStatus("")
	}
}

func (p *progress) showStatus() {
	wf := p.latest.Load()
	if wf == nil || !p.console.Live {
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
	parts := []string{wf.Name, status.Progress, display.Elapsed(status.StartedAt, status.FinishedAt, time.Now()), strings.Join(names, ", ")}
	parts = slices.DeleteFunc(parts, func(part string) bool { return part == "" })
	p.console.SetStatus(p.console.Mark(status.Phase) + " " + display.Clean(strings.Join(parts, "  ")))
}

// everySecond calls tick until stop, which returns after the last call.
func everySecond(tick func()) (stop func()) {
	stopped := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		for ticks := time.Tick(time.Second); ; {
			select {
			case <-ticks:
				tick()
			case <-stopped:
				return
			}
		}
	})
	return func() {
		close(stopped)
		running.Wait()
	}
}
