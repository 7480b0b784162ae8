package world

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
	"github.com/tiphys-io/tiphys/internal/cli/stub"
	"github.com/tiphys-io/tiphys/internal/protocol/agenttask"
	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
)

// outputs are those that a step is asked for.
type outputs struct {
	result     bool
	parameters []string
}

// guesses keeps a value that nobody chose from deciding anything.
type guesses struct {
	// guessed has the outputs that are stub.Placeholder, by node ID.
	guessed map[string][]guess
	reads   map[readKey]bool
}

// A guess is an output that no stub gives.
type guess struct {
	work *Work
	// stub is zero if the step has none.
	stub manifestfile.Place
	// parameter is "" for the result.
	parameter string
}

// readKey is a variable of a step, such as "outputs.result", whatever the step's item and attempt.
type readKey struct{ boundaryID, step, field string }

// outcomeOf returns how a step ends. One that has no stub succeeds.
func (w *world) outcomeOf(node *workflow.Node) *stub.Outcome {
	outcome := w.Stubs.For(w.in.Workflow, node)
	if outcome == nil {
		return &stub.Outcome{}
	}
	problem, wrong := errors.AsType[manifestfile.Problem](outcome.Check(w.templateOf(node)))
	if !wrong || node.Type == workflow.NodePlugin { // which may give parameters that are not declared
		return outcome
	}
	nodes := w.in.Workflow.Status.Nodes
	for outer := nodes[node.BoundaryID]; outer != nil; outer = nodes[outer.BoundaryID] {
		if template := w.templateOf(outer); outcome.Check(template) == nil {
			problem.Message = fmt.Sprintf("template %q takes its outputs from the steps inside it, so stub those", template.Name)
		}
	}
	w.fail(problem)
	return outcome
}

func (w *world) templateOf(node *workflow.Node) *workflow.Template {
	if node.Type == workflow.NodeContainer {
		node = w.in.Workflow.Status.Nodes[node.BoundaryID]
	}
	return cmp.Or(w.in.Workflow.TemplateOf(node), &workflow.Template{})
}

// report returns the outputs of a step that has ended by itself. Like the executor, it drops the newline at the end of each.
func (w *world) report(work *Work, outcome *stub.Outcome, asked outputs) *execapi.Report {
	report, failed := &execapi.Report{}, outcome.ExitCode != 0
	switch {
	case !asked.result:
	case outcome.Result != nil:
		report.SetResult(strings.TrimSuffix(*outcome.Result, "\n"))
	case failed:
		report.SetResult("")
	default:
		report.SetResult(w.guess(guess{work, outcome.Place, ""}, false))
	}
	declared := w.templateOf(work.Node).Outputs.Parameters
	for _, name := range asked.parameters {
		parameter := cmp.Or(workflow.FindParameter(declared, name), &workflow.Parameter{})
		switch value, given := outcome.Outputs[name]; {
		case len(value) > execapi.MaxValue:
			lazymap.Set(&report.Unreadable, name, fmt.Sprintf("it is larger than the limit of %d MiB", execapi.MaxValue>>20))
		case given:
			lazymap.Set(&report.Parameters, name, strings.TrimSuffix(value, "\n"))
		case failed || parameter.ValueFrom != nil && parameter.ValueFrom.Default != nil:
			lazymap.Set(&report.Missing, name, "the stub does not give it")
		default:
			lazymap.Set(&report.Parameters, name, w.guess(guess{work, outcome.Place, name}, parameter.GlobalName != ""))
		}
	}
	return report
}

// guess returns the value of an output that its stub leaves out, which is a problem if the workflow may read it.
func (w *world) guess(g guess, isGlobal bool) string {
	field := "outputs.result"
	if g.parameter != "" {
		field = "outputs.parameters." + g.parameter
	}
	if isGlobal || w.mayRead(g.work, field) {
		w.demand(g, "the workflow reads it")
	}
	lazymap.Set(&w.guessed, g.work.ID, append(w.guessed[g.work.ID], g))
	return stub.Placeholder
}

func (w *world) mayRead(work *Work, field string) bool {
	wf := w.in.Workflow
	outer := wf.Status.Nodes[work.BoundaryID]
	if outer == nil {
		return false
	}
	key := readKey{outer.ID, work.Path[len(work.Path)-1].Step, field}
	if _, known := w.reads[key]; !known {
		lazymap.Set(&w.reads, key, engine.MayRead(wf, w.templateOf(outer), key.step, field))
	}
	return w.reads[key]
}

func (w *world) demand(g guess, why string) {
	what, entry := "result", "result: VALUE"
	if g.parameter != "" {
		what, entry = "output "+g.parameter, "outputs: {"+g.parameter+": VALUE}"
	}
	name := g.work.ShortName()
	if g.stub == (manifestfile.Place{}) {
		w.fail(w.Problem("no stub gives the %s of step %s, and %s; write %s: {%s} under stubs", what, name, why, name, entry))
	} else {
		w.fail(g.stub.Problem("this stub does not give the %s of step %s, and %s; add %s", what, name, why, entry))
	}
}

// save says which of an agent's artifacts and logs are stored. A step that succeeds leaves all that are not optional.
func (w *world) save(task *agenttask.Task, outcome *stub.Outcome, succeeded bool) (saved []bool) {
	for _, output := range task.Outputs {
		_, given := outcome.Artifacts[output.Name]
		exists := given || succeeded && !output.Optional
		if exists {
			w.publish(&output.Artifact)
		}
		saved = append(saved, exists)
	}
	return append(saved, slices.Repeat([]bool{true}, len(task.Logs))...)
}

func execResult(outcome *stub.Outcome) facts.ExecResult {
	if outcome.Error != "" {
		return facts.ExecResult{Err: errors.New(outcome.Error)}
	}
	return facts.ExecResult{ExitCode: outcome.ExitCode, Stderr: outcome.Message}
}

// askedOfPlugin returns the outputs that a plugin has to give.
func (w *world) askedOfPlugin(work *Work, outcome *stub.Outcome) outputs {
	asked := outputs{
		result: outcome.Result != nil || w.mayRead(work, "outputs.result"), parameters: slices.Sorted(maps.Keys(outcome.Outputs)),
	}
	for _, declared := range w.templateOf(work.Node).Outputs.Parameters {
		if declared.Value == nil && !slices.Contains(asked.parameters, declared.Name) {
			asked.parameters = append(asked.parameters, declared.Name)
		}
	}
	return asked
}
