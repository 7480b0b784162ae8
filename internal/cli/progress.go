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
	"github.com/tiphys-io/tiphys/workflow"
)

// namesInStatus is how many of the running steps the status line names.
const namesInStatus = 3

// progress turns a workflow's successive states into a line for each thing that
// happens to a step, and into the status line.
type progress struct {
	console    *display.Console
	kubeconfig string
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

func newProgress(console *display.Console, kubeconfig string, catchUp func(pod string)) *progress {
	return &progress{console: console, kubeconfig: kubeconfig, catchUp: catchUp, shown: map[string]stepState{}}
}

func isStep(node *workflow.Node) bool {
	return node.Type == workflow.NodePod || node.Type == workflow.NodeSuspend || node.Type == workflow.NodeSkipped
}

// stateOf leaves out what every pod goes through on its way to running.
func stateOf(node *workflow.Node) stepState {
	switch {
	case node.Phase.Settled():
		return stepState{node.Phase, node.Message}
	case node.Message == "ContainerCreating" || node.Message == "PodInitializing":
		return stepState{phase: workflow.Running}
	}
	return stepState{workflow.Running, node.Message}
}

func (p *progress) update(wf *workflow.Workflow) {
	changed := func(node *workflow.Node) bool { return isStep(node) && p.shown[node.ID] != stateOf(node) }
	for _, node := range display.Ordered(wf.Status.Nodes, changed) {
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
	case node.Type == workflow.NodeSkipped:
		say(node.Phase, display.Clean(string(node.Phase)))
	case node.Phase.Settled():
		if node.Type == workflow.NodePod {
			p.catchUp(workflow.PodName(&wf.ObjectMeta, node))
		}
		say(node.Phase, string(node.Phase)+" after "+cmp.Or(display.Elapsed(node.StartedAt, node.FinishedAt, time.Now()), "0s"))
	case node.Type == workflow.NodeSuspend && !endsByItself(wf, node):
		p.explainSuspendStep(wf, name, fmt.Sprintf(`{"status":{"nodes":{%q:{"phase":"Succeeded"}}}}`, node.ID))
	case state.message != "":
		say(workflow.Pending, "is waiting")
	case !seen && !p.console.Live:
		say(workflow.Running, "started")
	}
}

// endsByItself is true only for a suspend template that is sure to have a duration.
func endsByItself(wf *workflow.Workflow, node *workflow.Node) bool {
	return slices.ContainsFunc(wf.Spec.Templates, func(t workflow.Template) bool {
		return t.Name == node.TemplateName && t.Suspend != nil && t.Suspend.Duration != "" && !strings.Contains(string(t.Suspend.Duration), "{{")
	})
}

// flags returns what a command in another shell needs to reach the workflow.
func (p *progress) flags(wf *workflow.Workflow) string {
	return (&remote{kubeconfig: p.kubeconfig, namespace: wf.Namespace}).flags()
}

func (p *progress) explainSuspension(wf *workflow.Workflow) {
	line := "The workflow is suspended"
	if reason := wf.SuspendReason(); reason != "" {
		line += ": " + reason
	}
	p.console.Print(
		p.console.Mark(workflow.Pending)+" "+display.Clean(line),
		"  To resume, run this in another shell:",
		display.Clean("    tiphys resume "+p.flags(wf)+" "+wf.Name),
	)
}

// reportHolds tells of a failed shutdown, which waits for a person. The rest shows in the steps' own lines.
func (p *progress) reportHolds(wf *workflow.Workflow) {
	var lines []string
	if wf.Status.FindCondition(workflow.ConditionDrainFailed) != nil {
		lines = slices.Concat(display.Holds(wf), display.WaysOut(wf, p.flags(wf)))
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

func (p *progress) explainSuspendStep(wf *workflow.Workflow, what, patch string) {
	flags := p.flags(wf)
	p.console.Print(
		p.console.Mark(workflow.Pending)+" "+what+" is suspended. To resume, run one of these in another shell:",
		display.Clean("    argo "+flags+" resume "+wf.Name),
		display.Clean("    kubectl "+flags+" patch workflow "+wf.Name+" --type merge -p "+shellQuote(patch)),
	)
}

// startClock keeps the time in the status line moving, until stop removes the line.
func (p *progress) startClock() (stop func()) {
	stopped := make(chan struct{})
	var running sync.WaitGroup
	running.Go(func() {
		for ticks := time.Tick(time.Second); ; {
			select {
			case <-ticks:
				p.showStatus()
			case <-stopped:
				return
			}
		}
	})
	return func() {
		close(stopped)
		running.Wait()
		p.console.SetStatus("")
	}
}

func (p *progress) showStatus() {
	wf := p.latest.Load()
	if wf == nil || !p.console.Live {
		return
	}
	status := &wf.Status
	active := display.Ordered(status.Nodes, func(node *workflow.Node) bool { return isStep(node) && !node.Phase.Settled() })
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
