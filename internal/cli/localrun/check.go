//go:build linux

package localrun

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tiphys-io/tiphys/internal/cli/stub"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/clientedit"
)

// Check returns the mistakes in a plan that the files alone show, and notes in it what is left for the run to check.
func (l *Library) Check(plan *Plan) error {
	var problems []error
	names := l.names()
	stubs := slices.Concat(plan.Flags.Stubs, plan.Files.Stubs)
	covered, readersRun := map[call]int{}, !l.open
	for _, rule := range stubs {
		calls, _ := l.named(rule.Target)
		for _, c := range l.leaves(calls) {
			covered[c]++
			readersRun = readersRun && len(c.template.Inputs.Artifacts) == 0
		}
	}
	for _, rule := range stubs {
		plan.items = append(plan.items, l.itemRuleOf(rule.Place, rule.Target))
		leaves, err := l.resolve(names, rule.Target, false)
		if err != nil {
			problems = append(problems, rule.Problem("%v", err))
		}
		// Where rules overlap, only the run shows which one a step gets.
		leaves = slices.DeleteFunc(leaves, func(c call) bool { return covered[c] > 1 })
		problems = append(problems, checkRuns(rule, leaves, func(c call, o *stub.Outcome) error {
			return c.checkStub(&workflow.Workflow{Spec: *l.Own}, o, readersRun)
		}))
	}
	for _, rule := range slices.Concat(plan.Flags.Approvals, plan.Files.Approvals) {
		plan.items = append(plan.items, l.itemRuleOf(rule.Place, rule.Target))
		leaves, err := l.resolve(names, rule.Target, true)
		if err != nil {
			problems = append(problems, rule.Problem("%v", err))
		}
		problems = append(problems, checkRuns(rule, leaves, call.checkDecision))
	}
	plan.items = slices.DeleteFunc(plan.items, func(rule *itemRule) bool { return rule == nil })
	for _, target := range plan.Rerun {
		if err := names.Check(target); err != nil {
			problems = append(problems, fmt.Errorf("--rerun %s: %w", target, err))
		}
	}
	return errors.Join(problems...)
}

// resolve returns the suspend steps that a target covers, or the other steps. It returns none if the files cannot tell.
func (l *Library) resolve(names *stub.Names, target stub.Target, suspend bool) ([]call, error) {
	if err := names.Check(target); err != nil {
		return nil, err
	}
	calls, certain := l.named(target)
	leaves := slices.DeleteFunc(l.leaves(calls), func(c call) bool { return c.template.Suspend != nil != suspend })
	switch {
	case !certain:
		return nil, nil
	case len(calls) == 0:
		return nil, fmt.Errorf("%s names no whole step", target)
	case len(leaves) == 0 && suspend:
		return nil, fmt.Errorf("%s is no suspend step, so it waits for no approval", target)
	case len(leaves) == 0:
		return nil, fmt.Errorf("%s is a suspend step, which takes an approval and no stub", target)
	}
	return leaves, nil
}

// checkRuns returns the first mistake that a rule has for each of the steps.
func checkRuns[T any](rule *stub.Rule[T], steps []call, check func(call, *T) error) error {
	for i := range rule.Runs {
		var err error
		for _, c := range steps {
			if err = check(c, &rule.Runs[i]); err == nil {
				break
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// checkDecision tries a decision on a node like the one that the suspend step will have.
func (c call) checkDecision(decision *stub.Decision) error {
	node := &workflow.Node{
		DisplayName: c.template.Name, Type: workflow.NodeSuspend, Phase: workflow.Running,
		Inputs: &c.template.Inputs, Outputs: c.template.Outputs.DeepCopy(),
	}
	if c.step != nil {
		node.DisplayName = c.step.Name
	}
	if text, _ := json.Marshal(node); strings.Contains(string(text), "{{") {
		return nil
	}
	for _, output := range node.Outputs.Parameters {
		input := workflow.FindParameter(node.Inputs.Parameters, output.Name)
		if input != nil && output.ValueFrom != nil && input.Default != nil {
			output.ValueFrom.Default = input.Default
		}
	}
	wf := &workflow.Workflow{Status: workflow.Status{Nodes: workflow.Nodes{"": node}}}
	_, err := clientedit.Decide(wf, []string{""}, decision.Edit(), time.Time{})
	return refusal(decision, err)
}

// refusal places an error of clientedit.Decide, which may be nil, at the decision.
func refusal(decision *stub.Decision, err error) error {
	if missing, ok := errors.AsType[clientedit.MissingOutput](err); ok {
		return decision.Problem("%s needs a value for %q; add it there, or as in --approve %[1]s:%[2]s=VALUE", missing.Node, missing.Output)
	} else if err != nil {
		return decision.Problem("%v", err)
	}
	return nil
}
