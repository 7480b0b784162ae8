package cli

import (
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/spf13/cobra"
)

// selection holds the flags that choose workflows without naming them.
type selection struct {
	selector           string
	all, allNamespaces bool
	filter             filter
	ignoreNotFound     bool
}

func (s *selection) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVarP(&s.selector, "selector", "l", "", "take the workflows whose labels match, as in team=data")
	flags.BoolVar(&s.all, "all", false, "take every workflow in the namespace")
	flags.BoolVarP(&s.allNamespaces, "all-namespaces", "A", false, "look in every namespace")
}

// checkSelection requires exactly one way of choosing, so that an empty variable in a script selects nothing.
func (s *selection) checkSelection(cmd *cobra.Command, names []string) error {
	labelled := strings.TrimSpace(s.selector) != ""
	switch named := len(names) > 0; {
	case named && s.allNamespaces:
		return errors.New("a name stands for a workflow of one namespace; give -n in place of -A")
	case !named && !s.all && !s.filter.isSet() && !cmd.Flags().Changed("selector"):
		return fmt.Errorf("name a workflow, or %s for the newest, or give --all or -l SELECTOR; list shows what there is",
			latest)
	case named == (s.all || labelled || s.filter.isSet()), s.all && labelled, cmd.Flags().Changed("selector") && !labelled:
		return errors.New("choose workflows in one way: by name, with --all or with -l SELECTOR")
	}
	return nil
}

func nameAndSteps(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return fmt.Errorf("name a workflow, or %s for the newest; usage: %s", latest, cmd.UseLine())
	}
	return nil
}

func somePaths(_ *cobra.Command, paths []string) error {
	if len(paths) == 0 {
		return errors.New(`name a file, a directory, or "-" for standard input`)
	}
	return nil
}

// argumentCount is cobra.RangeArgs with the command's usage as its error.
func argumentCount(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return fmt.Errorf("usage: %s", cmd.UseLine())
		}
		return nil
	}
}

func checkPort(port int) error {
	if port < 0 || port > math.MaxUint16 {
		return fmt.Errorf("--port %d: want a number from 0 to %d", port, math.MaxUint16)
	}
	return nil
}
