package cli

import (
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tiphys-io/tiphys/internal/base/nearmiss"
	"github.com/tiphys-io/tiphys/internal/cli/diagram"
	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/validate"
)

var graphFormats = map[string]func([]*diagram.Vertex) string{"mermaid": diagram.Mermaid, "dot": diagram.DOT}

func newGraphCommand() *cobra.Command {
	var opts clusterFlags
	var output, entrypoint string
	cmd := &cobra.Command{
		Use:   "graph NAME | FILE [FILE|DIR...]",
		Short: "Draw a workflow as Mermaid or DOT",
		Long: `Draw a workflow in a cluster with the phase of each step, or draw what a file may run,
which needs no cluster. Further files and directories hold the templates that it refers to.`,
		Example: `  tiphys graph examples/dag.yaml
  tiphys graph nightly -o dot | dot -Tsvg > nightly.svg`,
		Args: someArguments(`name a workflow, a file, or "-" for standard input`),
		ValidArgsFunction: func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
			if len(args) > 0 {
				return nil, cobra.ShellCompDirectiveDefault
			}
			names, _ := completeWorkflows(&opts, nil)(cmd, args, typed)
			return names, cobra.ShellCompDirectiveDefault // Files are offered if no name matches.
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			write := graphFormats[output]
			if write == nil {
				return fmt.Errorf("--output %q: want mermaid or dot", output)
			}
			var vertices []*diagram.Vertex
			var err error
			switch {
			case namesFile(args[0]):
				vertices, err = graphOfFiles(cmd, args, entrypoint)
			case len(args) > 1 || entrypoint != "":
				err = fmt.Errorf("%s is not a file, and a workflow in a cluster is drawn alone and whole", args[0])
			default:
				vertices, err = graphOfWorkflow(cmd, &opts, args[0])
			}
			if err == nil {
				_, err = io.WriteString(cmd.OutOrStdout(), write(vertices))
			}
			return err
		},
	}
	opts.connection.addFlags(cmd)
	opts.addArchiveFlags(cmd)
	cmd.Flags().StringVarP(&output, "output", "o", "mermaid", "mermaid or dot")
	completeValues(cmd, "output", slices.Sorted(maps.Keys(graphFormats))...)
	cmd.Flags().StringVar(&entrypoint, "entrypoint", "", "template to start from, in place of the file's own")
	return cmd
}

// namesFile also accepts a missing file with a manifest's extension, so that the error is about a file.
func namesFile(arg string) bool {
	info, err := os.Stat(arg)
	if arg == "-" || err == nil && (!info.IsDir() || strings.Contains(arg, "/") || arg == ".") {
		return true
	}
	return slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(arg)))
}

func graphOfWorkflow(cmd *cobra.Command, opts *clusterFlags, name string) ([]*diagram.Vertex, error) {
	b, err := opts.connect(cmd)
	if err != nil {
		return nil, err
	}
	defer b.workflows.History().Close()
	stored, err := b.find(name)
	if err != nil {
		return nil, err
	}
	wf, err := stored.Decode(b.ctx)
	if err != nil {
		return nil, err
	}
	return diagram.Live(wf), nil
}

// graphOfFiles draws an invalid workflow too, since the picture may help to find the problem.
func graphOfFiles(cmd *cobra.Command, paths []string, entrypoint string) ([]*diagram.Vertex, error) {
	documents, problems := manifestfile.Read(cmd.InOrStdin(), paths...)
	if len(problems) > 0 {
		return nil, problems
	}
	subject, others := drawnDocument(documents)
	if subject == nil {
		return nil, fmt.Errorf("%s holds no workflow, template or cron workflow", paths[0])
	} else if others {
		cmd.PrintErrln(display.Clean("Drawing the first of several, at " + subject.Place() + "."))
	}
	verdict := manifestfile.NewSet(documents).Check(subject)
	wf := verdict.Workflow
	specs := map[workflow.WorkflowTemplateRef]*workflow.Spec{}
	for _, d := range append(verdict.Uses, subject) {
		if resource, wrong, _ := validate.Decode(d.JSON); d.IsTemplate() && wrong == nil {
			ref := workflow.WorkflowTemplateRef{Name: d.Name, ClusterScope: d.Kind == workflow.ClusterTemplateKind}
			specs[ref] = &resource.Spec
			if d == subject {
				wf = resource
			}
		}
	}
	if wf == nil {
		return nil, verdict.Faults()
	}
	for _, problem := range slices.Concat(verdict.Faults(), verdict.Unchecked) {
		cmd.PrintErrln(display.Clean("warning: " + problem.Error()))
	}
	resources := func(ref workflow.WorkflowTemplateRef) *workflow.Spec { return specs[ref] }
	if entrypoint != "" {
		if err := setEntrypoint(&wf.Spec, resources, entrypoint); err != nil {
			return nil, err
		}
	}
	return diagram.Plan(wf, resources), nil
}

func setEntrypoint(spec *workflow.Spec, resources diagram.Resources, entrypoint string) error {
	templates := spec.Templates
	if ref := spec.WorkflowTemplateRef; ref != nil && resources(*ref) != nil {
		templates = slices.Concat(templates, resources(*ref).Templates)
	}
	var names []string
	for i := range templates {
		names = append(names, templates[i].Name)
	}
	if !slices.Contains(names, entrypoint) {
		return fmt.Errorf("--entrypoint: there is no template %q%s", entrypoint, nearmiss.Hint(entrypoint, slices.Values(names)))
	}
	spec.Entrypoint = entrypoint
	return nil
}

// drawnDocument chooses from the first path: a workflow or a cron workflow, or else a template resource.
func drawnDocument(documents []manifestfile.Document) (first *manifestfile.Document, others bool) {
	for _, template := range []bool{false, true} {
		for i := range documents {
			if d := &documents[i]; d.Argument == 0 && d.IsArgo() && d.IsTemplate() == template {
				if first != nil {
					return first, true
				}
				first = d
			}
		}
		if first != nil {
			break
		}
	}
	return first, false
}
