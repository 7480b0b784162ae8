package engine_test

import (
	"flag"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/tiphys-io/tiphys/internal/testing/workflowgen"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/clientedit"
	"github.com/tiphys-io/tiphys/workflow/engine"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/graph"
)

// TestMain fixes the seed. To explore, run with -rapid.seed=0 -rapid.checks=10000.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	graph.Wide = 2 // so that the cache serves small workflows too
	os.Exit(m.Run())
}

func TestGeneratedWorkflowsEndSoundly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t, workflowgen.Workflow().Draw(t, "workflow"))
		w.in.MaxCreates = rapid.IntRange(0, 2).Draw(t, "maxCreates")
		w.play(t, 1000)
		w.checkEnd()
		w.checkNoFailureHidden()
	})
}

func TestGeneratedWorkflowsWithLocksCachesAndDaemonsEndSoundly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t, workflowgen.Decorated().Draw(t, "workflow"))
		w.play(t, 1000)
		w.checkEnd()
		if w.status().Phase.Unsuccessful() {
			w.retry(clientedit.RetryOptions{})
			w.play(t, 1000)
			w.checkEnd()
		}
	})
}

func TestGeneratedWorkflowsEndSoundlyWhenRunAgain(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t, workflowgen.Workflow().Draw(t, "workflow"))
		w.play(t, 1000)
		for _, name := range []string{"x", "y"} {
			if !w.status().Phase.Unsuccessful() {
				return
			}
			switch rapid.IntRange(0, 2).Draw(t, "how") {
			case 0:
				w.retry(clientedit.RetryOptions{})
			case 1:
				w.resubmit(name)
			default:
				w.retry(clientedit.RetryOptions{Parameters: map[string]string{"in": name}})
			}
			w.play(t, 1000)
			w.checkEnd()
		}
	})
}

func TestRetryFinishesWhatAStopInterrupted(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		wf := workflowgen.Workflow().Draw(t, "workflow")
		withoutHooks(wf) // a client does not retry a pod whose exit handler succeeded
		wf.Spec.ActiveDeadlineSeconds = nil
		whole, stopped := newWorld(t, wf.DeepCopy()), newWorld(t, wf)
		whole.unchecked = true
		if whole.succeed(1000); whole.status().Phase != workflow.Succeeded || strings.Contains(whole.encode(whole.status()), `"Error"`) {
			return
		}
		stopped.succeed(rapid.IntRange(0, 6).Draw(t, "events"))
		if stopped.status().Phase.Finished() {
			return
		}
		stopped.edit(func(wf *workflow.Workflow) { wf.Spec.Shutdown = workflow.ShutdownStop })
		stopped.settle()
		stopped.retry(clientedit.RetryOptions{})
		stopped.succeed(1000)
		if got, want := strings.Join(describe(stopped.in.Workflow), "\n"), strings.Join(describe(whole.in.Workflow), "\n"); got != want {
			stopped.fatal(stopped.in.Workflow, "a run that is not stopped gives\n%s\nbut this one", want)
		}
	})
}

func withoutHooks(wf *workflow.Workflow) {
	wf.Spec.Hooks, wf.Spec.OnExit = nil, ""
	for _, template := range wf.Spec.Templates {
		for _, group := range template.Steps {
			for i := range group {
				group[i].Hooks = nil
			}
		}
		for i := 0; template.DAG != nil && i < len(template.DAG.Tasks); i++ {
			template.DAG.Tasks[i].Hooks = nil
		}
	}
}

// succeed lets up to so many pods or pauses end well, one at a time.
func (w *world) succeed(events int) {
	for w.settle(); events > 0 && !w.status().Phase.Finished(); events-- {
		switch pods := w.livePods(); {
		case len(pods) > 0:
			w.exit(pods[0], 0, `["a","b"]`)
		case w.waitsForPerson():
			w.resume()
		default:
			w.in.Now = w.in.Now.Add(time.Second)
		}
		w.settle()
	}
}

func TestDamagedStatusNeverPanicsOrHangs(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t, workflowgen.Workflow().Draw(t, "workflow"))
		w.unchecked = true
		w.play(t, rapid.IntRange(1, 6).Draw(t, "events"))
		w.edit(func(wf *workflow.Workflow) { damage(t, wf) })
		before := w.in.Workflow.DeepCopy()
		engine.Step(w.in)
		if w.encode(before) != w.encode(w.in.Workflow) {
			t.Fatalf("Step changed its input")
		}
		if w.play(t, 1000); !w.status().Phase.Finished() {
			w.fatal(w.in.Workflow, "the workflow does not end")
		}
	})
}

func damage(t *rapid.T, wf *workflow.Workflow) {
	nodes := wf.Status.Nodes
	id := rapid.SampledFrom(append(slices.Sorted(maps.Keys(nodes)), "dangling"))
	types := rapid.SampledFrom([]workflow.NodeType{"", "Pod", "Steps", "StepGroup", "DAG", "TaskGroup", "Retry", "Suspend", "Skipped", "HTTP"})
	phases := rapid.SampledFrom([]workflow.Phase{"", "Pending", "Running", "Succeeded", "Failed", "Omitted", "Odd"})
	wf.Status.Phase = rapid.SampledFrom([]workflow.Phase{"Running", "", "Odd"}).Draw(t, "phase")
	for range rapid.IntRange(1, 8).Draw(t, "blows") {
		key := id.Draw(t, "node")
		node := nodes[key]
		if node == nil {
			wf.Labels, wf.Annotations = nil, nil
			continue
		}
		rapid.SampledFrom([]func(){
			func() { node.Children = append(node.Children, id.Draw(t, "child")) },
			func() { node.OutboundNodes = append(node.OutboundNodes, id.Draw(t, "exit")) },
			func() { node.BoundaryID = id.Draw(t, "boundary") },
			func() { node.ID = id.Draw(t, "id") },
			func() { node.Type = types.Draw(t, "type") },
			func() { node.Phase = phases.Draw(t, "phase") },
			func() { node.Children, node.Inputs, node.Outputs, node.NodeFlag = nil, nil, nil, nil },
			func() { node.TemplateName, node.Progress = "missing", "7/x" },
			func() { node.Name = "" },
			func() { nodes[key] = nil },
			func() { delete(nodes, key) },
		}).Draw(t, "blow")()
	}
}

// play lets up to so many things happen, each of them something that the workflow waits for or a client's whim.
func (w *world) play(t *rapid.T, events int) {
	for w.settle(); events > 0 && !w.status().Phase.Finished(); events-- {
		pods := w.livePods()
		switch roll := rapid.IntRange(0, 10_000).Draw(t, "event") % 61; {
		case roll == 60:
			w.edit(func(wf *workflow.Workflow) { wf.Spec.Shutdown = workflow.ShutdownTerminate })
		case roll == 59 && w.in.Workflow.Spec.Shutdown == "":
			w.edit(func(wf *workflow.Workflow) { wf.Spec.Shutdown = workflow.ShutdownStop })
		case roll >= 56:
			w.edit(func(wf *workflow.Workflow) { wf.Spec.Suspend = new(true) })
		case roll >= 52:
			w.in.Now = w.in.Now.Add(4500 * time.Millisecond)
		case len(pods) > 0:
			for range rapid.IntRange(1, len(pods)).Draw(t, "pods") {
				w.playPod(t)
			}
		case w.waitsForPerson():
			w.resume()
		case !w.last.Wait.Wake.IsZero():
			w.in.Now = w.last.Wait.Wake
		default:
			w.fatal(w.in.Workflow, "the workflow waits for nothing")
		}
		w.settle()
	}
}

func (w *world) playPod(t *rapid.T) {
	pods := w.livePods()
	pod := pods[rapid.IntRange(0, len(pods)-1).Draw(t, "pod")]
	switch rapid.IntRange(0, 1000).Draw(t, "outcome") % 11 {
	case 5, 6:
		w.serve(pod, "10.0.0.1")
	case 7, 8:
		w.exit(pod, 1, "[]")
	case 9:
		delete(w.in.Pods, pod.Name)
	case 10:
		w.exit(pod, 0, "[]")
	default:
		w.exit(pod, 0, `["a","b"]`)
	}
}

func (w *world) waitsForPerson() bool {
	for _, node := range w.status().Nodes {
		if node != nil && node.Type == workflow.NodeSuspend && node.Phase == workflow.Running {
			return true
		}
	}
	return w.in.Workflow.IsSuspended()
}

func (w *world) checkEnd() {
	wf := w.in.Workflow
	if !wf.Status.Phase.Finished() || wf.Status.FinishedAt.IsZero() {
		w.fatal(wf, "the workflow does not end")
	}
	text := strings.Join(describe(wf), "\n")
	for _, message := range []string{"cannot go on", "ended without this node", "invalid spec", "edited?"} {
		if strings.Contains(text, message) {
			w.fatal(wf, "the run ended with %q", message)
		}
	}
}

// checkNoFailureHidden looks for an excuse for each failure directly inside something that succeeded.
func (w *world) checkNoFailureHidden() {
	wf := w.in.Workflow
	if root := wf.Status.Nodes[wf.Name]; wf.Status.Phase == workflow.Succeeded && root.Phase != workflow.Succeeded {
		w.fatal(wf, "the workflow hides the failure of its entrypoint")
	}
	for _, node := range wf.Status.Nodes {
		boundary := wf.Status.Nodes[node.BoundaryID]
		if boundary == nil || boundary.Phase != workflow.Succeeded || !node.Phase.Unsuccessful() || node.IsHook() || node.IsAttempt() {
			continue
		}
		name, _, _ := strings.Cut(node.DisplayName, "(")
		if !excused(wf, boundary, name, node.Phase) {
			w.fatal(wf, "%s hides the failure of %s", boundary.Name, node.Name)
		}
	}
}

// excused reports whether continueOn covers a member's failure, or a task downstream of it ran all the same.
func excused(wf *workflow.Workflow, boundary *workflow.Node, name string, phase workflow.Phase) bool {
	covers := func(step workflow.Step) bool {
		on := step.ContinueOn
		return step.Name == name && on != nil && (phase == workflow.Failed && on.Failed || phase == workflow.Error && on.Error)
	}
	template := templateOf(wf, boundary)
	if template.DAG == nil {
		return slices.ContainsFunc(slices.Concat(template.Steps...), covers)
	}
	downstream := []string{name}
	for _, task := range template.DAG.Tasks { // generated in topological order
		if covers(task.Step) {
			return true
		}
		if slices.ContainsFunc(downstream, func(before string) bool { return strings.Contains(task.Depends, before) }) {
			if node, _ := wf.Status.Nodes.Find(wf.Name, boundary.Name+"."+task.Name); node.Phase.Finished() {
				return true
			}
			downstream = append(downstream, task.Name)
		}
	}
	return false
}
