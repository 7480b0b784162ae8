package cli

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/tiphys-io/tiphys/internal/base/nearmiss"
	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
	"github.com/tiphys-io/tiphys/workflow"
)

// A launch is what submit, retry and resubmit have in common: the parameters that
// they take, and what they show of the workflows that they start.
type launch struct {
	parameterFlags
	wait, watch, log bool
	output           format

	started []*client.Stored
}

func (l *launch) addFlags(cmd *cobra.Command) {
	l.parameterFlags.addFlags(cmd)
	flags := cmd.Flags()
	flags.BoolVarP(&l.wait, "wait", "w", false, "wait for the end, and exit 0 only on success")
	flags.BoolVar(&l.watch, "watch", false, "as --wait, and show the steps as they run")
	flags.BoolVar(&l.log, "log", false, "as --watch, and show the steps' output")
	l.output.addFlag(cmd)
}

func (l *launch) follows() bool { return l.wait || l.watch || l.log }

// add records and reports a workflow that was started.
func (l *launch) add(b *batch, stored *client.Stored, outcome string) {
	l.started = append(l.started, stored)
	name := namePrefix + cmp.Or(stored.Summary.Name, stored.Summary.GenerateName) // A dry run may have no name.
	switch l.output {
	case "":
		b.print(display.Clean(name + " " + outcome))
	case "name":
		b.print(display.Clean(name))
	}
}

// finish follows the workflows if it was asked to, and then exports them. With -o, all else goes to stderr.
func (l *launch) finish(b *batch, list bool) {
	out := b.cmd.OutOrStdout()
	if l.output != "" {
		out = b.cmd.ErrOrStderr()
	}
	switch {
	case l.watch || l.log:
		for i, stored := range l.started {
			l.started[i] = watch(b, stored, out, l.log)
		}
	case l.wait:
		summaries := make([]*workflow.Workflow, len(l.started))
		for i, stored := range l.started {
			summaries[i] = stored.Summary
		}
		for i, end := range awaitEnds(b.ctx, b, summaries, out) {
			l.started[i] = cmp.Or(end, l.started[i])
		}
	}
	if l.output != "" && l.output != "name" && len(l.started) > 0 {
		items := make([][]byte, len(l.started))
		for i, stored := range l.started {
			items[i] = b.whole(stored)
		}
		printObjects(b, items, list, l.output)
	}
}

// parameterFlags give values to a workflow's parameters.
type parameterFlags struct {
	pairs []string
	file  string
	// parameters is set by parse. Of two with one name, the later counts.
	parameters []manifestfile.Parameter
}

func addParameterFlag(cmd *cobra.Command, pairs *[]string) {
	cmd.Flags().StringArrayVarP(pairs, "parameter", "p", nil, "set a workflow parameter, as name=value (repeatable)")
}

func (p *parameterFlags) addFlags(cmd *cobra.Command) {
	addParameterFlag(cmd, &p.pairs)
	cmd.Flags().StringVarP(&p.file, "parameter-file", "f", "", "set parameters from a YAML or JSON map; -p wins over it")
}

func (p *parameterFlags) parse() error {
	given, err := manifestfile.ParseParameters(p.pairs)
	if err == nil && p.file != "" {
		p.parameters, err = manifestfile.ReadParameters(p.file)
	}
	p.parameters = append(p.parameters, given...)
	return err
}

// noteMisspelled notes each parameter that is not declared, but is close to one that is.
// It is no error, since a workflow may use parameters that it does not declare.
func (p *parameterFlags) noteMisspelled(out *printer, declared []workflow.Parameter) {
	var names []string
	for _, parameter := range declared {
		names = append(names, parameter.Name)
	}
	for _, given := range p.parameters {
		if hint := nearmiss.Hint(given.Name, slices.Values(names)); hint != "" && !slices.Contains(names, given.Name) {
			out.note(fmt.Sprintf("note: the workflow declares no parameter %q%s", given.Name, hint))
		}
	}
}

func byName(parameters []manifestfile.Parameter) map[string]string {
	values := make(map[string]string, len(parameters))
	for _, parameter := range parameters {
		values[parameter.Name] = parameter.Value
	}
	return values
}
