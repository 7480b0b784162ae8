package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/cli/download"
	"github.com/tiphys-io/tiphys/internal/cli/steps"
	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/nodename"
)

type copyOptions struct {
	cluster   clusterFlags
	artifacts []string
	force     bool
}

func newCopyCommand() *cobra.Command {
	var opts copyOptions
	cmd := &cobra.Command{
		Use:   "cp WORKFLOW [STEP] [DIR]",
		Short: "Download the artifacts of a workflow's steps",
		Long: `Download the output artifacts of a workflow, or of one step and all that is inside it.
Each is unpacked to DIR/STEP/ARTIFACT, and DIR is the current directory by default.
With no STEP, write a DIR that does not exist yet with a slash, as in ./out.`,
		Example: `  tiphys cp nightly
  tiphys cp nightly ./out
  tiphys cp @latest build out --artifact binary`,
		Args:              cobra.MatchAll(nameAndSteps, argumentCount(1, 3)),
		ValidArgsFunction: completeNameAndSteps(&opts.cluster, nil, steps.Names),
		RunE: opts.cluster.with(func(b *batch, args []string) {
			b.each(args[:1], func(stored *client.Stored) {
				wf, err := stored.Decode(b.ctx)
				if b.check(err) {
					b.checkFor(wf, opts.run(b, wf, args[1:]))
				}
			})
		}),
	}
	opts.cluster.connection.addFlags(cmd)
	opts.cluster.addArchiveFlags(cmd)
	cmd.Flags().StringArrayVar(&opts.artifacts, "artifact", nil, "only the artifacts of this name (repeatable)")
	cmd.Flags().BoolVar(&opts.force, "force", false, "replace files that are there")
	return cmd
}

func (o *copyOptions) run(b *batch, wf *workflow.Workflow, args []string) error {
	step, dir, err := stepAndDirectory(wf, args)
	if err != nil {
		return err
	}
	selector := steps.Select(wf, step)
	nodes := steps.Ordered(wf, func(n *workflow.Node) bool {
		return steps.HasOwnOutputs(n) && (step == "" || selector.Contains(n.Name))
	})
	ctx, stop := interruptible(b.ctx)
	defer stop()
	var others []string
	taken := map[string]bool{}
	for _, node := range nodes {
		for _, artifact := range node.Outputs.Artifacts {
			if len(o.artifacts) > 0 && !slices.Contains(o.artifacts, artifact.Name) {
				others = append(others, artifact.Name)
				continue
			}
			dest := filepath.Join(dir, stepFolder(wf, node), download.FileName(artifact.Name))
			if taken[strings.ToLower(dest)] { // some file systems ignore case
				dest += "." + download.FileName(node.ID)
			}
			taken[strings.ToLower(dest)] = true
			err := o.fetch(ctx, b, wf, node, artifact, dest)
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			if err != nil {
				b.check(fmt.Errorf("artifact %s of %s: %w", artifact.Name, steps.ShortName(wf, node), err))
			}
		}
	}
	switch {
	case len(taken) > 0:
		return nil
	case len(others) > 0:
		return fmt.Errorf("no artifact has that name; there are %s", strings.Join(slices.Compact(slices.Sorted(slices.Values(others))), ", "))
	case step != "":
		return fmt.Errorf("step %s has saved no artifact", step)
	}
	return errors.New("no step has saved an artifact")
}

// stepAndDirectory takes a single argument for a step if there is one of that name, and else for a directory if it looks like one.
func stepAndDirectory(wf *workflow.Workflow, args []string) (step, dir string, err error) {
	if slices.Contains(args, "") {
		return "", "", errors.New("the step or the directory is empty")
	}
	if len(args) == 0 {
		return "", ".", nil
	}
	if _, err = steps.Find(wf, args[0]); err == nil || len(args) == 2 {
		return args[0], append(args, ".")[1], err
	}
	if info, statErr := os.Stat(args[0]); statErr == nil && info.IsDir() || strings.Contains(args[0], "/") {
		return "", args[0], nil
	}
	return "", "", fmt.Errorf("%w\nfor a new directory, write ./%s", err, args[0])
}

// stepFolder is "" for the workflow's only step.
func stepFolder(wf *workflow.Workflow, node *workflow.Node) string {
	if path := nodename.PathOf(wf.Name, node.Name); len(path) > 1 {
		return download.FileName(path[1:].String())
	}
	if node.Name != wf.Name { // an attempt, or an exit handler
		return download.FileName(strings.TrimLeft(strings.TrimPrefix(node.Name, wf.Name), "."))
	}
	return ""
}

func (o *copyOptions) fetch(
	ctx context.Context, b *batch, wf *workflow.Workflow, node *workflow.Node, artifact workflow.Artifact, dest string,
) error {
	if artifact.Deleted {
		b.note("note: artifact GC has deleted " + dest)
		return nil
	}
	if _, err := os.Lstat(dest); err == nil && !o.force {
		return fmt.Errorf("%s exists: choose another directory, or pass --force", dest)
	}
	meter := display.NewMeter(b.cmd.ErrOrStderr(), "Downloading "+dest, 0, time.Now)
	err := b.downloads().Artifact(ctx, wf, node, artifact, dest, meter)
	meter.Close()
	if err != nil {
		return err
	}
	return b.write(display.Clean(dest + " downloaded: " + storeapi.FormatSize(meter.Bytes())))
}
