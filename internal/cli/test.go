package cli

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
	"github.com/tiphys-io/tiphys/internal/cli/unittest"
)

type testOptions struct {
	filter, junit     string
	coverage, verbose bool
}

func newTestCommand() *cobra.Command {
	var opts testOptions
	cmd := &cobra.Command{
		Use:   "test FILE|DIR...",
		Short: "Run unit tests of workflows, with stubs for their steps",
		Long: `Run unit tests of workflows on the controller's own engine, with no cluster and no
containers, and in simulated time. The tests of NAME.yaml are in NAME.test.yaml,
and a directory is searched for such files:

  cases:
    - name: a calm day
      parameters: {knots: 2}
      stubs:
        forecast: {outputs: {wind: calm}}
      expect:
        ran: [forecast, row]
        steps:
          row: {inputs: {text: out oars}}

A step with no stub succeeds, and a case expects success unless it names a phase.
The exit code is 1 if a case fails or has an error, or if there is none.`,
		Example: `  tiphys test examples
  tiphys test examples/retry.yaml --run "every attempt" --verbose
  tiphys test examples --coverage --junit report.xml`,
		Args: func(_ *cobra.Command, paths []string) error {
			if len(paths) == 0 || slices.Contains(paths, "-") { // A test's paths start at its file.
				return errors.New(`name a file or a directory, such as "."`)
			}
			return nil
		},
		RunE: opts.run,
	}
	flags := cmd.Flags()
	flags.StringVar(&opts.filter, "run", "", "run only the cases whose names match this regular expression")
	flags.StringVar(&opts.junit, "junit", "", "also write the results to this file, as JUnit XML")
	flags.BoolVar(&opts.coverage, "coverage", false, "list the steps that no case reached")
	flags.BoolVarP(&opts.verbose, "verbose", "v", false, "show the whole tree of every case")
	return cmd
}

func (o *testOptions) run(cmd *cobra.Command, paths []string) error {
	began := time.Now()
	filter, err := regexp.Compile(o.filter)
	if err != nil {
		return fmt.Errorf("--run: %w", err)
	}
	if manifestfile.IsManifestFile(o.junit) { // Its value was left out, and it has taken a path's place.
		return fmt.Errorf("--junit: want a file to write, such as report.xml, not %s", o.junit)
	}
	files, problems := unittest.Find(paths)
	if problems != nil {
		return problems
	}
	out := cmd.OutOrStdout()
	endsBlank := false
	show := func(lines []string) {
		for _, line := range lines {
			if line != "" || !endsBlank {
				_, _ = fmt.Fprintln(out, line)
			}
			endsBlank = line == ""
		}
	}
	runner := unittest.Runner{Filter: filter}
	results := make([]*unittest.FileResult, len(files))
	for i, file := range files {
		results[i] = runner.RunFile(file)
		show(results[i].Lines(display.StyleFor(out), o.verbose))
	}
	totals := unittest.Count(results)
	if totals == (unittest.Totals{}) {
		return fmt.Errorf("no case has a name that matches %q", o.filter)
	}
	if o.coverage {
		show(append([]string{""}, runner.Coverage.Lines()...))
	}
	show([]string{"", fmt.Sprintf("%s in %.2fs", totals, time.Since(began).Seconds())})
	if err := o.writeJUnit(results); err != nil {
		return fmt.Errorf("--junit: %w", err)
	}
	if totals.Failed+totals.Broken > 0 {
		return errReported
	}
	return nil
}

func (o *testOptions) writeJUnit(results []*unittest.FileResult) error {
	if o.junit == "" {
		return nil
	}
	data, err := unittest.JUnit(results)
	if err != nil {
		return err
	}
	return os.WriteFile(o.junit, data, 0o666)
}
