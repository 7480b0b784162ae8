// Package stub reads stubs, which stand in for steps, and approvals that are given beforehand, and finds the one that
// applies to a node. `tiphys test` and `tiphys run` share their format. It runs nothing.
package stub

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/tiphys-io/tiphys/internal/base/nearmiss"
	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/clientedit"
)

// An Outcome is how one run of a step ends. The zero value succeeds at once, with no outputs.
type Outcome struct {
	manifestfile.Place
	ExitCode int
	// Message is what the step leaves in its termination log.
	Message string
	// Error, if set, is the message with which the step ends in Error, as if its pod were lost.
	Error     string
	Result    *string
	Outputs   map[string]string
	Artifacts map[string]Content
	Takes     time.Duration
}

// Content is that of an artifact: the file or directory at Path, or else Text.
type Content struct{ Text, Path string }

// A Decision ends one run of a suspend step.
type Decision struct {
	manifestfile.Place
	Reject  bool
	Message string
	Outputs map[string]string
	// After is how long the step waits first.
	After time.Duration
}

// Edit returns the decision as clientedit.Decide takes it.
func (d *Decision) Edit() clientedit.NodeEdit {
	edit := clientedit.NodeEdit{Phase: workflow.Succeeded, Message: d.Message, Outputs: d.Outputs}
	if d.Reject {
		edit.Phase = workflow.Failed
		if edit.Message == "" {
			edit.Message = "rejected"
		}
	}
	return edit
}

// A Set is the stubs and the approvals of a file or of a case.
type Set struct {
	Stubs     []*Rule[Outcome]
	Approvals []*Rule[Decision]
}

// Fields returns the readers of the keys stubs and approvals, which add to the set.
func (s *Set) Fields() manifestfile.Fields {
	return manifestfile.Fields{
		"stubs":     func(v manifestfile.Value) { s.Stubs = append(s.Stubs, readRules(v, readOutcome)...) },
		"approvals": func(v manifestfile.Value) { s.Approvals = append(s.Approvals, readRules(v, readDecision)...) },
	}
}

// ReadFile reads a file that has only stubs and approvals or, of a file of tests, those that its cases share.
func ReadFile(path string) (*Set, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return nil, manifestfile.Problem{File: path, Message: "want a file of stubs, not a directory"}
	}
	documents, problems := manifestfile.Read(strings.NewReader(""), path)
	set := &Set{}
	for i := range documents {
		fields, value := set.Fields(), documents[i].Value(&problems)
		if documents[i].IsTest() && value.IsMap() {
			for key := range value.Entries() {
				if fields[key] == nil {
					fields[key] = func(manifestfile.Value) {}
				}
			}
		}
		value.Read(fields)
	}
	switch {
	case problems != nil:
		return nil, problems
	case len(set.Stubs)+len(set.Approvals) == 0:
		return nil, manifestfile.Problem{File: path, Message: "the file has no stubs and no approvals"}
	}
	return set, nil
}

func readRules[T any](v manifestfile.Value, read func(manifestfile.Value) T) (rules []*Rule[T]) {
	for name, value := range v.Entries() {
		rule := &Rule[T]{Place: value.Place, Target: ReadTarget(name, value)}
		for _, run := range value.Items() {
			rule.Runs = append(rule.Runs, read(run))
		}
		if len(rule.Runs) == 0 {
			value.Fail("the list is empty; want an entry for each attempt")
		}
		rules = append(rules, rule)
	}
	return rules
}

func readOutcome(v manifestfile.Value) Outcome {
	o := Outcome{Place: v.Place}
	v.Read(manifestfile.Fields{
		"exitCode":  func(v manifestfile.Value) { o.ExitCode = v.Int(255) },
		"message":   func(v manifestfile.Value) { o.Message = v.Text() },
		"result":    func(v manifestfile.Value) { o.Result = new(v.TextOrJSON()) },
		"outputs":   func(v manifestfile.Value) { o.Outputs = readOutputs(v) },
		"artifacts": func(v manifestfile.Value) { o.Artifacts = readArtifacts(v) },
		"takes":     func(v manifestfile.Value) { o.Takes = v.Duration() },
		"error": func(v manifestfile.Value) {
			if o.Error = v.Text(); o.Error == "" {
				v.Fail("want the error's message")
			}
		},
	})
	if o.Error != "" && (o.ExitCode != 0 || o.Message != "" || o.Result != nil || o.Outputs != nil || o.Artifacts != nil) {
		v.Fail("a step that ends in an error has no exit code, other message or outputs")
	}
	return o
}

func readOutputs(v manifestfile.Value) map[string]string {
	outputs := map[string]string{}
	for _, parameter := range v.Parameters() {
		outputs[parameter.Name] = parameter.Value
	}
	return outputs
}

func readArtifacts(v manifestfile.Value) map[string]Content {
	artifacts := map[string]Content{}
	for name, value := range v.Entries() {
		var content Content
		if value.IsMap() {
			value.Read(manifestfile.Fields{"file": func(v manifestfile.Value) { content.Path = ReadPath(v) }})
		} else {
			content.Text = value.Text()
		}
		artifacts[name] = content
	}
	return artifacts
}

// ReadPath returns a path that exists. A relative one starts at the directory of the file that it is written in.
func ReadPath(v manifestfile.Value) string {
	path := v.Text()
	if !filepath.IsAbs(path) {
		path = filepath.Join(filepath.Dir(v.File), path)
	}
	if _, err := os.Stat(path); err != nil {
		v.Fail("%s", strings.TrimPrefix(err.Error(), "stat "))
	}
	return path
}

func readDecision(v manifestfile.Value) Decision {
	d := Decision{Place: v.Place}
	decide := func(v manifestfile.Value) { d.Reject = v.OneOf("approve", "reject") == "reject" }
	if !v.IsMap() {
		decide(v)
		return d
	}
	v.Read(manifestfile.Fields{
		"decision": decide,
		"message":  func(v manifestfile.Value) { d.Message = v.Text() },
		"outputs":  func(v manifestfile.Value) { d.Outputs = readOutputs(v) },
		"after":    func(v manifestfile.Value) { d.After = v.Duration() },
	})
	return d
}

// Check refuses an outcome that gives an output which the step's template does not take from its pod.
func (o *Outcome) Check(t *workflow.Template) error {
	var parameters, artifacts []string
	for _, parameter := range t.Outputs.Parameters {
		if parameter.Value == nil {
			parameters = append(parameters, parameter.Name)
		}
	}
	for _, artifact := range t.Outputs.Artifacts {
		artifacts = append(artifacts, artifact.Name)
	}
	if err := o.checkNames(t, "output parameter", slices.Sorted(maps.Keys(o.Outputs)), parameters); err != nil {
		return err
	}
	return o.checkNames(t, "output artifact", slices.Sorted(maps.Keys(o.Artifacts)), artifacts)
}

func (o *Outcome) checkNames(t *workflow.Template, kind string, given, declared []string) error {
	for _, name := range given {
		if !slices.Contains(declared, name) {
			return o.Problem("template %q has no %s %q to stub%s", t.Name, kind, name, Choices(name, declared))
		}
	}
	return nil
}

// Choices returns the end of a message about a name that is not among the others: the nearest of them, or the first few.
func Choices(name string, others []string) string {
	const shown = 12
	switch hint := nearmiss.Hint(name, slices.Values(others)); {
	case hint != "" || len(others) == 0:
		return hint
	case len(others) == 1:
		return "; there is only " + others[0]
	case len(others) > shown:
		return fmt.Sprintf("; there are %s and %d more", strings.Join(others[:shown], ", "), len(others)-shown)
	}
	return "; there are " + strings.Join(others, ", ")
}

// Placeholder is the value of an output that no stub gives and nothing reads.
const Placeholder = "<not stubbed>"
