package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

func nameAndSteps(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return fmt.Errorf("name a workflow, or %s for the newest; usage: %s", latest, cmd.UseLine())
	}
	return nil
}

// arguments wants between least and most of them, and shows the usage otherwise.
func arguments(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return fmt.Errorf("usage: %s", cmd.UseLine())
		}
		return nil
	}
}

// checkSelection wants exactly one way of choosing, so that an empty variable in a script selects nothing.
func (r *remote) checkSelection(cmd *cobra.Command, names []string) error {
	labelled := strings.TrimSpace(r.selector) != ""
	switch named := len(names) > 0; {
	case named && r.allNamespaces:
		return errors.New("a name stands for a workflow of one namespace; give -n in place of -A")
	case !named && !r.all && !r.filter.isSet() && !cmd.Flags().Changed("selector"):
		return fmt.Errorf("name a workflow, or %s for the newest, or give --all or -l SELECTOR; list shows what there is", latest)
	case named == (r.all || labelled || r.filter.isSet()), r.all && labelled, cmd.Flags().Changed("selector") && !labelled:
		return errors.New("choose workflows in one way: by name, with --all or with -l SELECTOR")
	}
	return nil
}
