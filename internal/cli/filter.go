package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/common/model"
	"github.com/spf13/cobra"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/workflow"
)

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
