package unittest

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
	"github.com/tiphys-io/tiphys/internal/cli/stub"
	"github.com/tiphys-io/tiphys/internal/cli/unittest/world"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/nodename"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

// A step is what can be expected of one node. Of a step that was retried, all but the phase are its last attempt's.
type step struct {
	*checker
	phase   workflow.Phase
	message string
	inputs  workflow.Arguments
	outputs workflow.Outputs
	work    *world.Work
	// container is empty for a step that ran none, as work is for one that did not run.
	container *corev1.Container
}

// A stepText is a field of a step's expectation that has one text.
type stepText struct {
	read func(manifestfile.Value) written
	// of returns nil if the step has none.
	of func(*step) *string
	// isPart says that the text need only contain what is expected.
	isPart bool
}

var stepTexts = map[string]stepText{
	"phase": {
		read: func(v manifestfile.Value) written { return readPhase(v, stepPhases...) },
		of:   func(s *step) *string { return new(string(s.phase)) },
	},
	"exitCode": {read: readText, of: func(s *step) *string { return s.outputs.ExitCode }},
	"result":   {read: readValue, of: func(s *step) *string { return s.outputs.Result }},
	"image":    {read: readText, of: func(s *step) *string { return unlessEmpty(s.container.Image) }},
	"url":      {read: readText, of: func(s *step) *string { return unlessEmpty(s.work.Call.URL) }},
	"message":  {read: readPart, isPart: true, of: func(s *step) *string { return unlessEmpty(s.message) }},
	"script":   {read: readPart, isPart: true, of: func(s *step) *string { return unlessEmpty(s.work.Call.Script) }},
	"manifest": {read: readPart, isPart: true, of: func(s *step) *string { return unlessEmpty(s.work.Call.Manifest) }},
	"body":     {read: readValue, of: func(s *step) *string { return unlessEmpty(s.work.Call.Body) }},
	"command":  {read: readWords, of: func(s *step) *string { return words(s.work.Call.Command) }},
}

// stepValues are the fields of a step's expectation that have named values, of which it may give some.
var stepValues = map[string]struct {
	noun string
	of   func(*step) map[string]string
}{
	"inputs":  {"input", func(s *step) map[string]string { return s.valuesOf(s.inputs.Parameters, s.loaded()) }},
	"outputs": {"output", func(s *step) map[string]string { return s.valuesOf(s.outputs.Parameters, s.outputs.Artifacts) }},
	"env":     {"variable", (*step).environment},
}

func unlessEmpty(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

// readWords reads a list of texts, in which 10 is as good as "10".
func readWords(v manifestfile.Value) written {
	if !v.IsList() {
		v.Fail("want the list of the command's words, and then its arguments")
	}
	texts := []string{}
	for _, item := range v.Items() {
		texts = append(texts, item.Text())
	}
	return written{Place: v.Place, text: *words(texts), isJSON: true}
}

func words(texts []string) *string {
	if texts == nil {
		return nil
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(texts) // strings always encode
	return new(strings.TrimSpace(text.String()))
}

func (c *checker) checkSteps(e *stepExpectations) {
	matches := slices.DeleteFunc(slices.Clone(c.steps), func(s stub.Step) bool { return !e.Is(c.Workflow, s) })
	names := map[string]bool{}
	for _, s := range matches {
		names[s.Name] = true
	}
	// A step stands for its attempts.
	matches = slices.DeleteFunc(matches, func(s stub.Step) bool { return s.IsAttempt() && names[nodename.RetryOf(s.Name)] })
	subject := "step " + e.String()
	switch {
	case e.isList && len(e.each) != len(matches):
		c.fail(e.Place, subject, display.Count(len(e.each), "item"), display.Count(len(matches), "item"))
	case e.isList:
		for i, s := range matches {
			c.checkRuns("step "+c.nameOf(s), e.each[i].runs, matches[i:i+1])
			c.checkStep(s, &e.each[i])
		}
	case len(matches) == 0 && (e.each[0].runs.text != "0" || len(e.each[0].texts)+len(e.each[0].values) > 0):
		c.fail(e.Place, subject, "it is reached", "the workflow never reached it; to expect that, write {runs: 0}")
	default:
		c.checkRuns(subject, e.each[0].runs, matches)
		// The first that is wrong tells enough of a wide loop.
		for i, failures := 0, len(c.failures); i < len(matches) && len(c.failures) == failures; i++ {
			c.checkStep(matches[i], &e.each[0])
		}
	}
}

// checkRuns counts each item and each attempt.
func (c *checker) checkRuns(subject string, expected written, matches []stub.Step) {
	if !expected.isSet() {
		return
	}
	runs := 0
	for _, s := range matches {
		for _, node := range c.attemptsOf(s.Node) {
			if c.work[node.ID] != nil || (node.Type == workflow.NodeSteps || node.Type == workflow.NodeDAG) && !node.IsCacheHit() {
				runs++
			}
		}
	}
	if strconv.Itoa(runs) != expected.text {
		c.fail(expected.Place, "the runs of "+subject, expected.text, strconv.Itoa(runs))
	}
}

// attemptsOf returns the attempts of a Retry node. Any other node is its own.
func (c *checker) attemptsOf(node *workflow.Node) (attempts []*workflow.Node) {
	for node.Type == workflow.NodeRetry {
		attempt, _ := c.Workflow.Status.Nodes.Find(c.Workflow.Name, nodename.Attempt(node.Name, len(attempts)))
		if attempt == nil {
			break
		}
		attempts = append(attempts, attempt)
	}
	if attempts == nil {
		return []*workflow.Node{node}
	}
	return attempts
}

func (c *checker) checkStep(of stub.Step, e *stepExpectation) {
	attempts := c.attemptsOf(of.Node)
	last := attempts[len(attempts)-1]
	s := &step{
		checker: c, phase: of.Phase, message: of.Message,
		inputs: ptr.Deref(last.Inputs, workflow.Arguments{}), outputs: ptr.Deref(last.Outputs, workflow.Outputs{}),
		work: cmp.Or(c.work[last.ID], &world.Work{}),
	}
	s.container = cmp.Or(s.work.Call.Container, &corev1.Container{})
	if !strings.Contains(s.message, last.Message) {
		s.message = strings.TrimPrefix(s.message+": "+last.Message, ": ")
	}
	name := "step " + c.nameOf(of)
	if of.Type == workflow.NodeSkipped && !slices.ContainsFunc(e.texts, isOfAnyNode) && len(e.texts)+len(e.values) > 0 {
		c.fail(e.Place, name, "it runs", s.state())
		return
	}
	for _, expected := range e.texts {
		subject, text := "the "+expected.name+" of "+name, stepTexts[expected.name]
		switch got := text.of(s); {
		case text.isPart:
			c.contains(subject, expected.written, got)
		case expected.name != "phase":
			c.equal(subject, expected.written, got)
		case expected.text != *got:
			c.fail(expected.Place, subject, expected.text, s.state())
		}
	}
	for _, field := range slices.Sorted(maps.Keys(e.values)) {
		c.checkValues(stepValues[field].noun+" %s of "+name, e.values[field], stepValues[field].of(s))
	}
}

func (s *step) state() string {
	return strings.TrimSuffix(string(s.phase)+": "+strings.TrimPrefix(s.message, string(reason.Omitted)), ": ")
}

// isOfAnyNode reports whether even a step that was skipped has the field.
func isOfAnyNode(field entry) bool { return field.name == "phase" || field.name == "message" }

func (s *step) environment() map[string]string {
	values := map[string]string{}
	for _, variable := range s.container.Env {
		if variable.ValueFrom == nil {
			values[variable.Name] = variable.Value
		}
	}
	return values
}
