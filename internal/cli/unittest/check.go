package unittest

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/cli/headline"
	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
	"github.com/tiphys-io/tiphys/internal/cli/stub"
	"github.com/tiphys-io/tiphys/internal/cli/unittest/world"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/nodename"
)

// A checker holds a run against an expectation.
type checker struct {
	*world.Run
	setup *world.Setup
	// steps has the nodes that an author would call steps, by name.
	steps    []stub.Step
	work     map[string]*world.Work // by node ID
	savers   map[string]saver       // by address
	failures []Failure
}

func (e *expectation) check(setup *world.Setup, run *world.Run) []Failure {
	c := &checker{Run: run, setup: setup, work: map[string]*world.Work{}, savers: saversOf(run)}
	for _, node := range run.Workflow.Status.Nodes {
		if node.Type != workflow.NodeStepGroup && node.Type != workflow.NodeTaskGroup {
			c.steps = append(c.steps, stub.StepOf(run.Workflow, node))
		}
	}
	slices.SortFunc(c.steps, func(a, b stub.Step) int { return nodename.Compare(a.Name, b.Name) })
	for _, work := range run.Work {
		c.work[work.ID] = work
	}
	c.checkWorkflow(e)
	if e.ranAt.File != "" {
		c.checkRan(e.ranAt, e.ran)
	}
	c.checkOrder(e.order)
	for i := range e.steps {
		c.checkSteps(&e.steps[i])
	}
	return c.failures
}

func (c *checker) fail(at manifestfile.Place, subject, expected, happened string) {
	c.failures = append(c.failures, Failure{at, subject, expected, happened})
}

func (c *checker) checkWorkflow(e *expectation) {
	wf, status := c.Workflow, &c.Workflow.Status
	why := headline.Of(wf).Text
	if want := cmp.Or(e.phase.text, string(workflow.Succeeded)); want != string(status.Phase) {
		happened := string(status.Phase)
		if !status.Phase.Finished() {
			happened += " for ever"
		}
		c.fail(cmp.Or(e.phase.Place, e.Place), "the workflow's phase", want, strings.TrimSuffix(happened+": "+why, ": "))
	}
	if e.message.isSet() && !strings.Contains(status.Message, e.message.text) {
		c.contains("the workflow's message", e.message, &why)
	}
	if elapsed := display.Elapsed(wf.CreationTimestamp, status.FinishedAt, c.Now); e.duration.isSet() && e.duration.text != elapsed {
		c.fail(e.duration.Place, "the workflow's duration", e.duration.text, elapsed)
	}
	root, _ := status.Nodes.Find(wf.Name, wf.Name)
	outputs := parametersOf(ptr.Deref(status.Outputs, workflow.Outputs{}).Parameters)
	if root != nil && root.Outputs != nil {
		maps.Copy(outputs, parametersOf(root.Outputs.Parameters))
	}
	c.checkValues("output %s of the workflow", e.outputs, outputs)
}

// checkValues takes a subject with a place for each value's name.
func (c *checker) checkValues(subject string, expected []entry, values map[string]string) {
	for _, e := range expected {
		subject := strings.Replace(subject, "%s", e.name, 1)
		if value, exists := values[e.name]; exists {
			c.equal(subject, e.written, &value)
		} else {
			c.fail(e.Place, subject, quote(e.written), "it has none of that name"+stub.Choices(e.name, slices.Sorted(maps.Keys(values))))
		}
	}
}

func parametersOf(parameters []workflow.Parameter) map[string]string {
	values := map[string]string{}
	for _, parameter := range parameters {
		if parameter.Value != nil {
			values[parameter.Name] = string(*parameter.Value)
		}
	}
	return values
}

// covered returns the runs of a target, and of the steps inside it.
func covered(run *world.Run, target stub.Target) []*world.Work {
	isOutside := func(work *world.Work) bool { return work.IsSet || !target.Covers(run.Workflow, work.Step) }
	return slices.DeleteFunc(slices.Clone(run.Work), isOutside)
}

// checkRan holds that the targets have run, and nothing else.
func (c *checker) checkRan(at manifestfile.Place, targets []placedTarget) {
	var expected, missing, ran, extra []string
	named := map[*world.Work]bool{}
	for _, target := range targets {
		runs := covered(c.Run, target.Target)
		if expected = append(expected, target.String()); len(runs) == 0 {
			missing = append(missing, target.String())
		}
		for _, work := range runs {
			named[work] = true
		}
	}
	for _, work := range c.Work {
		if work.IsSet {
			continue
		}
		if ran = appendNew(ran, work.ShortName()); !named[work] {
			extra = appendNew(extra, c.nameOf(work.Step))
		}
	}
	var differences []string
	if missing != nil {
		differences = append(differences, list(missing)+" did not")
	}
	if extra != nil {
		differences = append(differences, list(extra)+" did too")
	}
	if differences != nil {
		c.fail(at, "the steps that ran", list(expected), fmt.Sprintf("%s (%s)", list(ran), strings.Join(differences, "; ")))
	}
}

// maxListed is how many names a message gives.
const maxListed = 20

// appendNew keeps enough different names for list.
func appendNew(names []string, name string) []string {
	if len(names) > maxListed || slices.Contains(names, name) {
		return names
	}
	return append(names, name)
}

func list(names []string) string {
	if len(names) > maxListed {
		return strings.Join(names[:maxListed], ", ") + " and more"
	}
	return cmp.Or(strings.Join(names, ", "), "none")
}

// nameOf names one item or attempt.
func (c *checker) nameOf(step stub.Step) string {
	if len(step.Path) == 1 {
		return step.Template() + strings.TrimPrefix(step.Name, c.Workflow.Name)
	}
	return display.StepName(c.Workflow.Name, step.Name)
}

func (c *checker) checkOrder(stages [][]placedTarget) {
	failures := len(c.failures)
	for _, target := range slices.Concat(stages...) {
		if len(covered(c.Run, target.Target)) == 0 {
			c.fail(target.Place, "the order of steps", target.String()+" runs", "it did not run")
		}
	}
	for i := 1; i < len(stages) && len(c.failures) == failures; i++ {
		for _, first := range stages[i-1] {
			c.checkBefore(first, stages[i])
		}
	}
}

// checkBefore holds that a target has ended before the later ones begin, and that this is no accident of how long the stubs take.
func (c *checker) checkBefore(first placedTarget, later []placedTarget) {
	setup := *c.setup
	setup.Slow = &first.Target
	slowed := world.Play(&setup)
	for _, next := range later {
		happened := "%s began before %s had ended"
		early, late := overlap(c.Run, first, next)
		if early == nil {
			happened = "only by chance: %s does not wait for %s"
			early, late = overlap(slowed, first, next)
		}
		if early != nil {
			expected := fmt.Sprintf("%s ends before %s begins", first, next)
			c.fail(next.Place, "the order of steps", expected, fmt.Sprintf(happened, c.nameOf(early.Step), c.nameOf(late.Step)))
		}
	}
}

// overlap returns a run of next that began before one of first had ended, and that one, or else nil.
func overlap(run *world.Run, first, next placedTarget) (early, late *world.Work) {
	firsts, nexts := covered(run, first.Target), covered(run, next.Target)
	if len(firsts) == 0 || len(nexts) == 0 {
		return nil, nil
	}
	late = slices.MaxFunc(firsts, func(a, b *world.Work) int { return cmp.Compare(a.Ended, b.Ended) })
	if early = nexts[0]; early.Began < late.Ended {
		return early, late
	}
	return nil, nil
}
