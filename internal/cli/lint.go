package cli

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tiphys-io/tiphys/internal/source"
)

func newLintCommand() *cobra.Command {
	var parameters []string
	cmd := &cobra.Command{
		Use:   "lint FILE|DIR|-...",
		Short: "Check workflows without running them",
		Long: `Check workflows with the controller's own validator, and print each problem as
file:line: field: message. A directory is searched for .yaml, .yml and .json
files, and "-" reads standard input. No cluster is needed.`,
		Example: `  tiphys lint workflows/
  tiphys lint -p message=hello hello.yaml
  kubectl get workflows -o yaml | tiphys lint -`,
		Args: func(_ *cobra.Command, paths []string) error {
			if len(paths) == 0 {
				return errors.New(`name a file, a directory, or "-" for standard input`)
			}
			return nil
		},
		SilenceUsage: true,
		RunE: func(cmd *cobra.Command, paths []string) error {
			overrides, err := source.ParseParameters(parameters)
			if err != nil {
				return err
			}
			l := linter{out: cmd.OutOrStdout(), notes: cmd.ErrOrStderr(), overrides: overrides}
			for _, path := range paths {
				l.lint(path, cmd.InOrStdin())
			}
			return l.summarize(paths)
		},
	}
	cmd.Flags().StringArrayVarP(&parameters, "parameter", "p", nil, "set a workflow parameter, as name=value (repeatable)")
	return cmd
}

type linter struct {
	out, notes io.Writer
	overrides  []source.Parameter

	valid, problems int
}

func (l *linter) lint(path string, stdin io.Reader) {
	documents, err := source.Read(path, stdin)
	l.report(err)
	for _, d := range documents {
		if !d.IsArgo() {
			what := d.Kind
			if what == "" {
				what = "a document with no kind"
			}
			_, _ = fmt.Fprintf(l.notes, "%s:%d: note: skipped %s\n", d.File, d.Line, what)
		} else if _, _, err := d.Workflow(l.overrides); err != nil {
			l.report(err)
		} else {
			l.valid++
		}
	}
}

func (l *linter) report(err error) {
	if err != nil {
		problems, _ := errors.AsType[source.Problems](err)
		l.problems += max(len(problems), 1)
		_, _ = fmt.Fprintln(l.out, err)
	}
}

// summarize prints the summary, or returns it as the error if the lint failed.
func (l *linter) summarize(paths []string) error {
	valid := lintCount(l.valid, "valid workflow")
	switch {
	case l.problems > 0:
		return fmt.Errorf("%s, %s", lintCount(l.problems, "problem"), valid)
	case l.valid == 0:
		return fmt.Errorf("no workflow found in %s", strings.Join(paths, ", "))
	}
	_, err := fmt.Fprintf(l.out, "no problems, %s\n", valid)
	return err
}

func lintCount(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
