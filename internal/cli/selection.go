package cli

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/common/model"
	"github.com/spf13/cobra"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/workflow"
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

// checkCronSelection is checkSelection for CronWorkflows.
func (s *selection) checkCronSelection(cmd *cobra.Command, names []string) error {
	if len(names) == 0 && !s.all && !cmd.Flags().Changed("selector") {
		return errors.New("name a CronWorkflow, or give --all or -l SELECTOR; cron list shows what there is")
	}
	return s.checkSelection(cmd, names)
}

func nameAndSteps(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return fmt.Errorf("name a workflow, or %s for the newest; usage: %s", latest, cmd.UseLine())
	}
	return nil
}

// someArguments requires at least one.
func someArguments(advice string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		if len(args) == 0 {
			return errors.New(advice)
		}
		return nil
	}
}

var somePaths = someArguments(`name a file, a directory, or "-" for standard input`)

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

// A filter narrows a selection by what a label selector cannot express.
type filter struct {
	states             states
	running, completed bool
	prefix             string
	since, older       durationFlag
}

func (f *filter) addFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.Var(&f.states, "status", "take those in any of these states: "+strings.Join(knownStates, ", "))
	flags.BoolVar(&f.running, "running", false, "take those that have not finished")
	flags.BoolVar(&f.completed, "completed", false, "take those that have finished")
	flags.StringVar(&f.prefix, "prefix", "", "take those whose names begin so")
	flags.Var(&f.since, "since", "take those created within this long, as in 90m or 2d")
	flags.Var(&f.older, "older", "take those that finished longer ago than this, as in 7d")
	cmd.MarkFlagsMutuallyExclusive("running", "completed")
	completeValues(cmd, "status", knownStates...)
}

func (f *filter) isSet() bool {
	return len(f.states) > 0 || f.running || f.completed || f.prefix != "" || f.since > 0 || f.older > 0
}

func (f *filter) matches(wf *workflow.Workflow, now time.Time) bool {
	finished := wf.Status.Phase.Finished()
	switch {
	case f.running && finished, f.completed && !finished, !strings.HasPrefix(wf.Name, f.prefix):
		return false
	case f.since > 0 && now.Sub(wf.CreationTimestamp.Time) > time.Duration(f.since):
		return false
	case f.older > 0 && (!finished || wf.Status.FinishedAt.IsZero() ||
		now.Sub(wf.Status.FinishedAt.Time) < time.Duration(f.older)):
		return false
	}
	suspended := wf.IsSuspended() && !finished
	return len(f.states) == 0 || slices.Contains(f.states, display.State(wf)) ||
		suspended && slices.Contains(f.states, "Suspended")
}

var knownStates = []string{"Pending", "Running", "Succeeded", "Failed", "Error", "Suspended", "Terminating"}

// states is the value of --status.
type states []string

func (s *states) String() string { return strings.Join(*s, ",") }
func (s *states) Type() string   { return "states" }

func (s *states) Set(value string) error {
	for given := range strings.SplitSeq(value, ",") {
		i := slices.IndexFunc(knownStates, func(state string) bool { return strings.EqualFold(state, strings.TrimSpace(given)) })
		if i < 0 {
			return fmt.Errorf("want any of %s, not %q", strings.Join(knownStates, ", "), given)
		}
		*s = append(*s, knownStates[i])
	}
	return nil
}

// A durationFlag is a flag's positive duration, which may be in days or weeks.
type durationFlag time.Duration

func (d *durationFlag) Type() string { return "duration" }

func (d *durationFlag) String() string {
	if *d == 0 {
		return ""
	}
	return model.Duration(*d).String()
}

func (d *durationFlag) Set(value string) error {
	parsed, err := model.ParseDuration(value)
	if err != nil || parsed <= 0 {
		return errors.New("want a duration such as 30s, 1h30m or 7d")
	}
	*d = durationFlag(parsed)
	return nil
}
