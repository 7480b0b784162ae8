package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/clientedit"
	"github.com/tiphys-io/tiphys/workflow/validate"
)

// The values of --dry-run.
const (
	dryRunNone   = "none"
	dryRunClient = "client"
	dryRunServer = "server"
)

type submitOptions struct {
	cluster clusterFlags
	launch  launch
	config  controllerConfig

	customization customization
	from, dryRun  string
	validate      bool

	// files are all the documents at the paths, of any kind.
	files []manifestfile.Document
	// defaults is set by prepare.
	defaults clusterDefaults
}

func newSubmitCommand() *cobra.Command {
	var opts submitOptions
	cmd := &cobra.Command{
		Use:        "submit FILE|DIR|-...|--from KIND/NAME",
		Short:      "Start workflows on a cluster",
		SuggestFor: []string{"create", "apply", "start"},
		Long: `Start the workflows in the files, or one from a WorkflowTemplate, a
ClusterWorkflowTemplate or a CronWorkflow of the cluster. All are checked first,
with the controller's workflowDefaults, and none is started if the controller
would refuse any. A fault that a run may never meet is only a warning.`,
		Example: `  tiphys submit examples/dag.yaml --watch
  tiphys submit examples/hello.yaml -p who=Argonauts --log
  tiphys submit --from workflowtemplate/build --parameter-file values.yaml
  tiphys submit --from cronworkflow/backup --wait
  tiphys submit --from cronworkflow/backup --scheduled-time 2025-01-31T04:30
  tiphys submit examples/hello.yaml --dry-run=server -o yaml`,
		Args: opts.checkArgs,
		RunE: opts.run,
	}
	opts.cluster.connection.addFlags(cmd)
	opts.launch.addFlags(cmd)
	opts.config.addFlags(cmd)
	flags := cmd.Flags()
	flags.StringVar(&opts.from, "from", "", "start workflowtemplate/NAME, clusterworkflowtemplate/NAME or cronworkflow/NAME")
	opts.customization.addFlags(cmd)
	flags.BoolVar(&opts.validate, "validate", true, "refuse a workflow that has problems; if false, only name them")
	flags.StringVar(&opts.dryRun, "dry-run", dryRunNone,
		"start nothing: client only checks, and server also has the API server judge")
	flags.Lookup("dry-run").NoOptDefVal = dryRunClient
	completeValues(cmd, "dry-run", dryRunNone, dryRunClient, dryRunServer)
	completeFlag(cmd, "from", completeOrigins(&opts.cluster))
	return cmd
}

func (o *submitOptions) checkArgs(_ *cobra.Command, paths []string) error {
	switch {
	case len(paths) == 0 && o.from == "" && o.launch.file != "":
		return fmt.Errorf("-f names a file of parameters; to start a workflow: %s submit %s",
			display.Program(), display.ShellQuote(o.launch.file))
	case len(paths) == 0 && o.from == "":
		return errors.New(`name a file, a directory or "-" for standard input, or give --from`)
	case o.dryRun == dryRunClient && slices.Contains(paths, dryRunServer):
		return errors.New("write --dry-run=server, with the equals sign")
	case len(paths) > 0 && o.from != "":
		return errors.New("give either files or --from")
	case !slices.Contains([]string{dryRunNone, dryRunClient, dryRunServer}, o.dryRun):
		return fmt.Errorf("--dry-run=%s: want none, client or server", o.dryRun)
	case o.dryRun != dryRunNone && o.launch.follows():
		return errors.New("a dry run starts nothing to wait for, watch or log")
	}
	return nil
}

func (o *submitOptions) run(cmd *cobra.Command, paths []string) (err error) {
	if err := o.launch.parse(); err != nil {
		return err
	}
	b := o.cluster.offline(cmd)
	if o.dryRun != dryRunClient || o.from != "" {
		if b, err = o.cluster.connect(cmd); err != nil {
			return err
		}
	}
	var documents []manifestfile.Document
	if o.from != "" {
		documents = make([]manifestfile.Document, 1)
		documents[0], err = o.workflowFrom(b)
	} else {
		documents, o.files, err = readWorkflows(cmd, paths...)
	}
	if err != nil {
		return err
	}
	if o.customization.name != "" && len(documents) > 1 {
		return fmt.Errorf("--name is for one workflow, and the files hold %d", len(documents))
	}
	prepared, err := o.prepare(b, documents)
	if err != nil {
		return err
	}
	for _, stored := range prepared {
		o.create(b, stored)
	}
	interactive := !o.launch.follows() && o.launch.output == "" && display.IsTerminal(cmd.OutOrStdout())
	if started := o.launch.started; len(started) == 1 && o.dryRun == dryRunNone && interactive {
		b.note("To follow it: " + b.hints.Command("watch", started[0].Summary))
	}
	o.launch.finish(b, len(prepared) > 1)
	return b.result()
}

// prepare applies the flags to each workflow and checks it. It returns the problems of all at once.
func (o *submitOptions) prepare(b *batch, documents []manifestfile.Document) ([]*client.Stored, error) {
	o.defaults = clusterDefaults{batch: b}
	defaults := &o.defaults
	if b.core != nil {
		defaults.controller, defaults.unread = o.config.read(b)
	}
	var problems manifestfile.Problems
	prepared := make([]*client.Stored, len(documents))
	for i := range documents {
		d := &documents[i]
		if asked := o.cluster.namespace; asked != "" && d.Namespace != "" && d.Namespace != asked {
			problems = append(problems, d.Problem("metadata.namespace", "is %q, but -n names %q", d.Namespace, asked))
		}
		if err := o.customization.apply(d); err != nil {
			return nil, err
		}
		var faults manifestfile.Problems
		prepared[i], faults = o.check(b, d)
		problems = append(problems, faults...)
	}
	if len(problems) > 0 {
		if defaults.unread != nil {
			const advice = "if they supply what is missing, pass --validate=false"
			b.note(fmt.Sprintf("note: workflowDefaults were not applied: %v; %s", defaults.unread, advice))
		}
		return nil, problems
	}
	return prepared, nil
}

// readWorkflows returns the workflows at the paths, and all the documents there. It notes each one that it skips.
func readWorkflows(cmd *cobra.Command, paths ...string) (workflows, documents []manifestfile.Document, err error) {
	documents, problems := manifestfile.Read(cmd.InOrStdin(), paths...)
	if problems != nil {
		return nil, nil, problems
	}
	for i := range documents {
		switch d := &documents[i]; {
		case d.IsTemplate() || d.Kind == workflow.CronKind:
			note(cmd.ErrOrStderr(),
				d.Problem("", "skipped %s %s, which kubectl apply stores and submit --from starts", d.Kind, d.Name))
		case d.IsArgo():
			workflows = append(workflows, *d)
		default:
			noteSkipped(cmd.ErrOrStderr(), d)
		}
	}
	if workflows == nil {
		return nil, nil, fmt.Errorf("no workflow found in %s", paths[0])
	}
	return workflows, documents, nil
}

// check returns what to submit, unless there are problems. With no cluster, the defaults are those among the files.
func (o *submitOptions) check(b *batch, d *manifestfile.Document) (*client.Stored, manifestfile.Problems) {
	set := manifestfile.NewSet(nil)
	set.Overrides = o.launch.parameters
	namespace := cmp.Or(d.Namespace, b.namespace)
	var problems, ofNamespace manifestfile.Problems
	if b.workflows != nil {
		set.Elsewhere = templateResources(b.finder, namespace)
		set.Defaults, ofNamespace = o.defaults.of(d, namespace)
	} else {
		set.Defaults, problems = manifestfile.FindControllerConfig(o.files, d, o.config.name).WorkflowDefaults()
		set.Defaults, ofNamespace = manifestfile.NamespaceDefaults(o.files, d, namespace, set.Defaults)
	}
	problems = append(problems, ofNamespace...)
	verdict := set.Check(d)
	problems = append(problems, verdict.Faults()...)
	if verdict.Workflow == nil {
		return nil, problems
	}
	warn(b.cmd.ErrOrStderr(), verdict)
	wf := verdict.Workflow
	wf.Namespace = namespace
	written, _, _ := validate.Decode(d.JSON)
	declared := written.Spec.Arguments.Parameters
	if ref := wf.Spec.WorkflowTemplateRef; ref != nil && ref.Name != "" && set.Elsewhere != nil {
		if resource, _ := set.Elsewhere(*ref); resource != nil { // Its absence is among the problems.
			declared = append(declared, resource.Spec.Arguments.Parameters...)
		}
	}
	o.launch.noteMisspelled(b.printer, declared)
	if !o.validate {
		for _, problem := range problems {
			note(b.cmd.ErrOrStderr(), problem)
		}
		problems = nil
	}
	return &client.Stored{JSON: verdict.Manifest, Summary: wf}, problems
}

func (o *submitOptions) create(b *batch, prepared *client.Stored) {
	if o.dryRun == dryRunClient {
		o.launch.add(b, prepared, "created (dry run)")
		return
	}
	manifest, err := client.WithLabels(prepared.JSON, func(labels *map[string]string) { clientedit.SetCreator(labels, b.user()) })
	if !b.check(err) {
		return
	}
	stored, err := b.objects(prepared.Summary).Submit(b.ctx, manifest, o.dryRun == dryRunServer)
	if apierrors.IsAlreadyExists(err) {
		err = fmt.Errorf("%w; delete it, or submit with --generate-name %s-", err, prepared.Summary.Name)
	}
	switch {
	case !b.check(err):
	case o.dryRun == dryRunServer:
		o.launch.add(b, stored, "created (server dry run)")
	default:
		o.launch.add(b, stored, "created")
	}
}
