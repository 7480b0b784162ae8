package cli

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/cli/kubeconfig"
	"github.com/tiphys-io/tiphys/workflow"
)

// completionTimeout keeps a cluster that is unreachable from freezing the shell.
const completionTimeout = 5 * time.Second

func completeFlag(cmd *cobra.Command, flag string, complete cobra.CompletionFunc) {
	if err := cmd.RegisterFlagCompletionFunc(flag, complete); err != nil {
		panic(err) // The flag is missing or has two completions, whatever the input.
	}
}

// completeValues completes a flag with fixed values.
func completeValues(cmd *cobra.Command, flag string, values ...string) {
	completeFlag(cmd, flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp))
}

// matching returns the choices that begin as typed. Each may have a description behind a tab.
func matching(choices []string, typed string) ([]string, cobra.ShellCompDirective) {
	var matches []string
	for _, choice := range choices {
		if strings.HasPrefix(choice, typed) && display.Clean(choice) == choice {
			matches = append(matches, choice)
		}
	}
	return matches, cobra.ShellCompDirectiveNoFileComp
}

// completing makes a completion that asks the cluster. A shell cannot show errors, so they only mean fewer choices.
func completing(flags *clusterFlags, choices func(b *batch, args []string) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(context.Background(), completionTimeout)
		defer cancel()
		cmd.SetContext(ctx)
		if b, _ := flags.connect(cmd); b != nil {
			return matching(choices(b, args), typed)
		}
		return matching(nil, typed)
	}
}

func completeContexts(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	if config, _ := kubeconfig.LoadingRules(cmd.Flag("kubeconfig").Value.String()).Load(); config != nil {
		return matching(slices.Sorted(maps.Keys(config.Contexts)), typed)
	}
	return matching(nil, typed)
}

func completeNamespaces(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	var flags clusterFlags
	flags.kubeconfig = cmd.Flag("kubeconfig").Value.String()
	flags.context = cmd.Flag("context").Value.String()
	return completing(&flags, func(b *batch, _ []string) (names []string) {
		if list, err := b.core.Namespaces().List(b.ctx, metav1.ListOptions{}); err == nil {
			for i := range list.Items {
				names = append(names, list.Items[i].Name)
			}
		}
		return names
	})(cmd, args, typed)
}

func unfinished(phase workflow.Phase) bool { return !phase.Finished() }

// completeWorkflows offers those whose phase suits the command, or with nil all.
func completeWorkflows(flags *clusterFlags, suits func(workflow.Phase) bool) cobra.CompletionFunc {
	return completing(flags, func(b *batch, given []string) (names []string) {
		_ = b.workflows.Metadata().Each(b.ctx, "", func(stored *client.Stored) {
			name, phase := stored.Summary.Name, stored.Summary.Labels[workflow.LabelPhase]
			if (suits == nil || suits(workflow.Phase(phase))) && !slices.Contains(given, name) {
				names = append(names, cobra.CompletionWithDesc(name, phase))
			}
		})
		if len(names) > 0 {
			names = append(names, cobra.CompletionWithDesc(latest, "the newest workflow"))
		}
		return names
	})
}

func completeCrons(flags *clusterFlags) cobra.CompletionFunc {
	return completing(flags, func(b *batch, given []string) (names []string) {
		_ = b.workflows.Crons().Metadata().Each(b.ctx, "", func(stored *client.Stored) {
			if !slices.Contains(given, stored.Summary.Name) {
				names = append(names, stored.Summary.Name)
			}
		})
		return names
	})
}

// completeSteps offers some of the steps of the workflow that is named first.
func completeSteps(flags *clusterFlags, choices func(*workflow.Workflow) []string) cobra.CompletionFunc {
	return completing(flags, func(b *batch, args []string) []string {
		if len(args) > 0 && choices != nil {
			if stored, _ := b.find(args[0]); stored != nil {
				return choices(stored.DecodeOrSummary(b.ctx))
			}
		}
		return nil
	})
}

func completeNameAndSteps(flags *clusterFlags, suits func(workflow.Phase) bool,
	choices func(*workflow.Workflow) []string,
) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) == 0 {
			return completeWorkflows(flags, suits)(cmd, args, typed)
		}
		return completeSteps(flags, choices)(cmd, args, typed)
	}
}

// completeOrigins offers the values of --from.
func completeOrigins(flags *clusterFlags) cobra.CompletionFunc {
	return completing(flags, func(b *batch, _ []string) (names []string) {
		for prefix, objects := range map[string]*client.Objects{
			"workflowtemplate/":        b.workflows.Templates(false),
			"clusterworkflowtemplate/": b.workflows.Templates(true),
			"cronworkflow/":            b.workflows.Crons(),
		} {
			_ = objects.Metadata().Each(b.ctx, "", func(stored *client.Stored) {
				names = append(names, prefix+stored.Summary.Name)
			})
		}
		slices.Sort(names)
		return names
	})
}
