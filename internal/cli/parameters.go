package cli

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/tiphys-io/tiphys/internal/base/nearmiss"
	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
	"github.com/tiphys-io/tiphys/workflow"
)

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
