//go:build linux

package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/cli/localrun"
	"github.com/tiphys-io/tiphys/internal/localcluster"
	"github.com/tiphys-io/tiphys/internal/localcluster/sandbox"
	"github.com/tiphys-io/tiphys/workflow"
)

type runOptions struct {
	confinement
	parameterFlags
	from, entrypoint string
	scheduledTime    timeFlag
	artifacts        []string
	standIns         localrun.Flags
	resume, wait     bool
	retry            bool
	keep             resource.QuantityValue
	output           string
	configMap        string
}

func newRunCommand() *cobra.Command {
	opts := runOptions{keep: resource.QuantityValue{Quantity: resource.MustParse("2Gi")}}
	cmd := &cobra.Command{
		Use:   "run FILE|DIR|-...",
		Short: "Run a workflow on this machine, with no cluster",
		Long: `Run the Workflow, CronWorkflow or WorkflowTemplate at the first path on a throwaway
local cluster, show its progress and its steps' output, and exit 0 only if it
succeeds. The WorkflowTemplates, ClusterWorkflowTemplates, ConfigMaps, Secrets,
PersistentVolumeClaims, service accounts and roles at all the paths are created
first, and if the controller's config map is there, its workflowDefaults apply.
A workflow with a cleanup on deletion is deleted at its end, or at the first Ctrl-C.

This machine's programs stand in for every image, unless you pass --pull.

An approval that no flag answers is asked for on the terminal, and with none ends
the run. A run that fails is kept, so that after a mend --retry runs only the
steps that failed or changed, and those after them.`,
		Example: `  tiphys run examples/dag.yaml
  tiphys run -p who=Argonauts examples/hello.yaml
  tiphys run --pull examples/hello.yaml
  tiphys run examples/etl --scheduled-time 2026-03-01T02:00 --approve review:table=production
  tiphys run examples/etl/library.yaml --entrypoint total -p port=Lemnos --artifact rows=cargo.csv
  tiphys run nightly.yaml templates/ --stub train:model=v7
  tiphys run nightly.yaml templates/ --retry
  tiphys run -o json examples/dag.yaml | jq .status.phase`,
		Args: somePaths,
		RunE: opts.run,
	}
	opts.addFlags(cmd)
	return cmd
}

func (o *runOptions) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	o.parameterFlags.addFlags(cmd)
	o.confinement.addFlags(cmd)
	addConfigMapFlag(cmd, &o.configMap)
	flags.StringVarP(&o.output, "output", "o", "", "json prints the final Workflow on stdout, and all else on stderr")
	flags.StringVar(&o.from, "from", "", "run this one of the files' objects, as in workflowtemplate/NAME or cronworkflow/NAME")
	flags.StringVar(&o.entrypoint, "entrypoint", "", "the template to begin with, which takes its inputs from -p and --artifact")
	flags.Var(&o.scheduledTime, "scheduled-time",
		"set workflow.scheduledTime, as in 2030-01-31T04:30:00Z; a CronWorkflow's may leave out the zone")
	flags.StringArrayVar(&o.artifacts, "artifact", nil, "take an input artifact from a file or a directory, as NAME=PATH (repeatable)")
	flags.StringArrayVar(&o.standIns.Stubs, "stub", nil,
		"let STEP succeed without running, or give it an output, as STEP:NAME=VALUE (repeatable)")
	flags.StringArrayVar(&o.standIns.Files, "stubs", nil, "read stubs and approvals from a file, such as one of tests (repeatable)")
	flags.StringArrayVar(&o.standIns.Approvals, "approve", nil,
		"approve the suspend step STEP, or supply an output, as STEP:NAME=VALUE (repeatable)")
	flags.StringArrayVar(&o.standIns.Rejections, "reject", nil, "reject the suspend step STEP (repeatable)")
	flags.BoolVar(&o.resume, "resume", false, "let a workflow that starts suspended go on")
	flags.BoolVar(&o.wait, "wait", false, "wait for approve or resume in another shell, in place of asking or ending")
	flags.BoolVar(&o.retry, "retry", false, "reuse the steps that succeeded in the last run, which failed, unless they have changed")
	flags.StringArrayVar(&o.standIns.Rerun, "rerun", nil, "as --retry, and run this step again in any case (repeatable)")
	flags.Var(&o.keep, "keep", "the most that failed runs may take together in the cache directory; 0 keeps none")
}

func (o *runOptions) run(cmd *cobra.Command, paths []string) error {
	if o.output != "" && o.output != "json" {
		return fmt.Errorf("--output %q: the only format is json", o.output)
	} else if o.keep.Sign() < 0 {
		return fmt.Errorf("--keep %s: want a size such as 10Gi, or 0", &o.keep)
	}
	if err := o.parse(); err != nil {
		return err
	}
	s, err := o.readSubmission(cmd, paths)
	if err != nil {
		return err
	}
	k, err := o.newKeeper(s, cmd.ErrOrStderr())
	if err != nil {
		return err
	}

	ctx, giveUp := context.WithCancelCause(cmd.Context())
	defer giveUp(nil)
	interrupted, interrupt := context.WithCancelCause(ctx)
	defer interrupt(nil)
	out := cmd.OutOrStdout()
	if o.output != "" {
		out = cmd.ErrOrStderr()
	}
	console := display.NewConsole(out, func(err error) { interrupt(writeFailure(err)) })
	e := o.newExecution(s, console, terminalOf(cmd, paths))
	stopCatching := catchSignals(interrupt, giveUp)
	end, err := o.runInTempDir(ctx, interrupted, interrupt, e, k, cmd.ErrOrStderr())
	stopCatching() // Nothing is left to clean up, and a signal must be able to end a write to a full pipe.
	if end == nil {
		if console.Live {
			console.Close()
		}
		return err
	}
	return causeOr(interrupted, o.report(cmd, e, end, err))
}

// An ending is a workflow's last state, and what to do next if the run has not succeeded.
type ending struct {
	wf     *workflow.Workflow
	advice []string
}

func (o *runOptions) report(cmd *cobra.Command, e *execution, end *ending, err error) error {
	wf := e.decider.Marked(end.wf)
	lines := append([]string{""}, display.Tree(wf, time.Now(), e.console.Style)...)
	if summary := e.decider.Summary(); summary != "" {
		lines[len(lines)-1] += " (" + summary + ")"
	}
	e.console.Print(lines...)
	if o.output != "" {
		err = errors.Join(err, printJSON(cmd.OutOrStdout(), wf))
	}
	if err != nil {
		printError(cmd, err)
	}
	for _, line := range end.advice {
		cmd.PrintErrln(line)
	}
	if err != nil || wf.Status.Phase != workflow.Succeeded {
		return errReported
	}
	return nil
}

// terminalOf returns where a person can be asked a question, or nil.
func terminalOf(cmd *cobra.Command, paths []string) io.ReadWriter {
	type terminal struct {
		io.Reader
		io.Writer
	}
	in, _ := cmd.InOrStdin().(*os.File)
	for _, out := range []io.Writer{cmd.ErrOrStderr(), cmd.OutOrStdout()} {
		if !display.IsTerminal(out) {
			continue
		}
		if slices.Contains(paths, standardStream) {
			in, _ = os.Open("/dev/tty") // It stays open until the process ends.
		}
		if in != nil && display.IsTerminal(in) {
			return terminal{in, out}
		}
	}
	return nil
}

func writeFailure(err error) error {
	if errors.Is(err, syscall.EPIPE) {
		return interruption{syscall.SIGPIPE}
	}
	return err
}

func printJSON(out io.Writer, wf *workflow.Workflow) error {
	wf.ManagedFields = nil
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(wf)
}

// runInTempDir leaves no process, however it returns, and no file but a failed run that it keeps.
func (o *runOptions) runInTempDir(ctx, interrupted context.Context, interrupt context.CancelCauseFunc,
	e *execution, k *keeper, notes io.Writer,
) (_ *ending, err error) {
	console := e.console
	notice, err := o.decide(sandbox.Check())
	if err != nil {
		return nil, causeOr(interrupted, err)
	}
	_, _ = fmt.Fprintln(notes, notice)
	opts := localcluster.Options{
		Unconfined: o.unconfined, WholeLogs: true,
		Restore: k.snapshot(), Decider: e.decider.Decide,
		Prepare: func(ctx context.Context, local *localcluster.Cluster) error { return e.prepare(ctx, local, k) },
	}
	if o.pull {
		// A failed pull ends the run: on a cluster, the step would wait for ever.
		if opts.Pull, err = openImages(console, true, interrupt); err != nil {
			return nil, err
		}
		defer opts.Pull.Close()
	}
	opts.Dir, err = os.MkdirTemp("", "tiphys-run-")
	if err != nil {
		return nil, fmt.Errorf("create the cluster's directory: %w", err)
	}
	defer func() {
		if err := sandbox.RemoveAll(opts.Dir); err != nil {
			_, _ = fmt.Fprintln(notes, display.Clean("tiphys: cannot remove the cluster's directory: "+err.Error()))
		}
	}()
	console.SetStatus(console.Faint("Starting the local cluster"))
	local, err := localcluster.Start(interrupted, opts)
	if err != nil {
		return nil, causeOr(interrupted, err)
	}
	defer func() { err = errors.Join(err, local.Close()) }()

	wf, err := e.wait(ctx, interrupted)
	if wf == nil {
		return nil, err
	}
	if wf.Status.Phase == workflow.Succeeded {
		k.forget()
		return &ending{wf: wf}, err
	}
	return &ending{wf, k.advice(err, k.keep(ctx, e, wf))}, err
}
