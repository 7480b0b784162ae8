// Package loops says what a spec alone tells of a loop, for the validator and the engine alike.
package loops

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"

	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

// Count returns the number of a loop's items, up to workflow.MaxLoopItems, if that is known once fill has replaced the tags that it can.
func Count(step *workflow.Step, fill func(text string) string) (count int, known bool) {
	sequence := step.WithSequence
	switch {
	case sequence == nil && step.WithParam == "":
		return min(len(step.WithItems), workflow.MaxLoopItems), true
	case sequence == nil:
		var items []json.RawMessage
		err := json.Unmarshal([]byte(fill(step.WithParam)), &items)
		return min(len(items), workflow.MaxLoopItems), err == nil
	}
	known = true
	number := func(written *intstr.IntOrString) int {
		if written == nil {
			return 0
		}
		n, err := strconv.ParseInt(fill(written.String()), 10, 62)
		known = known && err == nil
		return int(n)
	}
	count = number(sequence.Count)
	if sequence.End != nil {
		span := number(sequence.End) - number(sequence.Start)
		count = max(span, -span) + 1
	}
	if !known {
		return 0, false
	}
	return min(max(count, 0), workflow.MaxLoopItems), true
}

// Source is an output artifact of a step or a task. It is gathered if that member loops.
type Source struct{ Member, Artifact string }

var memberArtifact = regexp.MustCompile(`^(?:steps|tasks)\.([^.]+)\.outputs\.artifacts\.([^.]+)$`)

// Sources returns those that an artifact's from or fromExpression names. Text that does not parse is reported where it is used.
func Sources(a *workflow.Artifact) (sources []Source) {
	references := []tmpl.Reference{{Name: a.From}}
	switch {
	case a.FromExpression != "":
		references, _ = tmpl.References("{{=" + a.FromExpression + "}}")
	case tmpl.HasTag(a.From):
		references, _ = tmpl.References(a.From)
	}
	for _, reference := range references {
		if match := memberArtifact.FindStringSubmatch(reference.Name); match != nil {
			sources = append(sources, Source{Member: match[1], Artifact: match[2]})
		}
	}
	return sources
}

// TooManyGathered is the error of a step that would gather the artifacts of so many items.
func TooManyGathered(items int) error {
	return fmt.Errorf("a step would gather %d artifacts, and the limit is %d: gather them in batches", items, workflow.MaxGathered)
}
