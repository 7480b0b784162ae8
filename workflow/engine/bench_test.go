package engine_test

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
)

func benchWorld(b *testing.B, spec string) *world {
	w := newWorld(b, parse(b, spec))
	w.unchecked = true
	b.ReportAllocs()
	return w
}

func BenchmarkOneStep(b *testing.B) {
	for name, want := range map[string]workflow.Phase{"start": workflow.Running, "finish": workflow.Succeeded} {
		b.Run(name, func(b *testing.B) {
			w := benchWorld(b, "entrypoint: ok")
			if name == "finish" {
				w.settle()
				w.execute(w.livePods()[0])
			}
			for b.Loop() {
				if got := engine.Step(w.in).Workflow.Status.Phase; got != want {
					b.Fatal(got)
				}
			}
		})
	}
}

// BenchmarkChain runs 50 steps in a row from start to end.
func BenchmarkChain(b *testing.B) {
	var spec strings.Builder
	spec.WriteString("templates:\n- name: main\n  steps:\n")
	for i := range 50 {
		fmt.Fprintf(&spec, "  - [{name: s%d, template: ok}]\n", i)
	}
	wf := benchWorld(b, spec.String()).in.Workflow
	for b.Loop() {
		w := newWorld(b, wf)
		w.unchecked = true
		if w.drain(); w.status().Phase != workflow.Succeeded {
			b.Fatal(w.status().Message)
		}
	}
}

// BenchmarkLoop is one pass over a loop with 100 pods at work and 100 to come, in which one pod has ended.
func BenchmarkLoop(b *testing.B) {
	for _, size := range []int{5000, 20000} {
		for _, loop := range []struct{ kind, field string }{
			{"withSequence", fmt.Sprintf("{count: %d}", size)},
			{"withParam", "'[" + strings.Repeat(`"item",`, size-1) + `"item"]'`},
		} {
			b.Run(fmt.Sprintf("%s/%d", loop.kind, size), func(b *testing.B) {
				w := benchWorld(b, fmt.Sprintf("{parallelism: %d, templates: [{name: main, steps: [[{name: a, template: ok, %s: %s}]]}]}", size-200, loop.kind, loop.field))
				w.settle()
				w.in.Workflow.Spec.Parallelism = new(int64(100))
				for _, pod := range w.livePods() {
					w.execute(pod)
				}
				w.settle()
				w.in.Pods = maps.Collect(maps.All(w.in.Pods)) // a map does not shrink
				w.execute(w.livePods()[0])
				for b.Loop() {
					if result := engine.Step(w.in); len(result.After.Create) != 1 {
						b.Fatalf("%d creates", len(result.After.Create))
					}
				}
			})
		}
	}
}
