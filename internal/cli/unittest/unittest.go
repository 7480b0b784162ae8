// Package unittest reads the tests of workflows, runs their cases in package world, and says how each differs from
// what it expects. docs/testing.md has the format. It reads files, and talks to no cluster.
package unittest

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
	"github.com/tiphys-io/tiphys/internal/cli/stub"
	"github.com/tiphys-io/tiphys/internal/cli/unittest/world"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

// A FileResult is what came of one file of tests.
type FileResult struct {
	Path string
	// Problems are faults of the file or of its workflow, rather than of one case.
	Problems manifestfile.Problems
	Cases    []*Result
}

// A Result is what came of one case.
type Result struct {
	manifestfile.Place
	Name string
	// Problems are faults of the case, such as a stub that matches no step.
	Problems manifestfile.Problems
	// Failures are the expectations that were not met.
	Failures []Failure
	Notes    []string
	// Workflow is as it was at the simulated time Now. It is nil if it could not start.
	Workflow *workflow.Workflow
	Now      time.Time
	// Elapsed is real time.
	Elapsed time.Duration
}

// Passed reports whether the case is sound, and got what it expects.
func (r *Result) Passed() bool { return len(r.Problems)+len(r.Failures) == 0 }

// A Failure is an expectation, and what happened instead.
type Failure struct {
	manifestfile.Place
	Subject, Expected, Happened string
}

// Find returns the files of tests at some paths. The file of a workflow stands for the tests beside it.
func Find(paths []string) (files []string, problems manifestfile.Problems) {
	seen := map[string]bool{}
	for _, path := range paths {
		found, more := find(path)
		problems = append(problems, more...)
		for _, file := range found {
			if !seen[absolute(file)] {
				seen[absolute(file)], files = true, append(files, file)
			}
		}
	}
	return files, problems
}

func find(path string) ([]string, manifestfile.Problems) {
	extension := filepath.Ext(path)
	beside := strings.TrimSuffix(path, extension) + manifestfile.TestInfix
	switch info, err := os.Stat(path); {
	case err == nil && info.IsDir():
		files, problems := manifestfile.List(path, true)
		files = slices.DeleteFunc(files, func(file string) bool { return !manifestfile.IsTestFile(file) || isForeign(file) })
		if len(files) == 0 && problems == nil {
			problems = manifestfile.Problems{{File: path, Message: "no tests found; those of NAME.yaml go in NAME.test.yaml"}}
		}
		return files, problems
	case err == nil && !manifestfile.IsTestFile(path) && withExtension(beside) != "":
		return []string{withExtension(beside)}, nil
	}
	return []string{path}, nil
}

// withExtension returns the manifest file whose path begins with a stem, or "".
func withExtension(stem string) string {
	for _, extension := range []string{".yaml", ".yml", ".json"} {
		if _, err := os.Stat(stem + extension); err == nil {
			return stem + extension
		}
	}
	return ""
}

func absolute(path string) string {
	resolved, _ := filepath.Abs(path)
	return cmp.Or(resolved, path)
}

// A Runner runs files of tests, and reads each manifest once for all of them.
type Runner struct {
	// Filter, if set, leaves out the cases whose names it does not match.
	Filter   *regexp.Regexp
	Coverage Coverage

	manifests map[string]*manifests // by absolute path
}

// RunFile runs the cases in a file.
func (r *Runner) RunFile(path string) *FileResult {
	result := &FileResult{Path: path}
	var suites []*suite
	if suites, result.Problems = readSuites(path); result.Problems != nil {
		return result
	}
	for _, s := range suites {
		r.runSuite(s, result)
	}
	return result
}

func (r *Runner) runSuite(s *suite, result *FileResult) {
	cases := slices.DeleteFunc(slices.Clone(s.cases), func(c *testCase) bool { return r.Filter != nil && !r.Filter.MatchString(c.name) })
	if len(cases) == 0 {
		return
	}
	subject, problems := r.load(s)
	if problems == nil {
		var entrypoints []string
		for _, c := range s.cases {
			entrypoints = append(entrypoints, s.entrypointOf(c))
		}
		problems = subject.checkGivens(&s.givens, entrypoints...)
	}
	if problems != nil {
		result.Problems = append(result.Problems, problems...)
		return
	}
	r.Coverage.expect(subject)
	// A shared stub has matched no step only if every case has run as it should.
	idle, complete := s.Set, len(cases) == len(s.cases)
	for _, c := range cases {
		began := time.Now()
		outcome, run := r.runCase(subject, s, c)
		outcome.Elapsed = time.Since(began)
		result.Cases = append(result.Cases, outcome)
		if complete = complete && outcome.Passed(); complete {
			idle = unusedOf(idle, run)
		}
	}
	if complete {
		result.Problems = append(result.Problems, matchesNothing(idle, "is used by no case")...)
	}
}

// entrypointOf returns "" for the workflow's own.
func (s *suite) entrypointOf(c *testCase) string { return cmp.Or(c.entrypoint.text, s.entrypoint.text) }

func (r *Runner) runCase(subject *subject, s *suite, c *testCase) (*Result, *world.Run) {
	result := &Result{Place: c.Place, Name: c.name}
	result.Problems = slices.Concat(subject.checkGivens(&c.givens, s.entrypointOf(c)), subject.checkTargets(c.expect.targets()))
	if result.Problems != nil {
		return result, nil
	}
	setup := subject.setUp(&s.givens, c)
	run := world.Play(setup)
	result.Problems, result.Notes = run.Problems, run.Notes
	for _, unread := range subject.unread {
		result.Notes = append(result.Notes, "a file beside the workflow is left out: "+unread.Error())
	}
	if invalid := run.Workflow.Status.FindCondition(workflow.ConditionSpecError); invalid != nil {
		if result.Problems == nil {
			result.Problems = subject.explainInvalid(setup, invalid.Message)
		}
		return result, nil
	}
	r.Coverage.add(subject, run)
	if endless := endlessRecursion(c, run.Workflow); endless != nil {
		result.Problems = append(result.Problems, endless...)
		return result, nil // Its tree would bury that.
	}
	result.Workflow, result.Now = run.Workflow, run.Now
	if result.Problems == nil {
		result.Failures = c.expect.check(setup, run)
		result.Problems = matchesNothing(unusedOf(c.Set, run), "is not used")
	}
	return result, run
}

// endlessRecursion keeps the engine's limit from passing for a failure that a case expects.
func endlessRecursion(c *testCase, wf *workflow.Workflow) manifestfile.Problems {
	var deepest []string
	for _, node := range wf.Status.Nodes {
		if reason.TooDeep.Is(node.Message) && node.Type == workflow.NodeSkipped {
			deepest = append(deepest, node.DisplayName)
		}
	}
	if deepest == nil {
		return nil
	}
	return manifestfile.Problems{c.Problem("a recursion through step %s has not ended after %d levels; "+
		"a stub that is a list gives each level its own outcome", slices.Min(deepest), workflow.MaxDepth)}
}

// unusedOf returns the rules of a set that no step of a run was given.
func unusedOf(set stub.Set, run *world.Run) stub.Set {
	return stub.Set{Stubs: common(set.Stubs, run.Stubs.Unused()), Approvals: common(set.Approvals, run.Approvals.Unused())}
}

func common[T comparable](some, others []T) []T {
	return slices.DeleteFunc(others, func(one T) bool { return !slices.Contains(some, one) })
}

func matchesNothing(unused stub.Set, verdict string) (problems manifestfile.Problems) {
	for _, rule := range unused.Stubs {
		problems = append(problems, rule.Problem("the stub of %s %s: no such step ran, or another stub is closer", rule.Target, verdict))
	}
	for _, rule := range unused.Approvals {
		problems = append(problems, rule.Problem("the approval of %s %s: no such step waited, or another is closer", rule.Target, verdict))
	}
	return problems
}

// Totals counts the cases of some files. A file that has problems of its own is one more that is broken.
type Totals struct{ Passed, Failed, Broken int }

// Count adds up results.
func Count(files []*FileResult) (t Totals) {
	for _, file := range files {
		if file.Problems != nil {
			t.Broken++
		}
		for _, c := range file.Cases {
			switch {
			case c.Passed():
				t.Passed++
			case c.Failures != nil:
				t.Failed++
			default:
				t.Broken++
			}
		}
	}
	return t
}

func (t Totals) String() string {
	text := fmt.Sprintf("%d passed", t.Passed)
	if t.Failed > 0 {
		text += fmt.Sprintf(", %d failed", t.Failed)
	}
	if t.Broken > 0 {
		text += fmt.Sprintf(", %d with errors", t.Broken)
	}
	return text
}
