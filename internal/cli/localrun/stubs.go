//go:build linux

package localrun

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/internal/cli/stub"
	"github.com/tiphys-io/tiphys/internal/localcluster/standin"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
	"github.com/tiphys-io/tiphys/workflow/nodename"
)

// playStub saves a stub's artifacts where the step would have, and fills in its outcome. A stub takes no time.
func (d *Decider) playStub(ctx context.Context, wf *workflow.Workflow, node *workflow.Node, given *stub.Outcome, b *begun) error {
	b.mark = markStubbed
	c := call{template: wf.TemplateOf(node)}
	if c.template == nil {
		return given.Problem("cannot find the template of %s", node.DisplayName)
	}
	if outer := wf.Status.Nodes[node.BoundaryID]; outer != nil && !node.IsHook() {
		path := nodename.PathOf(wf.Name, node.Name)
		c.caller, c.step = wf.TemplateOf(outer), &workflow.Step{Name: path[len(path)-1].Step}
	}
	if err := c.checkStub(wf, given, false); err != nil {
		return err
	}
	outcome := outcomeOf(given, c.template)
	outcome.Daemon = isDaemon(wf, node)
	var contents []string
	for _, output := range b.Outputs {
		content, ok := given.Artifacts[output.Name]
		if !ok {
			if succeeds(given) && !output.Optional { // It may go only to other stubs, which need no content.
				d.promise(&output, given.Problem("the stub of %s lacks the artifact %q", node.DisplayName, output.Name))
				outcome.Outputs.Artifacts = append(outcome.Outputs.Artifacts, workflow.Artifact{Name: output.Name})
			}
			continue
		}
		digest, err := d.store.saveStubbed(ctx, wf, &output, content)
		if err != nil {
			return given.Problem("artifact %q of %s: %v", output.Name, node.DisplayName, err)
		}
		contents = append(contents, digest)
		outcome.Outputs.Artifacts = append(outcome.Outputs.Artifacts, workflow.Artifact{Name: output.Name})
	}
	b.outcome, b.token = outcome, standin.Digest(outcome, contents)
	return nil
}

func succeeds(o *stub.Outcome) bool { return o.ExitCode == 0 && o.Error == "" }

// promise notes an artifact that a stub reports as saved, and is not.
func (d *Decider) promise(a *workflow.Artifact, why error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	lazymap.Set(&d.promised, a.Key(), why)
}

// checkInputs refuses a step that is to run with such an artifact.
func (d *Decider) checkInputs(node *workflow.Node) error {
	for i := 0; node.Inputs != nil && i < len(node.Inputs.Artifacts); i++ {
		if why := d.promised[node.Inputs.Artifacts[i].Key()]; why != nil {
			return fmt.Errorf("%w, which %s reads", why, node.DisplayName)
		}
	}
	return nil
}

// outcomeOf leaves out the artifacts. As the executor does, it drops a value's last newline.
func outcomeOf(given *stub.Outcome, template *workflow.Template) *standin.Outcome {
	if given.Error != "" {
		return &standin.Outcome{Phase: workflow.Error, Message: given.Error}
	}
	outcome := &standin.Outcome{Phase: workflow.Succeeded, ExitCode: int32(given.ExitCode), Message: given.Message}
	values := map[string]string{}
	if given.ExitCode != 0 {
		outcome.Phase = workflow.Failed
	} else {
		for _, name := range requiredParameters(template) {
			values[name] = stub.Placeholder
		}
	}
	maps.Copy(values, given.Outputs)
	for _, name := range slices.Sorted(maps.Keys(values)) {
		value := workflow.Text(strings.TrimSuffix(values[name], "\n"))
		outcome.Outputs.Parameters = append(outcome.Outputs.Parameters, workflow.Parameter{Name: name, Value: &value})
	}
	if given.Result != nil {
		outcome.Outputs.Result = new(strings.TrimSuffix(*given.Result, "\n"))
	}
	return outcome
}

// requiredParameters names the outputs that a step's pod must report.
func requiredParameters(template *workflow.Template) (names []string) {
	for _, declared := range template.Outputs.Parameters {
		if comesFromPod(&declared) && declared.Value == nil && declared.Default == nil && declared.ValueFrom.Default == nil {
			names = append(names, declared.Name)
		}
	}
	return names
}

// checkStub refuses a stub that gives an output which the step lacks, or that succeeds without one which is read.
// That goes for artifacts only if it is known that no stub stands in for what reads them.
func (c call) checkStub(wf *workflow.Workflow, given *stub.Outcome, readersRun bool) error {
	if err := given.Check(c.template); err != nil || !succeeds(given) || c.caller == nil {
		return err
	}
	var fields, flags []string
	require := func(has, global bool, field, flag string) {
		if !has && (global || engine.MayRead(wf, c.caller, c.step.Name, field)) {
			fields, flags = append(fields, field), append(flags, fmt.Sprintf("--stub %s:%s", c.step.Name, flag))
		}
	}
	require(given.Result != nil, false, "outputs.result", "result=VALUE")
	for _, name := range requiredParameters(c.template) {
		_, has := given.Outputs[name]
		global := workflow.FindParameter(c.template.Outputs.Parameters, name).GlobalName != ""
		require(has, global, "outputs.parameters."+name, name+"=VALUE")
	}
	for _, declared := range c.template.Outputs.Artifacts {
		_, has := given.Artifacts[declared.Name]
		require(has || declared.Optional || !readersRun, false, "outputs.artifacts."+declared.Name, declared.Name+"=PATH")
	}
	if fields != nil {
		return given.Problem("the stub of %s lacks %s, which the workflow reads; add it there, or as in %s",
			c.step.Name, strings.Join(fields, " and "), strings.Join(flags, " "))
	}
	return nil
}
