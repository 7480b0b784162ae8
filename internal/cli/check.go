package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
	"github.com/tiphys-io/tiphys/internal/cli/preflight"
)

type checkOptions struct {
	connection
	controller preflight.Options
}

func newCheckCommand() *cobra.Command {
	var opts checkOptions
	cmd := &cobra.Command{
		Use:   "check [FILE|DIR|-...]",
		Short: "Report what Tiphys would not run, before it replaces Argo's controller",
		Long: `Read a cluster, or the files that are named, and report what Tiphys would not run:
flags and variables of Argo's Deployment, settings of its config map, templates,
cron workflows, workflows that have not finished, and running steps that cannot
be taken over. Then print the commands that replace that Deployment. Nothing is
changed. The exit status is 1 if there is any error; warnings do not count.`,
		Example: `  tiphys check
  tiphys check -n team-a --controller-namespace workflows
  tiphys check manifests/`,
		RunE: opts.run,
	}
	opts.addAllNamespacesFlags(cmd)
	flags := cmd.Flags()
	flags.StringVar(&opts.controller.Namespace, "controller-namespace", "",
		"namespace of the controller's config map (default: that of Argo's Deployment, or argo)")
	flags.StringVar(&opts.controller.ConfigMap, "configmap", "",
		"name of the controller's config map (default: that of Argo's Deployment, or workflow-controller-configmap)")
	flags.StringVar(&opts.controller.Deployment, "deployment", "", "name of Argo's Deployment, if there are several")
	flags.StringSliceVar(&opts.controller.Waived, "waive-config-keys", nil, "as the controller's flag of that name")
	return cmd
}

func (o *checkOptions) run(cmd *cobra.Command, paths []string) error {
	var errorCount, warningCount int
	report := func(f preflight.Finding) {
		if f.Warning {
			warningCount++
		} else {
			errorCount++
		}
		_, _ = fmt.Fprintln(cmd.OutOrStdout(), display.Clean(f.String()))
	}
	summary, err := o.inspect(cmd, paths, report)
	if err != nil {
		return err
	}
	if err := printPlan(cmd, summary.Plan, errorCount); err != nil {
		return err
	}
	line := fmt.Sprintf("%s and %s in %s",
		display.Count(errorCount, "error"), display.Count(warningCount, "warning"), tally(summary.Checked, ""))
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

func printPlan(cmd *cobra.Command, plan *preflight.Plan, errorCount int) error {
	if plan == nil {
		return nil
	}
	var kubectlFlags []string
	for _, name := range []string{"kubeconfig", "context"} {
		if flag := cmd.Flags().Lookup(name); flag.Changed {
			kubectlFlags = append(kubectlFlags, "--"+name+"="+flag.Value.String())
		}
	}
	commands, err := plan.Commands(kubectlFlags...)
	if err != nil {
		return err
	}
	heading := "# To replace Argo's controller, run this in the directory that holds manifests/"
	if plan.Release != nil {
		heading = "# To replace Argo's controller, set its image in the Helm release"
	}
	if errorCount > 0 {
		heading += ", once the errors are mended"
	}
	_, err = fmt.Fprintf(cmd.OutOrStdout(), "\n%s:\n%s\n", heading, display.CleanLines(commands))
	return err
}

func (o *checkOptions) inspect(cmd *cobra.Command, paths []string,
	report func(preflight.Finding),
) (preflight.Summary, error) {
	if len(paths) == 0 {
		changed := cmd.Flags().Changed
		if changed("controller-namespace") && o.controller.Namespace == "" ||
			changed("configmap") && o.controller.ConfigMap == "" {
			return preflight.Summary{}, errors.New("--controller-namespace and --configmap cannot be empty")
		}
		config, _, err := o.load()
		if err != nil {
			return preflight.Summary{}, err
		}
		return preflight.Cluster(cmd.Context(), config, o.namespace, o.controller, report)
	}
	for _, name := range []string{"kubeconfig", "context", "namespace", "controller-namespace"} {
		if cmd.Flags().Changed(name) {
			return preflight.Summary{}, fmt.Errorf("--%s is for a cluster, and cannot be used with files", name)
		}
	}
	documents, problems := manifestfile.Read(cmd.InOrStdin(), paths...)
	for _, problem := range problems {
		report(preflight.Finding{Problem: problem})
	}
	return preflight.Files(documents, o.controller, report)
}
