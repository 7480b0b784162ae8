package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/spf13/cobra"

	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
	"github.com/tiphys-io/tiphys/internal/cli/steps"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/clientedit"
	"github.com/tiphys-io/tiphys/workflow/validate"
)

type retryOptions struct {
	cluster clusterFlags
	launch  launch

	steps                      []string
	nodeSelector               string
	restartSuccessful, refresh bool
	file                       string
	// replacement is the workflow in file.
	replacement *manifestfile.Document
}

func newRetryCommand() *cobra.Command {
	var opts retryOptions
	cmd := &cobra.Command{
		Use:   "retry NAME...|--all|-l SELECTOR",
		Short: "Run again the steps that failed",
		Long: `Run again the steps of a finished workflow that failed, and all that follows them.
The workflow keeps its name, and the steps that succeeded keep their results.
The pods of the steps that run again are deleted, and their logs with them.
An archived workflow that has been deleted is created again, with a new UID.`,
		Example: `  tiphys retry nightly --watch
  tiphys retry nightly -p region=eu
  tiphys retry nightly --file nightly.yaml
  tiphys retry nightly --step build`,
		Args:              opts.checkArgs,
		PreRunE:           opts.readFiles,
		ValidArgsFunction: completeWorkflows(&opts.cluster, workflow.Phase.Finished),
		RunE:              opts.cluster.with(opts.run),
	}
	opts.cluster.addFlags(cmd)
	opts.cluster.addArchiveFlags(cmd)
	opts.launch.addFlags(cmd)
	flags := cmd.Flags()
	flags.StringVar(&opts.file, "file", "", "take the spec from this mended file; parameters keep the values that they ran with")
	flags.BoolVar(&opts.refresh, "refresh", false, "take WorkflowTemplates as they are now, not as they were at the start")
	flags.StringArrayVar(&opts.steps, "step", nil, "also run this step again, even if it succeeded (repeatable)")
	flags.StringVar(&opts.nodeSelector, nodeSelectorFlag, "", "also run again the nodes that match, as in templateName=build")
	flags.BoolVar(&opts.restartSuccessful, "restart-successful", false, "let --"+nodeSelectorFlag+" take nodes that succeeded")
	completeFlag(cmd, "step", completeSteps(&opts.cluster, steps.Names))
	return cmd
}

func (o *retryOptions) checkArgs(cmd *cobra.Command, names []string) error {
	if o.restartSuccessful && o.nodeSelector == "" && len(o.steps) == 0 {
		return errors.New("--restart-successful needs --step or --" + nodeSelectorFlag + "; resubmit runs everything again")
	}
	return o.cluster.checkSelection(cmd, names)
}

func (o *retryOptions) readFiles(cmd *cobra.Command, _ []string) error {
	switch err := o.launch.parse(); {
	case err != nil && o.launch.file != "" && o.file == "":
		return fmt.Errorf("%w\n-f takes parameters, and --file a mended workflow", err)
	case err != nil || o.file == "":
		return err
	}
	documents, _, err := readWorkflows(cmd, o.file)
	if err != nil {
		return err
	}
	o.replacement = &documents[0]
	if len(documents) > 1 {
		return documents[1].Problem("", "this is a second workflow, and --file takes one")
	}
	return nil
}

func (o *retryOptions) run(b *batch, names []string) {
	for _, summary := range b.summaries(names) {
		restarts := len(o.steps) > 0 || o.nodeSelector != ""
		if phase := summary.Status.Phase; len(names) == 0 && !phase.Unsuccessful() && (!restarts || !phase.Finished()) {
			continue
		}
		plan := func(wf *workflow.Workflow) (*workflow.Workflow, []string, error) { return o.plan(b, wf) }
		if stored, err := b.steering().Retry(b.ctx, summary, plan); b.checkFor(summary, err) {
			o.launch.add(b, stored, "retried")
		}
	}
	o.launch.finish(b, len(names) != 1)
}

// plan returns the workflow to store, and the pods to delete.
func (o *retryOptions) plan(b *batch, wf *workflow.Workflow) (next *workflow.Workflow, pods []string, err error) {
	options := clientedit.RetryOptions{Parameters: byName(o.launch.parameters), Rejected: true}
	if options.RestartIDs, err = o.restarts(wf); err != nil {
		return nil, nil, err
	}
	switch phase := wf.Status.Phase; {
	case wf.DeletionTimestamp != nil:
		return nil, nil, errors.New("the workflow is being deleted; resubmit starts a copy")
	case !phase.Finished():
		return nil, nil, fmt.Errorf("the workflow has not finished; to end it: %s", b.hints.Command("stop", wf, "--wait"))
	case phase == workflow.Succeeded && len(options.RestartIDs) == 0:
		return nil, nil, errors.New("the workflow succeeded; --step runs a part of it again, and resubmit all of it")
	}
	o.launch.noteMisspelled(b.printer, wf.EffectiveSpec().Arguments.Parameters)
	if next, pods, err = clientedit.Retry(wf, options, time.Now()); err != nil {
		return nil, nil, err
	}
	if o.refresh || o.replacement != nil {
		next.Status.StoredSpec, next.Status.StoredTemplates = nil, nil
	}
	if o.replacement != nil {
		err = replaceSpec(b, next, o.replacement, byName(o.launch.parameters))
	}
	return next, pods, err
}

// restarts returns the IDs of the nodes that the flags ask for.
func (o *retryOptions) restarts(wf *workflow.Workflow) (ids []string, err error) {
	var nodes []*workflow.Node
	if o.nodeSelector != "" {
		if nodes, err = clientedit.Select(wf.Status.Nodes, o.nodeSelector); err != nil {
			return nil, err
		} else if len(nodes) == 0 {
			return nil, fmt.Errorf("no node matches %q", o.nodeSelector)
		}
	}
	for _, node := range nodes {
		if node.Phase == workflow.Succeeded && !o.restartSuccessful {
			return nil, fmt.Errorf("step %s succeeded; add --restart-successful to run it again", steps.ShortName(wf, node))
		}
	}
	for _, step := range o.steps {
		found, err := steps.Find(wf, step)
		if err != nil {
			return nil, err
		}
		nodes = append(nodes, found...)
	}
	for _, node := range nodes {
		ids = append(ids, node.ID)
	}
	return ids, nil
}

// replaceSpec replaces the fields of the spec that a file sets. The others may have come from flags or from the
// controller's defaults, and stay. So do the entrypoint and the arguments, which the kept nodes were made from.
func replaceSpec(b *batch, wf *workflow.Workflow, document *manifestfile.Document, given map[string]string) error {
	verdict := manifestfile.NewSet(nil).Check(document)
	if verdict.Workflow == nil || verdict.Unknown != nil {
		return verdict.Faults()[0]
	}
	file, old := verdict.Workflow.Spec, wf.Spec
	var fields, replacements map[string]json.RawMessage
	wf.Spec = workflow.Spec{}
	if err := errors.Join(convertJSON(old, &fields), convertJSON(file, &replacements)); err != nil {
		return err
	}
	maps.Copy(fields, replacements)
	if err := convertJSON(fields, &wf.Spec); err != nil {
		return err
	}
	wf.Spec.Arguments, wf.Spec.Suspend, wf.Spec.Shutdown = old.Arguments, old.Suspend, ""
	if len(wf.Status.Nodes) > 0 {
		wf.Spec.Entrypoint = old.Entrypoint
	}
	for _, parameter := range file.Arguments.Parameters {
		_, isGiven := given[parameter.Name]
		switch kept := workflow.FindParameter(old.Arguments.Parameters, parameter.Name); {
		case kept == nil:
			wf.Spec.Arguments.Parameters = append(wf.Spec.Arguments.Parameters, parameter)
		case !isGiven && kept.Value != nil && parameter.Value != nil && *kept.Value != *parameter.Value:
			b.note(fmt.Sprintf("note: parameter %s stays %.80q, as it ran; -p changes it", kept.Name, *kept.Value))
		}
	}
	if problems := validate.Review(wf, nil, templateResources(b.finder, wf.Namespace)).Problems; problems != nil {
		if first := problems[0]; first.In.Name == "" {
			return document.Problem(first.Field, "%s", first.Message)
		}
		return problems
	}
	return nil
}

func convertJSON[From, To any](from From, to *To) error {
	data, err := json.Marshal(from)
	if err != nil {
		return err
	}
	return json.Unmarshal(data, to)
}
