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
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/client"
	"github.com/tiphys-io/tiphys/internal/cluster"
	"github.com/tiphys-io/tiphys/internal/cluster/sandbox"
	"github.com/tiphys-io/tiphys/internal/source"
	"github.com/tiphys-io/tiphys/workflow"
)

type runOptions struct {
	confinement
	parameters []string
	output     string
}

func newRunCommand() *cobra.Command {
	var opts runOptions
	cmd := &cobra.Command{
		Use:   "run FILE|-",
		Short: "Run a workflow on this machine, with no cluster",
		Long: `Run the workflow in a file on a throwaway local cluster, show its progress and its
steps' output, and exit 0 only if it succeeds. ConfigMaps, Secrets and
PersistentVolumeClaims in the same file are created first.

No image is pulled: this machine's programs stand in for every image.`,
		Example: `  tiphys run examples/dag.yaml
  tiphys run -p who=Argonauts examples/hello.yaml
  tiphys run -o json examples/dag.yaml | jq .status.phase`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New(`name one file, or "-" for standard input`)
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error { return opts.run(cmd, args[0]) },
	}
	cmd.Flags().StringArrayVarP(&opts.parameters, "parameter", "p", nil, "set a workflow parameter, as name=value (repeatable)")
	cmd.Flags().StringVarP(&opts.output, "output", "o", "", "json prints the final Workflow on stdout, and all else on stderr")
	opts.addFlag(cmd)
	return cmd
}

func (o *runOptions) run(cmd *cobra.Command, path string) error {
	if o.output != "" && o.output != "json" {
		return fmt.Errorf("--output %q: the only format is json", o.output)
	}
	overrides, err := source.ParseParameters(o.parameters)
	if err != nil {
		return err
	}
	s, err := readSubmission(path, cmd.InOrStdin(), cmd.ErrOrStderr(), overrides)
	if err != nil {
		return err
	}

	ctx, cancel := context.WithCancelCause(cmd.Context())
	defer cancel(nil)
	out := cmd.OutOrStdout()
	if o.output != "" {
		out = cmd.ErrOrStderr()
	}
	console := display.NewConsole(out, func(err error) { cancel(writeFailure(err)) })
	release := catchSignals(cancel)
	wf, err := o.runInTempDir(ctx, s, console, cmd.ErrOrStderr())
	release() // Nothing is left to clean up, and a reader that has stalled must not hold us.
	if err != nil {
		if console.Live {
			console.Close()
		}
		return err
	}

	console.Print(append([]string{""}, display.Tree(wf, time.Now(), console.Style)...)...)
	if o.output != "" {
		err = printJSON(cmd.OutOrStdout(), wf)
	}
	if err == nil && wf.Status.Phase != workflow.Succeeded {
		err = errReported
	}
	return causeOr(ctx, err)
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
func (o *runOptions) runInTempDir(ctx context.Context, s *submission, console *display.Console, notes io.Writer) (_ *workflow.Workflow, err error) {
	notice, err := o.decide(sandbox.Check())
	if err != nil {
		return nil, causeOr(ctx, err)
	}
	_, _ = fmt.Fprintln(notes, notice)
	dir, err := os.MkdirTemp("", "tiphys-run-")
	if err != nil {
		return nil, fmt.Errorf("create the cluster's directory: %w", err)
	}
	defer func() {
		if err := sandbox.RemoveAll(dir); err != nil {
			_, _ = fmt.Fprintln(notes, display.Clean("tiphys: cannot remove the cluster's directory: "+err.Error()))
		}
	}()
	console.SetStatus(console.Faint("Starting the local cluster"))
	local, err := cluster.Start(ctx, cluster.Options{Dir: dir, Unconfined: o.unconfined})
	if err != nil {
		return nil, causeOr(ctx, err)
	}
	defer func() { err = errors.Join(err, local.Close()) }()

	// Printing can block for good on a full pipe, so an interruption does not wait for it.
	type result struct {
		wf  *workflow.Workflow
		err error
	}
	done := make(chan result, 1)
	go func() {
		wf, err := execute(ctx, local, s, console)
		done <- result{wf, err}
	}()
	select {
	case r := <-done:
		return r.wf, causeOr(ctx, r.err)
	case err := <-local.Failed():
		return nil, err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// execute submits the workflow, and returns once it has finished and all its output is printed.
func execute(ctx context.Context, local *cluster.Cluster, s *submission, console *display.Console) (*workflow.Workflow, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	core, err := corev1client.NewForConfig(local.Config())
	if err != nil {
		return nil, err
	}
	workflows, err := client.New(local.Config(), s.namespace)
	if err != nil {
		return nil, err
	}
	wf, err := s.submit(ctx, core, workflows)
	if err != nil {
		return nil, err
	}

	output := newStepOutput(core.Pods(s.namespace), wf, console)
	go output.run(ctx)
	progress := newProgress(console, local.Kubeconfig(), func(pod string) { output.catchUp(ctx, pod) })
	stopClock := progress.startClock()
	defer stopClock()
	wf, err = workflows.Watch(ctx, wf.Name, func(wf *workflow.Workflow) bool {
		progress.update(wf)
		return wf.Status.Phase.Finished()
	})
	if err != nil {
		return nil, fmt.Errorf("follow the workflow: %w", err)
	}
	// A step that was stopped may still be running, and its log ends only when it does.
	local.Drain()
	return wf, output.finish(ctx)
}
