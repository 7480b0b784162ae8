package cli

import (
	"errors"

	"github.com/spf13/cobra"
)

// signpost stands where a command is expected that we do not have, and says where to go instead.
func signpost(name, directions string) *cobra.Command {
	return &cobra.Command{
		Use:                name,
		Long:               directions,
		Hidden:             true,
		DisableFlagParsing: true,
		RunE:               func(*cobra.Command, []string) error { return errors.New(directions) },
	}
}

// argoSignposts answer the commands of Argo's CLI that kubectl, or one of ours, takes the place of.
func argoSignposts() []*cobra.Command {
	return []*cobra.Command{
		signpost("template", "kubectl applies, gets and deletes WorkflowTemplates (wftmpl); lint checks one, and submit --from wftmpl/NAME starts it"),
		signpost("cluster-template", "kubectl applies, gets and deletes ClusterWorkflowTemplates (cwft); lint checks one, and submit --from cwft/NAME starts it"),
		signpost("cron", "kubectl applies, gets and deletes CronWorkflows (cwf); lint checks one, and suspend, resume and submit --from take cron/NAME"),
		signpost("node", "approve NAME STEP -p OUTPUT=VALUE ends a suspend step with success, and reject with failure"),
	}
}
