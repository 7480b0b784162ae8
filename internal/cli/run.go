//go:build linux

package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
	"github.com/tiphys-io/tiphys/internal/localcluster"
	"github.com/tiphys-io/tiphys/internal/localcluster/sandbox"
	"github.com/tiphys-io/tiphys/workflow"
)

type runOptions struct {
	confinement
	parameters []string
	output     string
	configMap  string
}

func newRunCommand() *cobra.Command {
	var opts runOptions
	cmd := &cobra.Command{
		Use:   "run FILE|DIR|-...",
		Short: "Run a workflow on this machine, with no cluster",
		Long: `Run the workflow at the first path on a throwaway local cluster, show its progress
and its steps' output, and exit 0 only if it succeeds. The WorkflowTemplates,
ClusterWorkflowTemplates, ConfigMaps, Secrets, PersistentVolumeClaims, service
accounts and roles at all the paths are created first, and if the controller's
config map is there, its workflowDefaults apply. A workflow with a cleanup on
deletion is deleted at its end, or at the first Ctrl-C.

This machine's programs stand in for every image, unless you pass --pull.`,
		Example: `  tiphys run examples/dag.yaml
  tiphys run -p who=Argonauts examples/hello.yaml
  tiphys run --pull examples/hello.yaml
  tiphys run nightly.yaml templates/
  tiphys run -o json examples/dag.yaml | jq .status.phase`,
		Args: somePaths,
		RunE: opts.run,
	}
	addParameterFlag(cmd, &opts.parameters)
	cmd.Flags().StringVarP(&opts.output, "output", "o", "", "json prints the final Workflow on stdout, and all else on stderr")
	addConfigMapFlag(cmd, &opts.configMap)
	opts.addFlags(cmd)
	return cmd
}

func (o *runOptions) run(cmd *cobra.Command, paths []string) error {
	if o.output != "" && o.output != "json" {
		return fmt.Errorf("--output %q: the only format is json", o.output)
	}
	overrides, err := manifestfile.ParseParameters(o.parameters)
	if err != nil {
		return err
	}
	s, err := readSubmission(paths, cmd.InOrStdin(), cmd.ErrOrStderr(), overrides, o.configMap)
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
	stopCatching := catchSignals(interrupt, giveUp)
	wf, err := o.runInTempDir(ctx, interrupted, interrupt, s, console, cmd.ErrOrStderr())
	stopCatching() // Nothing is left to clean up, and a signal must be able to end a write to a full pipe.
	if wf == nil {
		if console.Live {
			console.Close()
		}
		return err
	}

	console.Print(append([]string{""}, display.Tree(wf, time.Now(), console.Style)...)...)
	if o.output != "" {
		err = errors.Join(err, printJSON(cmd.OutOrStdout(), wf))
	}
	if err == nil && wf.Status.Phase != workflow.Succeeded {
		err = errReported
	}
	return causeOr(interrupted, err)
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

// runInTempDir leaves no process and no file, however it returns.
func (o *runOptions) runInTempDir(ctx, interrupted context.Context, interrupt context.CancelCauseFunc,
	s *submission, console *display.Console, notes io.Writer,
) (_ *workflow.Workflow, err error) {
	notice, err := o.decide(sandbox.Check())
	if err != nil {
		return nil, causeOr(interrupted, err)
	}
	_, _ = fmt.Fprintln(notes, notice)
	opts := localcluster.Options{Unconfined: o.unconfined, WholeLogs: true, WorkflowDefaults: s.defaults}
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

	e, err := newExecution(interrupted, local, s, console)
	if err != nil {
		return nil, causeOr(interrupted, err)
	}
	return e.wait(ctx, interrupted)
}
