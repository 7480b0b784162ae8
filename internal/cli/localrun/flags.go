//go:build linux

package localrun

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
	"github.com/tiphys-io/tiphys/internal/cli/stub"
	"github.com/tiphys-io/tiphys/workflow"
)

// Flags are the values of the flags that make a Plan.
type Flags struct {
	// Stubs and Approvals are each STEP or STEP:NAME=VALUE.
	Stubs, Approvals  []string
	Rejections, Rerun []string
	Files             []string
}

// Plan reads the flags. The library tells whether a name in a stub is a parameter's or an artifact's.
func (f *Flags) Plan(l *Library) (*Plan, error) {
	plan := &Plan{}
	for _, file := range slices.Backward(f.Files) { // Of two rules that are equally close, the first counts.
		set, err := stub.ReadFile(file)
		if err != nil {
			return nil, err
		}
		plan.Files.Stubs = append(plan.Files.Stubs, set.Stubs...)
		plan.Files.Approvals = append(plan.Files.Approvals, set.Approvals...)
	}
	for _, flag := range f.Stubs {
		if err := addRule(&plan.Flags.Stubs, "--stub", flag, l.setStub); err != nil {
			return nil, err
		}
	}
	for i, flag := range slices.Concat(f.Approvals, f.Rejections) {
		name, set := "--approve", approve
		if i >= len(f.Approvals) {
			name, set = "--reject", reject
		}
		if err := addRule(&plan.Flags.Approvals, name, flag, set); err != nil {
			return nil, err
		}
	}
	for _, flag := range f.Rerun {
		target, ok := stub.ParseTarget(flag)
		if !ok {
			return nil, fmt.Errorf("--rerun %q: %s", flag, wantStep)
		}
		plan.Rerun = append(plan.Rerun, target)
	}
	return plan, nil
}

const wantStep = "want a step, such as build, build.test or each(3)"

// ruleFlag splits STEP:NAME=VALUE. An item in parentheses may have colons of its own.
var ruleFlag = regexp.MustCompile(`(?s)^((?:[^:(=]|\([^)]*\))+)(?::([^=]+)=(.*))?$`)

// addRule adds a flag to the rule of its step. The name that set gets is "" for a flag with no value.
func addRule[T any](rules *[]*stub.Rule[T], flag, text string, set func(rule *stub.Rule[T], name, value string) error) error {
	parts := ruleFlag.FindStringSubmatch(text)
	if parts == nil || !utf8.ValidString(text) {
		return fmt.Errorf("%s %q: want STEP or STEP:NAME=VALUE", flag, text)
	}
	target, ok := stub.ParseTarget(parts[1])
	if !ok {
		return fmt.Errorf("%s %q: %s", flag, text, wantStep)
	}
	place := manifestfile.Place{File: flag + " " + parts[1]}
	i := slices.IndexFunc(*rules, func(r *stub.Rule[T]) bool { return r.Target.String() == parts[1] })
	if i < 0 {
		i, *rules = len(*rules), append(*rules, &stub.Rule[T]{Place: place, Target: target, Runs: make([]T, 1)})
	}
	rule := (*rules)[i]
	if rule.Place != place {
		return place.Problem("it contradicts %s", rule.File)
	}
	if err := set(rule, parts[2], parts[3]); err != nil {
		return place.Problem("%v", err)
	}
	return nil
}

func approve(rule *stub.Rule[stub.Decision], name, value string) error {
	rule.Runs[0].Place = rule.Place
	if name != "" {
		lazymap.Set(&rule.Runs[0].Outputs, name, value)
	}
	return nil
}

func reject(rule *stub.Rule[stub.Decision], name, value string) error {
	rule.Runs[0].Reject = true
	return approve(rule, name, value)
}

func (l *Library) setStub(rule *stub.Rule[stub.Outcome], name, value string) error {
	outcome := &rule.Runs[0]
	outcome.Place = rule.Place
	calls, _ := l.named(rule.Target)
	var declared workflow.Outputs
	for _, c := range l.leaves(calls) {
		declared.Parameters = append(declared.Parameters, c.template.Outputs.Parameters...)
		declared.Artifacts = append(declared.Artifacts, c.template.Outputs.Artifacts...)
	}
	isParameter := workflow.FindParameter(declared.Parameters, name) != nil
	switch {
	case name == "":
	case workflow.FindArtifact(declared.Artifacts, name) != nil && !isParameter:
		if _, err := os.Stat(value); err != nil {
			return fmt.Errorf("the artifact %s takes a file or a directory: %s", name, strings.TrimPrefix(err.Error(), "stat "))
		}
		lazymap.Set(&outcome.Artifacts, name, stub.Content{Path: value})
	case name == "result" && !isParameter:
		outcome.Result = &value
	case name == "exitCode" && !isParameter:
		code, err := strconv.ParseUint(value, 10, 8)
		if err != nil {
			return fmt.Errorf("exitCode: want a whole number from 0 to 255, not %q", value)
		}
		outcome.ExitCode = int(code)
	default:
		lazymap.Set(&outcome.Outputs, name, value)
	}
	return nil
}
