package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
	"github.com/tiphys-io/tiphys/workflow"
)

func newLintCommand() *cobra.Command {
	var parameters []string
	var configMap string
	cmd := &cobra.Command{
		Use:   "lint FILE|DIR|-...",
		Short: "Check workflows, templates and cron workflows without running them",
		Long: `Check workflows, templates and cron workflows with the controller's own validator,
and print each problem as file:line: field: message. References are followed to
the templates and ConfigMaps among the files, and if the controller's config map
or a namespace's defaults are among them, those workflowDefaults apply. A
directory is searched for .yaml, .yml and .json files, and "-" reads standard
input. No cluster is needed.`,
		Example: `  tiphys lint workflows/
  tiphys lint -p message=hello hello.yaml templates/
  kubectl get workflows -o yaml | tiphys lint -`,
		Args:         somePaths,
		SilenceUsage: true,
		RunE: func(cmd *cobra.Command, paths []string) error {
			overrides, err := manifestfile.ParseParameters(parameters)
			if err != nil {
				return err
			}
			l := linter{out: cmd.OutOrStdout(), notes: cmd.ErrOrStderr(), configMap: configMap, valid: map[string]int{}}
			documents, problems := manifestfile.Read(cmd.InOrStdin(), paths...)
			l.report(problems)
			l.lint(documents, overrides)
			return l.summarize(paths)
		},
	}
	addParameterFlag(cmd, &parameters)
	addConfigMapFlag(cmd, &configMap)
	return cmd
}

type linter struct {
	out, notes io.Writer
	// configMap is the name of the controller's config map.
	configMap string

	valid    map[string]int // by kind
	problems int
}

func (l *linter) lint(documents []manifestfile.Document, overrides []manifestfile.Parameter) {
	verdicts := l.check(documents, overrides)
	// A template's own fault is reported once, and not again for each of its users.
	own := map[manifestfile.Problem]bool{}
	place := func(p manifestfile.Problem) manifestfile.Problem {
		return manifestfile.Problem{File: p.File, Line: p.Line, Field: p.Field}
	}
	for _, verdict := range verdicts {
		if verdict == nil {
			continue
		}
		for _, problem := range slices.Concat(verdict.Problems, verdict.Risks, verdict.Notes) {
			own[place(problem)] = own[place(problem)] || problem.User == ""
		}
	}
	isDuplicate := func(p manifestfile.Problem) bool { return p.User != "" && own[place(p)] }
	for i, verdict := range verdicts {
		d := &documents[i]
		if verdict == nil {
			companion, problems := d.Companion()
			l.report(problems)
			if companion == nil && problems == nil {
				noteSkipped(l.notes, d)
			}
			continue
		}
		for _, remark := range slices.DeleteFunc(slices.Concat(verdict.Unchecked, verdict.Notes), isDuplicate) {
			note(l.notes, remark)
		}
		faults := slices.Concat(verdict.Faults(), verdict.Risks)
		if len(faults) == 0 {
			l.valid[d.Kind]++
		}
		l.report(slices.DeleteFunc(faults, isDuplicate))
	}
}

// check returns a verdict for each workflow, template resource and cron workflow, and nil for any other document.
func (l *linter) check(documents []manifestfile.Document, overrides []manifestfile.Parameter) []*manifestfile.Verdict {
	set := manifestfile.NewSet(documents)
	set.Overrides, set.NamesOptional = overrides, true
	defaults := map[*manifestfile.Document]*workflow.Workflow{}
	var faultyDefaults manifestfile.Problems
	verdicts := make([]*manifestfile.Verdict, len(documents))
	for i := range documents {
		d := &documents[i]
		if !d.IsArgo() {
			faultyDefaults = append(faultyDefaults, d.CheckDefaults()...)
			continue
		}
		config := manifestfile.FindControllerConfig(documents, d, l.configMap)
		if _, read := defaults[config]; !read {
			var problems manifestfile.Problems
			defaults[config], problems = config.WorkflowDefaults()
			l.report(problems)
		}
		var problems manifestfile.Problems
		set.Defaults, problems = manifestfile.NamespaceDefaults(documents, d, d.Namespace, defaults[config])
		faultyDefaults = append(faultyDefaults, problems...)
		verdicts[i] = set.Check(d)
	}
	for i, problem := range faultyDefaults { // once each, however many workflows they are for
		if slices.Index(faultyDefaults, problem) == i {
			l.report(manifestfile.Problems{problem})
		}
	}
	return verdicts
}

func note(notes io.Writer, about manifestfile.Problem) {
	_, _ = fmt.Fprintln(notes, display.Clean(about.Place()+": note: "+about.Text()))
}

// warn prints the problems that the controller would report, but that do not stop a workflow from starting.
func warn(notes io.Writer, verdict *manifestfile.Verdict) {
	for _, warning := range verdict.Warnings() {
		_, _ = fmt.Fprintln(notes, display.Clean(warning.Place()+": warning: "+warning.Text()))
	}
}

func noteSkipped(notes io.Writer, d *manifestfile.Document) {
	if d.IsTest() { // a pattern such as *.yaml takes those in too
		return
	}
	note(notes, d.Problem("", "skipped %s", cmp.Or(d.Kind, "a document with no kind")))
}

func (l *linter) report(problems manifestfile.Problems) {
	l.problems += len(problems)
	for _, problem := range problems {
		_, _ = fmt.Fprintln(l.out, display.Clean(problem.Error()))
	}
}

// summarize prints the summary, or returns it as the error if the lint failed.
func (l *linter) summarize(paths []string) error {
	valid := tally(l.valid, "valid ")
	switch {
	case l.problems > 0:
		return fmt.Errorf("%s, %s", display.Count(l.problems, "problem"), valid)
	case len(l.valid) == 0:
		return fmt.Errorf("no workflow found in %s", strings.Join(paths, ", "))
	}
	_, err := fmt.Fprintf(l.out, "no problems, %s\n", valid)
	return err
}

// tally puts counts by kind into words, as in "2 workflows, 1 template".
func tally(byKind map[string]int, adjective string) string {
	var parts []string
	for _, class := range []struct {
		noun string
		n    int
	}{
		{"workflow", byKind[workflow.Kind]},
		{"template", byKind[workflow.TemplateKind] + byKind[workflow.ClusterTemplateKind]},
		{"cron workflow", byKind[workflow.CronKind]},
		{"config map", byKind["ConfigMap"]},
		{"deployment", byKind["Deployment"]},
	} {
		if class.n > 0 {
			parts = append(parts, display.Count(class.n, adjective+class.noun))
		}
	}
	return cmp.Or(strings.Join(parts, ", "), display.Count(0, adjective+"workflow"))
}
