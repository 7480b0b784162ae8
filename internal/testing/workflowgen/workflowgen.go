// Package workflowgen generates valid workflows for property tests.
//
// Their pods run "echo VALUE" and declare one output parameter, "out". What a
// pod reports is up to the test; a result must be JSON, since loops gather it.
package workflowgen

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"pgregory.net/rapid"

	"github.com/tiphys-io/tiphys/workflow"
)

// Workflow generates workflows named "w" that nest steps and DAGs up to three deep.
func Workflow() *rapid.Generator[*workflow.Workflow] {
	return rapid.Custom(func(t *rapid.T) *workflow.Workflow {
		g := &generator{t: t}
		spec := workflow.Spec{Entrypoint: g.template(3), Parallelism: g.parallelism()}
		if g.oneIn(4, "onExit") {
			spec.OnExit = g.template(1)
		}
		spec.Hooks = g.hooks("workflow.status", spec.OnExit == "")
		if g.oneIn(10, "deadline") {
			spec.ActiveDeadlineSeconds = new(int64(20))
		}
		spec.Templates = g.templates
		return &workflow.Workflow{
			TypeMeta:   metav1.TypeMeta{APIVersion: workflow.GroupVersion.String(), Kind: workflow.Kind},
			ObjectMeta: metav1.ObjectMeta{Name: "w", Namespace: "default"},
			Spec:       spec,
		}
	})
}

// Decorated generates the same workflows, with locks, caches and daemons on some templates. None can deadlock.
func Decorated() *rapid.Generator[*workflow.Workflow] {
	return rapid.Custom(func(t *rapid.T) *workflow.Workflow {
		g, wf := &generator{t: t}, Workflow().Draw(t, "plain")
		for i := range wf.Spec.Templates {
			template := &wf.Spec.Templates[i]
			if template.Container != nil && g.oneIn(4, "daemon") {
				template.Daemon = new(true)
				continue
			}
			if g.oneIn(3, "locked") {
				lock := template.Name
				if template.Steps == nil && template.DAG == nil {
					lock = g.pick("lock", "a", "b")
				}
				template.Synchronization = &workflow.Synchronization{Mutexes: []workflow.Mutex{{Name: lock}}}
			}
			if g.oneIn(5, "memoized") {
				cache := &corev1.ConfigMapKeySelector{LocalObjectReference: corev1.LocalObjectReference{Name: "cache"}}
				template.Memoize = &workflow.Memoize{Key: template.Name, Cache: &workflow.Cache{ConfigMap: cache}}
			}
		}
		return wf
	})
}

type generator struct {
	t         *rapid.T
	templates []workflow.Template
}

// oneIn is true about once in n draws, and shrinks to false. Rapid favours the
// ends of a range, so the draw is wide and folded.
func (g *generator) oneIn(n int, label string) bool {
	return rapid.IntRange(0, 1000).Draw(g.t, label)%n == n-1
}

func (g *generator) upTo(n int, label string) int { return rapid.IntRange(1, n).Draw(g.t, label) }

func (g *generator) pick(label string, choices ...string) string {
	return rapid.SampledFrom(choices).Draw(g.t, label)
}

func (g *generator) parallelism() *int64 {
	if !g.oneIn(4, "limited") {
		return nil
	}
	return new(int64(g.upTo(2, "parallelism")))
}

func text(s string) *workflow.Text { return new(workflow.Text(s)) }

// template adds a template with an input "in" and an output "out", and returns its name.
func (g *generator) template(depth int) string {
	var template workflow.Template
	template.Inputs.Parameters = []workflow.Parameter{{Name: "in", Default: text("none")}}
	var out workflow.ValueFrom
	switch {
	case depth == 3 && !g.oneIn(10, "single") || depth > 0 && g.oneIn(3, "nested"):
		last := g.group(&template, depth-1)
		out = workflow.ValueFrom{Parameter: "{{" + last + ".outputs.parameters.out}}", Default: text("[]")}
	case g.oneIn(8, "suspend"):
		template.Suspend = &workflow.Suspend{Duration: workflow.Text(g.pick("duration", "", "5"))}
		out = workflow.ValueFrom{Supplied: &workflow.Empty{}, Default: text("[]")}
	default:
		template.Container = &corev1.Container{Image: "busybox", Command: []string{"echo", "{{inputs.parameters.in}}"}}
		out = workflow.ValueFrom{Path: "/tmp/out"}
		if g.oneIn(10, "timeout") {
			template.Timeout = "15s"
		}
	}
	template.Outputs.Parameters = []workflow.Parameter{{Name: "out", ValueFrom: &out}}
	if g.oneIn(5, "retried") {
		template.RetryStrategy = &workflow.RetryStrategy{
			Limit:       new(intstr.FromInt(g.upTo(2, "limit"))),
			RetryPolicy: workflow.RetryPolicy(g.pick("policy", "OnFailure", "Always", "OnError")),
		}
		if g.oneIn(3, "backoff") {
			template.RetryStrategy.Backoff = &workflow.Backoff{Duration: "3"}
		}
	}
	template.Name = "t" + strconv.Itoa(len(g.templates))
	g.templates = append(g.templates, template)
	return template.Name
}

// group makes a template steps or a DAG, and returns the variable of its last member.
func (g *generator) group(template *workflow.Template, depth int) string {
	template.Parallelism = g.parallelism()
	if g.oneIn(6, "failFast") {
		template.FailFast = new(true)
	}
	if g.oneIn(2, "dag") {
		return g.dag(template, depth)
	}
	var earlier []string
	for i := range g.upTo(3, "groups") {
		steps, visible := make([]workflow.Step, g.upTo(2, "steps")), earlier
		for j := range steps {
			steps[j] = g.step("steps", fmt.Sprintf("s%d%d", i, j), visible, depth, true)
			earlier = append(earlier, steps[j].Name)
		}
		template.Steps = append(template.Steps, steps)
	}
	return "steps." + earlier[len(earlier)-1]
}

func (g *generator) dag(template *workflow.Template, depth int) string {
	tasks := make([]workflow.Task, g.upTo(4, "tasks"))
	useDepends := g.oneIn(2, "depends")
	for i := range tasks {
		var after, terms []string
		for _, before := range tasks[:i] {
			if !g.oneIn(2, "edge") {
				continue
			}
			results := []string{"", ".Succeeded", ".Failed", ".Errored", ".Skipped", ".Omitted"}
			if before.Loops() {
				results = append(results, ".AnySucceeded", ".AllFailed")
			}
			after, terms = append(after, before.Name), append(terms, before.Name+g.pick("result", results...))
		}
		tasks[i].Step = g.step("tasks", "k"+strconv.Itoa(i), after, depth, !useDepends)
		if useDepends {
			tasks[i].Depends = strings.Join(terms, g.pick("operator", " && ", " || "))
		} else {
			tasks[i].Dependencies = after
		}
	}
	template.DAG = &workflow.DAG{Tasks: tasks}
	if g.oneIn(6, "dagFailFast") {
		template.DAG.FailFast = new(false)
	}
	return "tasks." + tasks[len(tasks)-1].Name
}

// step makes a step or task that may read the outputs of the visible ones.
func (g *generator) step(root, name string, visible []string, depth int, mayContinue bool) workflow.Step {
	step := workflow.Step{Name: name, Template: g.template(depth)}
	values, conditions := []string{"plain"}, []string{"a == b", "a == a"}
	lists := []string{"[1, 2]", "[]"}
	if len(visible) > 0 {
		producer := root + "." + g.pick("producer", visible...)
		out := producer + ".outputs.parameters.out"
		values = append(values, "{{"+out+"}}", "{{="+out+" ?? 'absent'}}", "in text {{"+out+"}}")
		conditions = append(conditions, "{{"+producer+".status}} == Succeeded")
		lists = append(lists, "{{"+out+"}}")
	}
	if g.oneIn(4, "loops") {
		switch g.pick("loop", "items", "param", "sequence") {
		case "items":
			step.WithItems = []json.RawMessage{json.RawMessage(`1`), json.RawMessage(`2`)}
		case "param":
			step.WithParam = g.pick("list", lists...)
		default:
			step.WithSequence = &workflow.Sequence{Count: new(intstr.FromInt(g.upTo(3, "count") - 1))}
		}
		values = append(values, "{{item}}")
	}
	step.Arguments.Parameters = []workflow.Parameter{{Name: "in", Value: text(g.pick("value", values...))}}
	if g.oneIn(5, "conditional") {
		step.When = g.pick("when", conditions...)
	}
	if mayContinue && g.oneIn(5, "continueOn") {
		step.ContinueOn = &workflow.ContinueOn{Failed: true, Error: g.oneIn(2, "onError")}
	}
	step.Hooks = g.hooks(root+"."+name+".status", true)
	return step
}

func (g *generator) hooks(status string, mayExit bool) map[string]workflow.Hook {
	if !g.oneIn(6, "hooked") {
		return nil
	}
	hook := workflow.Hook{Template: g.template(1)}
	if mayExit && g.oneIn(2, "exit") {
		return map[string]workflow.Hook{workflow.ExitHook: hook}
	}
	hook.Expression = fmt.Sprintf("%s == %q", status, g.pick("phase", "Running", "Succeeded", "Failed"))
	return map[string]workflow.Hook{"watch": hook}
}
