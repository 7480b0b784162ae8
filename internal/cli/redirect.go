package cli

import (
	"errors"

	"github.com/spf13/cobra"
)

// redirect is a hidden command that only fails, and says what to use instead.
func redirect(name, directions string) *cobra.Command {
	return &cobra.Command{
		Use:                name,
		Long:               directions,
		Hidden:             true,
		DisableFlagParsing: true,
		RunE:               func(*cobra.Command, []string) error { return errors.New(directions) },
	}
}

// argoRedirects cover the commands of Argo's CLI that kubectl, or one of ours, replaces.
func argoRedirects() []*cobra.Command {
	return []*cobra.Command{
		redirect("template", "kubectl applies, gets and deletes WorkflowTemplates (wftmpl); "+
			"lint checks one, and submit --from wftmpl/NAME starts it"),
		redirect("cluster-template", "kubectl applies, gets and deletes ClusterWorkflowTemplates (cwft); "+
			"lint checks one, and submit --from cwft/NAME starts it"),
		redirect("cron", "kubectl applies, gets and deletes CronWorkflows (cwf); "+
			"lint checks one, and suspend, resume and submit --from take cron/NAME"),
		redirect("node", "approve NAME STEP -p OUTPUT=VALUE ends a suspend step with success, and reject with failure"),
	}
}
