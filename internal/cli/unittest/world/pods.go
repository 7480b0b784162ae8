package world

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/internal/cli/stub"
	"github.com/tiphys-io/tiphys/internal/protocol/agenttask"
	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/nodename"
)

const (
	// exitTerminated is the exit code of a process that leaves SIGTERM to its default.
	exitTerminated = 128 + 15
	// podIP is from a range that is reserved for documentation.
	podIP = "192.0.2.1"
)

// A pod is one that exists, released or not.
type pod struct {
	// object is replaced and never edited, since the engine's cache goes by the pointer.
	object *corev1.Pod
	// work is nil for the agent pod.
	work  *Work
	mains []*mainContainer
}

// A mainContainer is one that does its step's work. A container set has several.
type mainContainer struct {
	name    string
	node    *workflow.Node
	program engine.Program
	// outcome is nil until it begins.
	outcome *stub.Outcome
	// exitCode is nil until it ends.
	exitCode *int
}

func (p *pod) ended() bool {
	return p.object.Status.Phase == corev1.PodSucceeded || p.object.Status.Phase == corev1.PodFailed
}

// actOnPods carries out the engine's plan, and reports whether that changed what it sees.
func (w *world) actOnPods() (changed bool) {
	plan := &w.last.After
	for _, object := range plan.Release {
		delete(w.in.Pods, object.Name)
		w.in.ChangedPods.Insert(object.Name)
		w.stop(w.pods[object.Name])
		changed = changed || w.last.Needs.AllPods
	}
	for _, object := range plan.Stop {
		changed = w.stop(w.pods[object.Name]) || changed
	}
	for _, deletion := range plan.Delete {
		if p := w.pods[deletion.Pod]; p != nil {
			w.stop(p)
			delete(w.pods, deletion.Pod)
			changed = true
		}
	}
	for _, exec := range plan.Exec {
		switch {
		case exec.Poll:
		case exec.Repeat: // a safe shutdown
			changed = w.stop(w.pods[exec.Pod]) || changed
		case w.work[exec.NodeID] == nil: // a cleanup in its target's pod
			work := w.begin(w.in.Workflow.Status.Nodes[exec.NodeID])
			work.Call = Call{Command: exec.Command, Script: exec.Stdin}
			outcome := w.outcomeOf(work.Node)
			w.after(outcome.Takes, work, func() { lazymap.Set(&w.in.Facts.Execs, exec.Key, execResult(outcome)) })
		}
	}
	for _, object := range plan.Create {
		w.create(object)
	}
	return changed || len(plan.Create) > 0
}

// create starts a pod at once.
func (w *world) create(object *corev1.Pod) {
	p := &pod{object: object}
	w.pods[object.Name], w.in.Pods[object.Name] = p, object
	lazymap.Set(&w.in.Facts.Created, object.Name, true)
	now := metav1.NewTime(w.in.Now)
	w.edit(p, func(object *corev1.Pod) {
		object.UID, object.CreationTimestamp = types.UID("pod-"+strconv.Itoa(len(w.in.Facts.Created))), now
		object.Spec.NodeName = "node"
		object.Status = corev1.PodStatus{Phase: corev1.PodRunning, StartTime: &now, PodIP: podIP}
		for _, container := range object.Spec.Containers {
			running := corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: now}}
			status := corev1.ContainerStatus{Name: container.Name, State: running}
			object.Status.ContainerStatuses = append(object.Status.ContainerStatuses, status)
		}
	})
	if workflow.IsAgentPod(object) {
		w.in.Facts.Agent = facts.Agent{Pod: p.object.UID, Connected: true}
		return
	}
	p.work = w.begin(w.in.Workflow.Status.Nodes[object.Annotations[workflow.AnnotationNodeID]])
	p.work.pod = object
	w.findMains(p)
	w.beginMains(p)
	if seconds := object.Spec.ActiveDeadlineSeconds; seconds != nil {
		w.after(time.Duration(min(*seconds, math.MaxInt32))*time.Second, p.work, func() { w.stop(p) })
	}
}

func (w *world) edit(p *pod, change func(*corev1.Pod)) {
	object := *p.object
	object.Status.ContainerStatuses = slices.Clone(object.Status.ContainerStatuses)
	change(&object)
	p.object = &object
	if w.in.Pods[object.Name] != nil {
		w.in.Pods[object.Name] = p.object
		w.in.ChangedPods.Insert(object.Name)
	}
}

func (w *world) findMains(p *pod) {
	wf := w.in.Workflow
	for i := range p.object.Spec.Containers {
		container := &p.object.Spec.Containers[i]
		node, _ := wf.Status.Nodes.Find(wf.Name, nodename.Member(p.work.Name, container.Name))
		if node != nil && node.Type == workflow.NodeContainer {
			p.work.IsSet = true
		} else if node = p.work.Node; container.Name != workflow.MainContainer {
			continue
		}
		p.mains = append(p.mains, &mainContainer{name: container.Name, node: node, program: engine.ProgramOf(p.object, container)})
		if container.Name == workflow.MainContainer {
			p.work.Call = callOf(p.object, container)
		}
	}
}

func (p *pod) container(name string) *corev1.Container {
	containers := p.object.Spec.Containers
	return &containers[slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == name })]
}

// beginMains starts the main containers whose dependencies have succeeded.
func (w *world) beginMains(p *pod) {
	for _, main := range p.mains {
		after := cmp.Or(main.program.Run, &execapi.Run{}).After
		isAwaited := func(other *mainContainer) bool { return other.exitCode == nil && slices.Contains(after, other.name) }
		if main.outcome != nil || slices.ContainsFunc(p.mains, isAwaited) {
			continue
		}
		work := p.work
		if work.IsSet {
			work = w.begin(main.node)
			work.Call = callOf(p.object, p.container(main.name))
		}
		main.outcome = w.outcomeOf(main.node)
		if ptr.Deref(w.templateOf(p.work.Node).Daemon, false) {
			w.after(0, work, func() { w.becomeReady(p, work) })
			if main.outcome.ExitCode == 0 && main.outcome.Error == "" {
				continue
			}
		}
		w.after(main.outcome.Takes, work, func() { w.exit(p, main) })
	}
}

func (w *world) becomeReady(p *pod, work *Work) {
	work.Ended = w.round
	w.edit(p, func(object *corev1.Pod) {
		for i := range object.Status.ContainerStatuses {
			object.Status.ContainerStatuses[i].Ready = true
		}
	})
}

// exit ends a main container as its stub says. A failure stops the rest of a set.
func (w *world) exit(p *pod, main *mainContainer) {
	outcome := main.outcome
	switch {
	case main.exitCode != nil:
		return
	case outcome.Error != "":
		w.stop(p)
		w.edit(p, func(object *corev1.Pod) { object.Status.Reason, object.Status.Message = "Evicted", outcome.Error })
		return
	}
	report := &execapi.Report{}
	if main.name == workflow.MainContainer {
		report = w.reportOf(p, main)
	}
	w.terminate(p, main, outcome.ExitCode, report, outcome.Message)
	switch {
	case outcome.ExitCode != 0:
		w.stop(p)
	case slices.ContainsFunc(p.mains, func(other *mainContainer) bool { return other.exitCode == nil }):
		w.beginMains(p)
	default:
		w.finish(p)
	}
}

// stop ends a pod at once, as SIGTERM does. It reports whether the pod, which may be nil, was running.
func (w *world) stop(p *pod) bool {
	if p == nil || p.ended() {
		return false
	}
	failed := slices.ContainsFunc(p.mains, func(main *mainContainer) bool { return ptr.Deref(main.exitCode, 0) != 0 })
	for _, main := range p.mains {
		switch {
		case main.exitCode != nil:
		case main.outcome == nil && failed:
			w.terminate(p, main, execapi.ExitSkipped, &execapi.Report{}, "")
		default:
			w.terminate(p, main, exitTerminated, &execapi.Report{Stopped: true}, "")
		}
	}
	w.finish(p)
	return true
}

func (w *world) terminate(p *pod, main *mainContainer, exitCode int, report *execapi.Report, message string) {
	main.exitCode = &exitCode
	w.setEnd(p, main.name, exitCode, report, message)
}

func (w *world) setEnd(p *pod, container string, exitCode int, report *execapi.Report, message string) {
	end := &corev1.ContainerStateTerminated{ExitCode: int32(exitCode), StartedAt: *p.object.Status.StartTime}
	end.FinishedAt = metav1.NewTime(w.in.Now)
	end.Message, _ = execapi.Encode(report, message, math.MaxInt32) // so that no report needs a log
	w.edit(p, func(object *corev1.Pod) {
		statuses := object.Status.ContainerStatuses
		i := slices.IndexFunc(statuses, func(status corev1.ContainerStatus) bool { return status.Name == container })
		statuses[i] = corev1.ContainerStatus{Name: container, State: corev1.ContainerState{Terminated: end}}
	})
}

// finish ends the containers that serve the main ones, and then the pod.
func (w *world) finish(p *pod) {
	phase, outcome := corev1.PodSucceeded, &stub.Outcome{}
	for _, main := range p.mains {
		if *main.exitCode != 0 {
			phase = corev1.PodFailed
		}
		if main.name == workflow.MainContainer && main.outcome != nil && *main.exitCode == main.outcome.ExitCode {
			outcome = main.outcome
		}
	}
	for _, status := range p.object.Status.ContainerStatuses {
		if status.State.Terminated == nil {
			saved := w.save(taskOf(p.container(status.Name)), outcome, phase == corev1.PodSucceeded)
			w.setEnd(p, status.Name, 0, &execapi.Report{Saved: saved}, "")
		}
	}
	w.edit(p, func(object *corev1.Pod) { object.Status.Phase = phase })
}

// taskOf returns what a container asks of tiphys-agent, which is nothing if it runs another program.
func taskOf(container *corev1.Container) *agenttask.Task {
	if at := slices.Index(container.Command, "/"+execapi.AgentExecutable); at >= 0 {
		if command, err := agenttask.ParseCommand(container.Command[at+1:]); err == nil {
			if task, err := agenttask.Read(command, engine.Getenv(container)); err == nil {
				return task
			}
		}
	}
	return &agenttask.Task{}
}

// Loads returns the input artifacts as the step's pod, if it has one, is told to load them.
func (w *Work) Loads() (inputs []workflow.Artifact) {
	if w.pod == nil {
		return nil
	}
	for i := range w.pod.Spec.InitContainers {
		for _, input := range taskOf(&w.pod.Spec.InitContainers[i]).Inputs {
			inputs = append(inputs, input.Artifact)
		}
	}
	return inputs
}

func callOf(object *corev1.Pod, container *corev1.Container) Call {
	switch task := taskOf(container); {
	case task.HTTP != nil:
		return requestCall(task.HTTP)
	case task.Resource != nil:
		return Call{Manifest: task.Resource.Manifest}
	case task.Data != nil:
		return Call{}
	}
	program := engine.ProgramOf(object, container)
	command := slices.DeleteFunc(program.Command, func(word string) bool { return word == imageEntrypoint })
	return Call{Container: container, Command: command, Script: program.Script}
}

// reportOf returns the report of the container that has a step's outputs.
func (w *world) reportOf(p *pod, main *mainContainer) *execapi.Report {
	run, task := cmp.Or(main.program.Run, &execapi.Run{}), taskOf(p.container(main.name))
	asked := outputs{result: run.Result || task.HTTP != nil || task.Data != nil}
	for _, parameter := range run.Parameters {
		asked.parameters = append(asked.parameters, parameter.Name)
	}
	for _, parameter := range task.Parameters {
		asked.parameters = append(asked.parameters, parameter.Name)
	}
	report := w.report(p.work, main.outcome, asked)
	report.Saved = w.save(task, main.outcome, main.outcome.ExitCode == 0)
	return report
}
