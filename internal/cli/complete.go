package cli

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/client"
	"github.com/tiphys-io/tiphys/workflow"
)

// completionTimeout keeps a cluster that is away from freezing the shell.
const completionTimeout = 5 * time.Second

func completeFlag(cmd *cobra.Command, flag string, complete cobra.CompletionFunc) {
	if err := cmd.RegisterFlagCompletionFunc(flag, complete); err != nil {
		panic(err) // The flag is missing or has two completions, whatever the input.
	}
}

// offer completes a flag with fixed values.
func offer(cmd *cobra.Command, flag string, values ...string) {
	completeFlag(cmd, flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp))
}

// completeConnections completes --context and -n in a command and all below it.
func completeConnections(cmd *cobra.Command) {
	if own := cmd.LocalFlags(); own.Lookup("context") != nil && own.Lookup("namespace") != nil {
		completeFlag(cmd, "context", completeContexts)
		completeFlag(cmd, "namespace", completeNamespaces)
	}
	for _, sub := range cmd.Commands() {
		completeConnections(sub)
	}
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

// completing makes a completion that asks the cluster. A shell has no place for errors, so they only leave it short.
func (r *remote) completing(choices func(b *batch, args []string) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		ctx, cancel := context.WithTimeout(context.Background(), completionTimeout)
		defer cancel()
		cmd.SetContext(ctx)
		if b, _ := r.connect(cmd); b != nil {
			return matching(choices(b, args), typed)
		}
		return matching(nil, typed)
	}
}

func completeContexts(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = cmd.Flag("kubeconfig").Value.String()
	if config, _ := rules.Load(); config != nil {
		return matching(slices.Sorted(maps.Keys(config.Contexts)), typed)
	}
	return matching(nil, typed)
}

func completeNamespaces(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	where := remote{kubeconfig: cmd.Flag("kubeconfig").Value.String(), context: cmd.Flag("context").Value.String()}
	return where.completing(func(b *batch, _ []string) (names []string) {
		if list, err := b.core.Namespaces().List(b.cmd.Context(), metav1.ListOptions{}); err == nil {
			for i := range list.Items {
				names = append(names, list.Items[i].Name)
			}
		}
		return names
	})(cmd, args, typed)
}

func unfinished(phase workflow.Phase) bool { return !phase.Finished() }

// completeWorkflows offers those whose phase suits the command, or with nil all.
func (r *remote) completeWorkflows(suits func(workflow.Phase) bool) cobra.CompletionFunc {
	return r.completing(func(b *batch, given []string) (names []string) {
		_ = b.workflows.Metadata().Each(b.cmd.Context(), "", func(stored *client.Stored) {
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

// completeSteps offers some of the steps of the workflow that is named first.
func (r *remote) completeSteps(choices func(*workflow.Workflow) []string) cobra.CompletionFunc {
	return r.completing(func(b *batch, args []string) []string {
		if len(args) > 0 && choices != nil {
			if stored, _ := b.find(args[0]); stored != nil {
				return choices(stored.DecodeOrSummary())
			}
		}
		return nil
	})
}

func (r *remote) completeNameAndSteps(suits func(workflow.Phase) bool, choices func(*workflow.Workflow) []string) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) == 0 {
			return r.completeWorkflows(suits)(cmd, args, typed)
		}
		return r.completeSteps(choices)(cmd, args, typed)
	}
}

// completeOrigins offers the values of --from.
func (r *remote) completeOrigins(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	return r.completing(func(b *batch, _ []string) (names []string) {
		for prefix, objects := range map[string]*client.Objects{
			"workflowtemplate/": b.workflows.Templates(false), "clusterworkflowtemplate/": b.workflows.Templates(true), "cronworkflow/": b.workflows.Crons(),
		} {
			_ = objects.Metadata().Each(b.cmd.Context(), "", func(stored *client.Stored) { names = append(names, prefix+stored.Summary.Name) })
		}
		slices.Sort(names)
		return names
	})(cmd, args, typed)
}
