//go:build linux

package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/controller"
	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/config"
	"github.com/tiphys-io/tiphys/internal/localcluster"
	"github.com/tiphys-io/tiphys/internal/localcluster/sandbox"
	"github.com/tiphys-io/tiphys/workflow"
)

type upOptions struct {
	confinement
	dir                  string
	port                 int
	historyTTL           config.Duration
	namespace, configMap string
}

func newUpCommand() *cobra.Command {
	opts := upOptions{historyTTL: config.Duration(controller.DefaultOptions().History.TTL)}
	cmd := &cobra.Command{
		Use:   "up [FILE|DIR|-...]",
		Short: "Keep a local cluster running, for kubectl and other clients",
		Long: `Run an API server, the controller, the store and a local node until interrupted.
They listen on loopback behind tokens. Workflows, logs and packages are kept in a
directory, and are there again at the next start.

The templates, CronWorkflows, ConfigMaps, Secrets, PersistentVolumeClaims, service
accounts and roles at the paths are checked, and then created or updated. If the
cluster is up already, they are loaded into it and the command ends.`,
		Example: `  tiphys up examples/etl
  export KUBECONFIG=~/.local/share/tiphys/cluster/kubeconfig   # in another shell
  tiphys submit --from workflowtemplate/etl
  tiphys up examples/etl   # after an edit`,
		RunE: opts.run,
	}
	cmd.Flags().StringVar(&opts.dir, "dir", "",
		"data directory (default $XDG_DATA_HOME/tiphys/cluster, or ~/.local/share/tiphys/cluster)")
	cmd.Flags().IntVar(&opts.port, "port", 0, "loopback port of the API server (default a free one)")
	cmd.Flags().Var(&opts.historyTTL, "history-ttl", "how long a finished workflow's record, logs and artifacts are kept; 0 for ever")
	cmd.Flags().StringVarP(&opts.namespace, "namespace", "n", metav1.NamespaceDefault, "the namespace of each object that names none")
	addConfigMapFlag(cmd, &opts.configMap)
	opts.addFlags(cmd)
	return cmd
}

func (o *upOptions) run(cmd *cobra.Command, paths []string) error {
	if err := checkPort(o.port); err != nil {
		return err
	}
	dir, err := o.dataDir()
	if err != nil {
		return err
	}
	objects, err := o.readObjects(cmd, paths)
	if err != nil {
		return err
	}
	ctx, stop := interruptible(cmd.Context())
	defer stop()
	if len(paths) == 0 || !localcluster.IsUp(dir) {
		return o.serve(ctx, cmd, dir, objects)
	}
	config, err := localcluster.ConfigIn(dir)
	if err == nil {
		err = objects.load(ctx, cmd, config)
	}
	if err == nil {
		cmd.PrintErrln(display.Clean("The cluster in " + dir + " was up already, and goes on as it was started."))
	}
	return causeOr(ctx, err)
}

// serve runs the cluster until ctx ends.
func (o *upOptions) serve(ctx context.Context, cmd *cobra.Command, dir string, objects *companions) error {
	notice, err := o.decide(sandbox.Check())
	if err != nil {
		return err
	}
	cmd.PrintErrln(notice)
	opts := localcluster.Options{
		Dir: dir, Port: o.port, Durable: true, Unconfined: o.unconfined, History: true, HistoryTTL: time.Duration(o.historyTTL),
		Prepare: func(ctx context.Context, local *localcluster.Cluster) error {
			return objects.load(ctx, cmd, local.Config())
		},
	}
	if o.pull {
		console := display.NewConsole(cmd.ErrOrStderr(), func(error) {}) // A closed stderr must not stop the cluster.
		failed := func(err error) { console.Print(console.Mark(workflow.Failed) + " " + display.Clean(err.Error())) }
		if opts.Pull, err = openImages(console, false, failed); err != nil {
			return err
		}
		defer opts.Pull.Close()
	}
	local, err := localcluster.Start(ctx, opts)
	if err != nil {
		return causeOr(ctx, err)
	}
	cmd.PrintErrf("The cluster is up at %s until you press Ctrl-C. To use it:\n", local.Config().Host)
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "export KUBECONFIG=%s\n", display.ShellQuote(local.Kubeconfig()))
	if err == nil {
		select {
		case <-ctx.Done():
		case err = <-local.Failed():
		}
	}
	return errors.Join(err, local.Close())
}

func (o *upOptions) dataDir() (string, error) {
	if o.dir != "" {
		return o.dir, nil
	}
	base := os.Getenv("XDG_DATA_HOME")
	if !filepath.IsAbs(base) {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", fmt.Errorf("choose a data directory: %w; pass --dir", err)
		}
		base = filepath.Join(home, ".local", "share")
	}
	return filepath.Join(base, "tiphys", "cluster"), nil
}
