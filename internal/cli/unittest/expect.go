package unittest

import (
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
	"github.com/tiphys-io/tiphys/internal/cli/stub"
	"github.com/tiphys-io/tiphys/workflow"
)

// An expectation is what a case says of its run. One that names no phase expects success.
type expectation struct {
	manifestfile.Place
	phase, message, duration written
	outputs                  []entry
	// ran is complete if ranAt is set.
	ran   []placedTarget
	ranAt manifestfile.Place
	// order has stages, each of which begins only after the one before it has ended.
	order [][]placedTarget
	steps []stepExpectations
}

// stepExpectations has one expectation for all that a name matches or, if it is a list, one for each.
type stepExpectations struct {
	placedTarget
	isList bool
	each   []stepExpectation
}

type stepExpectation struct {
	manifestfile.Place
	// texts are keyed as in stepTexts.
	texts []entry
	runs  written
	// values are keyed as in stepValues.
	values map[string][]entry
}

func readPhase(v manifestfile.Value, phases ...workflow.Phase) written {
	choices := make([]string, len(phases))
	for i, phase := range phases {
		choices[i] = string(phase)
	}
	return written{Place: v.Place, text: v.OneOf(choices...)}
}

var (
	workflowPhases = []workflow.Phase{workflow.Succeeded, workflow.Failed, workflow.Error, workflow.Running, workflow.Pending}
	stepPhases     = append([]workflow.Phase{workflow.Skipped, workflow.Omitted}, workflowPhases...)
)

func (e *expectation) read(v manifestfile.Value) {
	e.Place = v.Place
	v.Read(manifestfile.Fields{
		"phase":   func(v manifestfile.Value) { e.phase = readPhase(v, workflowPhases...) },
		"message": func(v manifestfile.Value) { e.message = readPart(v) },
		"outputs": func(v manifestfile.Value) { e.outputs = readEntries(v) },
		"ran":     func(v manifestfile.Value) { e.ran, e.ranAt = readTargets(v), v.Place },
		"order":   e.readOrder,
		"steps":   e.readSteps,
		"duration": func(v manifestfile.Value) {
			e.duration = written{Place: v.Place, text: v.Duration().Truncate(time.Second).String()}
		},
	})
}

// readPart reads text that another is to contain.
func readPart(v manifestfile.Value) written {
	part := readText(v)
	if part.text == "" && !v.IsNull() && !v.IsList() && !v.IsMap() {
		v.Fail("any text contains an empty one, so this could not fail")
	}
	return part
}

func readTargets(v manifestfile.Value) (targets []placedTarget) {
	for _, item := range v.Items() {
		targets = append(targets, placedTarget{item.Place, stub.ReadTarget(item.Text(), item)})
	}
	return targets
}

func (e *expectation) readOrder(v manifestfile.Value) {
	for _, stage := range v.Items() {
		targets := readTargets(stage)
		if len(targets) == 0 {
			stage.Fail("the list is empty")
		}
		e.order = append(e.order, targets)
	}
	if len(e.order) < 2 {
		v.Fail("want a list of two steps or more")
	}
}

func (e *expectation) readSteps(v manifestfile.Value) {
	for name, value := range v.Entries() {
		s := stepExpectations{placedTarget: placedTarget{value.Place, stub.ReadTarget(name, value)}, isList: value.IsList()}
		for _, item := range value.Items() {
			s.each = append(s.each, readStep(item))
		}
		e.steps = append(e.steps, s)
	}
}

func readStep(v manifestfile.Value) stepExpectation {
	s := stepExpectation{Place: v.Place, values: map[string][]entry{}}
	fields := manifestfile.Fields{
		"runs": func(v manifestfile.Value) { s.runs = written{Place: v.Place, text: strconv.Itoa(v.Int(math.MaxInt32))} },
	}
	for name, text := range stepTexts {
		fields[name] = func(v manifestfile.Value) { s.texts = append(s.texts, entry{name, text.read(v)}) }
	}
	for name := range stepValues {
		fields[name] = func(v manifestfile.Value) { s.values[name] = readEntries(v) }
	}
	if v.IsMap() {
		v.Read(fields)
	} else {
		fields["phase"](v)
	}
	return s
}

// targets returns all the names that the expectation uses.
func (e *expectation) targets() []placedTarget {
	targets := slices.Concat(e.ran, slices.Concat(e.order...))
	for _, s := range e.steps {
		targets = append(targets, s.placedTarget)
	}
	return targets
}
