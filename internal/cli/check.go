package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/preflight"
	"github.com/tiphys-io/tiphys/internal/source"
)

type checkOptions struct {
	remote
	controller preflight.Options
}

func newCheckCommand() *cobra.Command {
	var opts checkOptions
	cmd := &cobra.Command{
		Use:   "check [FILE|DIR|-...]",
		Short: "Report what Tiphys would not run, before it replaces Argo's controller",
		Long: `Read a cluster, or the files that are named, and report what Tiphys would not run:
settings of the controller's config map, templates, cron workflows, workflows
that have not finished, and running steps that cannot be taken over. Nothing is
changed. The exit status is 1 if there is any error; warnings do not count.`,
		Example: `  tiphys check
  tiphys check -n team-a --controller-namespace workflows
  tiphys check manifests/`,
		RunE: opts.run,
	}
	opts.addClusterFlags(cmd)
	flags := cmd.Flags()
	flags.StringVar(&opts.controller.Namespace, "controller-namespace", "argo", "namespace of the controller's config map")
	flags.StringVar(&opts.controller.ConfigMap, "configmap", "workflow-controller-configmap", "name of the controller's config map")
	flags.StringSliceVar(&opts.controller.Waived, "waive-config-keys", nil, "as the controller's flag of that name")
	return cmd
}

func (o *checkOptions) run(cmd *cobra.Command, paths []string) error {
	var errorCount, warningCount int
	tell := func(f preflight.Finding) {
		if f.Warning {
			warningCount++
		} else {
			errorCount++
		}
		_, _ = fmt.Fprintln(cmd.OutOrStdout(), display.Clean(f.String()))
	}
	summary, err := o.survey(cmd, paths, tell)
	if err != nil {
		return err
	}
	line := fmt.Sprintf("%s and %s in %s", lintCount(errorCount, "error"), lintCount(warningCount, "warning"), tally(summary.Checked, ""))
	if summary.Others > 0 {
		line += fmt.Sprintf("; skipped %d for another instanceID or namespace", summary.Others)
	}
	switch {
	case len(summary.Failed) > 0:
		return fmt.Errorf("%s; would not work: %s", line, tally(summary.Failed, ""))
	case errorCount > 0:
		return errors.New(line)
	case len(paths) > 0 && len(summary.Checked)+summary.Others == 0:
		return fmt.Errorf("nothing to check in %s", strings.Join(paths, ", "))
	}
	_, err = fmt.Fprintln(cmd.OutOrStdout(), line)
	return err
}

func (o *checkOptions) survey(cmd *cobra.Command, paths []string, tell func(preflight.Finding)) (preflight.Summary, error) {
	if len(paths) == 0 {
		if o.controller.Namespace == "" || o.controller.ConfigMap == "" {
			return preflight.Summary{}, errors.New("--controller-namespace and --configmap cannot be empty")
		}
		config, _, err := o.load()
		if err != nil {
			return preflight.Summary{}, err
		}
		return preflight.Cluster(cmd.Context(), config, o.namespace, o.controller, tell)
	}
	for _, name := range []string{"kubeconfig", "context", "namespace", "controller-namespace"} {
		if cmd.Flags().Changed(name) {
			return preflight.Summary{}, fmt.Errorf("--%s is for a cluster, and cannot be used with files", name)
		}
	}
	documents, problems := source.Read(cmd.InOrStdin(), paths...)
	for _, problem := range problems {
		tell(preflight.Finding{Problem: problem})
	}
	return preflight.Files(documents, o.controller, tell), nil
}
