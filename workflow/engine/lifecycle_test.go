package engine_test

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/engine/plan"
)

// This file has the parts of the world that only shutdowns and deletions use.

func (w *world) findPod(name string) *corev1.Pod { return cmp.Or(w.in.Pods[name], w.released[name]) }

// look answers the questions that are asked anew in each pass, and reports whether the answers are news.
func (w *world) look() (news bool) {
	known := &w.in.Facts
	if w.last.Needs.AllPods && known.AllPods == nil {
		known.AllPods = slices.AppendSeq(slices.AppendSeq([]*corev1.Pod{}, maps.Values(w.in.Pods)), maps.Values(w.released))
		news = true
	}
	if w.last.Needs.Namespace {
		state := facts.NamespaceActive
		if w.terminating {
			state = facts.NamespaceTerminating
		}
		news, known.Namespace = news || known.Namespace != state, state
	}
	return news
}

// runCommands starts the commands that are newly wanted, and drops the others with their results.
func (w *world) runCommands() {
	wanted := map[string]plan.Exec{}
	for _, exec := range w.last.After.Exec {
		if _, begun := w.execs[exec.Key]; !begun {
			verb := fmt.Sprintf("exec %q", exec.Command)
			if exec.Stdin != "" {
				verb += fmt.Sprintf(" < %q", exec.Stdin)
			}
			w.onAction(verb+" in "+exec.Container+" of", w.findPod(exec.Pod))
		}
		wanted[exec.Key] = exec
	}
	w.execs = wanted
	maps.DeleteFunc(w.in.Facts.Execs, func(key string, _ facts.ExecResult) bool { return wanted[key].Key == "" })
}

func (w *world) deletePods() (news bool) {
	for _, deletion := range w.last.After.Delete {
		switch pod := w.findPod(deletion.Pod); {
		case pod == nil:
		case deletion.Kill:
			w.onAction("kill", pod)
			pod.DeletionTimestamp, pod.DeletionGracePeriodSeconds = new(metav1.NewTime(w.in.Now.Add(time.Second))), new(int64(1))
			news = true
		default:
			w.onAction("delete", pod)
			delete(w.released, pod.Name)
		}
	}
	return news
}

// answer gives a result to the command that runs in a pod.
func (w *world) answer(pod *corev1.Pod, verb string, args []string) {
	result := facts.ExecResult{Err: errors.New(strings.Join(args, " "))}
	if verb == "exits" {
		code, err := strconv.Atoi(args[0])
		w.must(err)
		result = facts.ExecResult{ExitCode: code, Stderr: strings.Join(args[1:], " ")}
	}
	for key, exec := range w.execs {
		if exec.Pod == pod.Name {
			w.in.Facts.Execs[key] = result
			return
		}
	}
	w.t.Fatalf("no command runs in the pod of %s", nodeName(pod))
}

// annotate takes "key=value" or "key-".
func (w *world) annotate(change string) {
	w.edit(func(wf *workflow.Workflow) {
		if key, value, set := strings.Cut(change, "="); set {
			metav1.SetMetaDataAnnotation(&wf.ObjectMeta, "tiphys.io/"+key, value)
		} else {
			delete(wf.Annotations, "tiphys.io/"+strings.TrimSuffix(change, "-"))
		}
	})
}

// describeHolds says what holds a workflow, and what is kept ready for its end.
func describeHolds(result *engine.Result) (lines []string) {
	wf := result.Workflow
	for _, conditionType := range []workflow.ConditionType{
		workflow.ConditionDraining, workflow.ConditionDrainFailed,
		workflow.ConditionCleanupPending, workflow.ConditionCleanupFailed, workflow.ConditionCleanupAbandoned,
	} {
		if condition := wf.Status.FindCondition(conditionType); condition != nil {
			lines = append(lines, string(conditionType)+describeMessage(wf, condition.Message))
		}
	}
	for _, original := range result.Before.Clone {
		lines = append(lines, fmt.Sprintf("clone %s %s", original.Kind, original.Name))
	}
	if result.Before.ProtectPods {
		lines = append(lines, "budget")
	}
	if result.After.RemoveFinalizers {
		return append(lines, "let go")
	}
	if len(wf.Finalizers) > 0 {
		lines = append(lines, "held by "+strings.Join(wf.Finalizers, " "))
	}
	return lines
}

func TestAnAnswerThatIsNotUTF8IsStoredOnce(t *testing.T) {
	w := newWorld(t, parse(t, `templates: [{name: main, metadata: {annotations: {tiphys.io/shutdown: wait}}, container: {image: db, command: [serve]}}]`))
	w.settle()
	w.start(w.in.Pods["w"], "host")
	w.edit(func(wf *workflow.Workflow) { wf.Spec.Shutdown = workflow.ShutdownStop })
	w.settle()
	w.answer(w.in.Pods["w"], "exits", []string{"0", "\xa9 cut short"})
	w.settle() // checks that what is stored and read back is not changed again
	if message := w.status().Nodes["w"].Message; !strings.HasSuffix(message, "cut short") {
		t.Errorf("message = %q", message)
	}
}

func TestAbandonKeepsTheOutcomeAndLetsTheWorkflowGo(t *testing.T) {
	w := newWorld(t, parse(t, `templates: [{name: main, steps: [[{name: a, template: ok}]]}]`))
	w.annotate("on-delete=ok")
	w.drain()
	if result := engine.AbandonCleanup(w.in, "too early"); result.Change != engine.Unchanged {
		t.Error("gave up the cleanup of a workflow that is not deleted")
	}
	w.edit(func(wf *workflow.Workflow) { wf.DeletionTimestamp = new(metav1.NewTime(epoch)) })
	w.settle()

	w.store(engine.AbandonCleanup(w.in, "a fault").Workflow)
	if result := engine.AbandonCleanup(w.in, "another"); result.Change != engine.Unchanged {
		t.Error("gave the cleanup up twice")
	}
	w.settle()
	want := []string{"CleanupAbandoned: a fault", "let go"}
	if got := describeHolds(&w.last); !slices.Equal(got, want) || w.status().Phase != workflow.Succeeded {
		t.Errorf("the workflow is %s with %q, want Succeeded with %q", w.status().Phase, got, want)
	}
}
