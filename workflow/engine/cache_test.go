package engine_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"
	"pgregory.net/rapid"

	"github.com/tiphys-io/tiphys/internal/testing/workflowgen"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/clientedit"
	"github.com/tiphys-io/tiphys/workflow/engine"
)

// shadow takes each of a world's steps a second time, with a cache, on workflows and pods of its own.
type shadow struct {
	cache         engine.Cache
	input, result *workflow.Workflow
	pods          map[string]*corev1.Pod
	steps         int
}

func (s *shadow) step(in engine.Input) engine.Result {
	if s.result != nil {
		s.result.ResourceVersion = in.Workflow.ResourceVersion
	}
	switch {
	case reflect.DeepEqual(in.Workflow, s.result):
		s.input = s.result
	case !reflect.DeepEqual(in.Workflow, s.input):
		s.input = in.Workflow.DeepCopy()
	}
	pods := map[string]*corev1.Pod{}
	for name, pod := range in.Pods {
		if pods[name] = s.pods[name]; !reflect.DeepEqual(pod, pods[name]) {
			pods[name] = pod.DeepCopy()
		}
	}
	if s.steps++; s.steps%5 != 0 { // at times the engine has to find out by itself
		in.ChangedPods = sets.KeySet(pods).Union(sets.KeySet(s.pods))
		maps.DeleteFunc(in.ChangedPods, func(name string, _ sets.Empty) bool { return pods[name] == s.pods[name] })
	}
	s.pods = pods
	in.Workflow, in.Pods, in.Cache = s.input, pods, &s.cache
	result := engine.Step(in)
	s.result = result.Workflow
	return result
}

// step is Step with no cache, held against one with a cache.
func (w *world) step() engine.Result {
	w.t.Helper()
	full, cached := engine.Step(w.in), w.shadow.step(w.in)
	if !reflect.DeepEqual(w.in.Workflow, w.shadow.input) {
		w.fatal(w.in.Workflow, "a step with a cache changed its input")
	}
	if !reflect.DeepEqual(full, cached) {
		w.fatal(full.Workflow, "with a cache, the result is\n%s\nand with none\n%s", w.encode(cached), w.encode(full))
	}
	return full
}

func TestACacheChangesNoResult(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		wf := rapid.OneOf(workflowgen.Workflow(), workflowgen.Decorated()).Draw(t, "workflow")
		widen(t, wf)
		w := newWorld(t, wf)
		w.unchecked, w.shadowed = true, true
		w.in.MaxCreates = rapid.SampledFrom([]int{0, 0, 1, 3}).Draw(t, "maxCreates")
		w.playSlowly(t, 40)
		if w.status().Phase.Unsuccessful() {
			if rapid.Bool().Draw(t, "resubmit") {
				w.resubmit("x")
			} else {
				w.retry(clientedit.RetryOptions{})
			}
			w.playSlowly(t, 20)
		}
	})
}

// widen puts a workflow inside a loop, lengthens its own loops, and has some of its steps read values that change.
func widen(t *rapid.T, wf *workflow.Workflow) {
	one := func(n int) bool { return rapid.IntRange(0, 1000).Draw(t, "one")%n == n-1 }
	lengthen := func(root string, step, sibling *workflow.Step) {
		if step.Loops() && one(2) {
			step.WithItems, step.WithParam = nil, ""
			step.WithSequence = &workflow.Sequence{Count: new(intstr.FromInt(rapid.IntRange(3, 5).Draw(t, "count")))}
		}
		if one(8) {
			step.Hooks = map[string]workflow.Hook{"late": {Template: "leaf", Expression: rapid.SampledFrom([]string{
				"asFloat(workflow.duration) > 6", "now().Second() > 12", `(workflow.outputs.parameters.g ?? "") != ""`,
				fmt.Sprintf(`(%s.%s.status ?? "") == "Succeeded"`, root, sibling.Name),
			}).Draw(t, "expression")}}
		}
	}
	for i := range wf.Spec.Templates {
		template := &wf.Spec.Templates[i]
		for _, group := range template.Steps {
			for j := range group {
				lengthen("steps", &group[j], &group[0])
			}
		}
		for j := 0; template.DAG != nil && j < len(template.DAG.Tasks); j++ {
			lengthen("tasks", &template.DAG.Tasks[j].Step, &template.DAG.Tasks[j].Step)
		}
		if one(6) {
			template.Outputs.Parameters[0].GlobalName = "g"
		}
	}
	loop := workflow.Step{Name: "all", Template: wf.Spec.Entrypoint, WithItems: slices.Repeat([]json.RawMessage{[]byte("0")}, 5)}
	wf.Spec.Entrypoint = "outer"
	wf.Spec.Templates = append(wf.Spec.Templates,
		workflow.Template{Name: "outer", FailFast: new(one(6)), Steps: [][]workflow.Step{{loop}}},
		workflow.Template{Name: "leaf", Container: &corev1.Container{Image: "busybox", Command: []string{"echo"}}},
	)
}

// playSlowly changes a few pods at a time, and at times steps without storing the result, as a controller does between two writes.
func (w *world) playSlowly(t *rapid.T, events int) {
	for w.settle(); events > 0 && !w.status().Phase.Finished(); events-- {
		switch roll := rapid.IntRange(0, 10_000).Draw(t, "event") % 101; {
		case roll == 100:
			w.in.TooLarge = "a limit"
		case roll >= 95:
			w.play(t, 1)
		case roll >= 80 || len(w.livePods()) == 0:
			w.in.Now = w.in.Now.Add(2 * time.Second)
		default:
			w.playPod(t)
		}
		if rapid.Bool().Draw(t, "unstored") {
			w.step()
		} else {
			w.settle()
		}
	}
	w.in.TooLarge = ""
}

// Allocations stand in for time, which a test cannot measure.
func TestAnEventCostsTheSameInAWorkflowOfAnySize(t *testing.T) {
	loop := func(format string) func(int) string {
		return func(size int) string { return fmt.Sprintf(format, size) }
	}
	written := func(format string) func(int) string {
		return func(size int) string {
			var members []string
			for i := range size {
				members = append(members, fmt.Sprintf("{name: s%d, template: ok}", i))
			}
			return fmt.Sprintf(format, strings.Join(members, ","))
		}
	}
	for name, templates := range map[string]func(size int) string{
		"a step's loop": loop("[{name: main, steps: [[{name: a, template: ok, withSequence: {count: %d}}]]}]"),
		"a task's loop": loop("[{name: main, dag: {tasks: [{name: a, template: ok, withParam: '{{=toJson(1..%d)}}'}]}}]"),
		"nested items":  loop("[{name: main, steps: [[{name: a, template: in, withSequence: {count: %d}}]]}, {name: in, steps: [[{name: b, template: ok}]]}]"),
		"steps":         written("[{name: main, steps: [[%s]]}]"),
		"tasks":         written("[{name: main, dag: {tasks: [%s]}}]"),
	} {
		t.Run(name, func(t *testing.T) {
			small, large := bytesOfAnEvent(t, templates(32), 32), bytesOfAnEvent(t, templates(1024), 1024)
			if large > 2*small {
				t.Errorf("an event allocates %d bytes among 32 pods, and %d among 1,024", small, large)
			}
		})
	}
}

// bytesOfAnEvent is what a step allocates for the end of one pod, in a workflow of which half has ended and half runs.
func bytesOfAnEvent(t *testing.T, templates string, items int) uint64 {
	w := newWorld(t, parse(t, "templates: "+templates))
	w.unchecked = true
	w.settle()
	pods := w.livePods()
	for i, pod := range pods {
		if w.start(pod, "host"); i%2 == 1 {
			w.execute(pod)
		}
	}
	w.settle()
	in := w.in
	in.Cache, in.Pods, in.ChangedPods = &engine.Cache{}, maps.Clone(in.Pods), sets.New[string]()
	var allocated uint64
	for _, pod := range w.livePods()[:4] { // the first steps fill the cache
		pod = pod.DeepCopy()
		w.execute(pod)
		in.Pods[pod.Name] = pod
		in.ChangedPods.Insert(pod.Name)
		var result engine.Result
		allocated = allocatedBy(func() { result = engine.Step(in) })
		if len(result.After.Release) != 1 {
			t.Fatalf("%d pods are released", len(result.After.Release))
		}
		in.Workflow = result.Workflow
		delete(in.Pods, pod.Name)
		in.ChangedPods = sets.New(pod.Name)
	}
	if progress := in.Workflow.Status.Progress; progress != strconv.Itoa(items/2+4)+"/"+strconv.Itoa(items) {
		t.Fatalf("the progress is %s", progress)
	}
	return allocated
}

func allocatedBy(work func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}
