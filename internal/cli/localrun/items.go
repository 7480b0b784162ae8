//go:build linux

package localrun

import (
	"errors"
	"slices"

	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
	"github.com/tiphys-io/tiphys/internal/cli/stub"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/nodename"
)

// fewNodes is a size below which the engine begins all the items of a loop at once, unless parallelism holds some back.
const fewNodes = 200

// An itemRule is a stub or an approval for one item or attempt, which only the run can show to exist.
type itemRule struct {
	manifestfile.Place
	// step is the target without its items and attempts.
	target, step stub.Target
	// once is set if a run comes to that step only once, and together if the target's item would begin with all the others.
	once, together bool
}

// itemRuleOf returns nil if the target names no item or attempt.
func (l *Library) itemRuleOf(place manifestfile.Place, target stub.Target) *itemRule {
	path := nodename.ParsePath(target.String())
	if !slices.ContainsFunc(path, func(s nodename.Segment) bool { return len(s.Repetitions) > 0 }) {
		return nil
	}
	rule := &itemRule{Place: place, target: target}
	rule.step, _ = stub.ParseTarget(path.Steps())
	if calls, certain := l.named(target); certain && len(calls) == 1 && calls[0].caller != nil && l.calledOnce(calls[0].caller) {
		limited := slices.ContainsFunc(l.layers, func(spec *workflow.Spec) bool {
			return spec.Parallelism != nil || spec.TemplateDefaults != nil
		})
		rule.once = true
		rule.together = calls[0].step.Loops() && len(path[len(path)-1].Repetitions) == 1 && !limited && calls[0].caller.Parallelism == nil
	}
	return rule
}

// calledOnce reports whether it is certain that no loop, retry or second caller repeats a template.
func (l *Library) calledOnce(template *workflow.Template) bool {
	if slices.ContainsFunc(l.layers, func(spec *workflow.Spec) bool {
		return spec.RetryStrategy != nil || spec.TemplateDefaults != nil && spec.TemplateDefaults.RetryStrategy != nil
	}) {
		return false
	}
	entrypoint := findTemplate(l.layers, l.entrypoint())
	for template != nil { // A recursion has two callers of one template, so this ends.
		callers := slices.DeleteFunc(slices.Clone(l.calls), func(c call) bool { return c.template != template })
		if len(callers) != 1 || template.RetryStrategy != nil || callers[0].step != nil && callers[0].step.Loops() {
			return false
		} else if template == entrypoint {
			return true
		}
		template = callers[0].caller
	}
	return false
}

// missingItems returns an error for each rule that a state of the workflow shows to match no step, and the rules that are
// still in doubt. A rule may go unused if its step was skipped, or is in a part of the workflow that the run did not take.
func missingItems(wf *workflow.Workflow, rules []*itemRule) (doubtful []*itemRule, err error) {
	for _, rule := range rules {
		var matched, begun, running bool
		steady := wf.Spec.Shutdown == "" && !wf.IsSuspended() // Otherwise, or after a failure, items may be held back.
		for _, node := range wf.Status.Nodes {
			steady = steady && !node.Phase.Unsuccessful()
			if step := stub.StepOf(wf, node); rule.step.Covers(wf, step) {
				matched = matched || rule.target.Covers(wf, step)
				begun = begun || node.Type != workflow.NodeSkipped && node.Type != workflow.NodeTaskGroup
				running = running || !node.Phase.Settled()
			}
		}
		allBegun := !running || rule.together && len(wf.Status.Nodes) < fewNodes
		complete := wf.Status.Phase == workflow.Succeeded || steady && rule.once && allBegun
		switch {
		case matched:
		case begun && complete:
			err = errors.Join(err, rule.Problem("%s matches no step: %s has no such item or attempt", rule.target, rule.step))
		default:
			doubtful = append(doubtful, rule)
		}
	}
	return doubtful, err
}
