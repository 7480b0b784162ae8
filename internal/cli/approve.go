package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
	"github.com/tiphys-io/tiphys/internal/cli/steer"
	"github.com/tiphys-io/tiphys/internal/cli/steps"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/clientedit"
)

const (
	// nodeSelectorFlag chooses nodes as Argo's CLI does.
	nodeSelectorFlag = "node-field-selector"
	// stepsShown is how many steps a message names.
	stepsShown = 5
)

// A decision ends suspend steps.
type decision struct {
	phase   workflow.Phase
	message string
	outputs []string
	// steps or nodeSelector choose among the waiting steps. With neither there must be just one, unless all is set.
	steps        []string
	nodeSelector string
	all          bool
}

func newApproveCommand() *cobra.Command {
	d := decision{phase: workflow.Succeeded}
	cmd := d.command(&cobra.Command{
		Use:   "approve NAME [STEP...]",
		Short: "Let a workflow go on from a suspend step",
		Long: `End a suspend step with success. If several wait, name those that are meant.
The outputs that the step takes from a person are given with -p; the others take
their defaults.`,
		Example: `  tiphys approve release
  tiphys approve release review -p target=staging -m "looks good"`,
	})
	cmd.Flags().StringArrayVarP(&d.outputs, "parameter", "p", nil, "supply an output of the step, as name=value (repeatable)")
	return cmd
}

func newRejectCommand() *cobra.Command {
	d := decision{phase: workflow.Failed}
	return d.command(&cobra.Command{
		Use:     "reject NAME [STEP...]",
		Short:   "Fail a suspend step",
		Long:    `End a suspend step with failure. The workflow goes on as after any failed step, and a retry asks again.`,
		Example: `  tiphys reject release review -m "the changelog is missing"`,
	})
}

func (d *decision) command(cmd *cobra.Command) *cobra.Command {
	var opts clusterFlags
	cmd.Args = nameAndSteps
	cmd.ValidArgsFunction = completeNameAndSteps(&opts, unfinished, func(wf *workflow.Workflow) []string {
		return shortNames(wf, clientedit.Waiting(wf))
	})
	cmd.RunE = opts.with(func(b *batch, args []string) {
		d.steps = args[1:]
		b.change(args[:1], func(wf *workflow.Workflow) (string, error) { return d.apply(b, wf) })
	})
	opts.connection.addFlags(cmd)
	cmd.Flags().StringVarP(&d.message, "message", "m", "", "a note to leave on the step")
	return cmd
}

// apply ends the chosen steps of a workflow, and returns the outcome to print.
func (d *decision) apply(b *batch, summary *workflow.Workflow) (outcome string, err error) {
	outputs, err := manifestfile.ParseParameters(d.outputs)
	if err != nil {
		return "", err
	}
	verb := "approved"
	if d.phase != workflow.Succeeded {
		verb = "rejected"
	}
	// The steps are chosen once, so that a retry after a conflict cannot approve a later step.
	var ids []string
	chooseOnce := func(wf *workflow.Workflow) ([]string, error) {
		if ids != nil {
			return ids, nil
		}
		nodes, err := d.choose(wf)
		for _, node := range nodes {
			ids = append(ids, node.ID)
		}
		outcome = verb + " at " + stepList(wf, nodes)
		return ids, err
	}
	edit := clientedit.NodeEdit{Phase: d.phase, Message: d.message, Outputs: byName(outputs)}
	err = b.steering().Decide(b.ctx, summary, steer.Decision{NodeEdit: edit, User: b.user(), Choose: chooseOnce})
	if missing, ok := errors.AsType[clientedit.MissingOutput](err); ok {
		args := append(slices.Clone(d.steps), "-p", missing.Output+"=VALUE")
		return "", fmt.Errorf("step %s needs a value: %s", missing.Node, b.hints.Command("approve", summary, args...))
	}
	return outcome, err
}

func (d *decision) choose(wf *workflow.Workflow) ([]*workflow.Node, error) {
	waiting := clientedit.Waiting(wf)
	switch {
	case len(waiting) == 0 && wf.IsSuspended():
		return nil, errors.New("no step waits for approval; the workflow itself is suspended, which resume ends")
	case len(waiting) == 0:
		return nil, fmt.Errorf("no step waits for approval; the workflow is %s", display.State(wf))
	case d.nodeSelector != "":
		matches, err := clientedit.Select(wf.Status.Nodes, d.nodeSelector)
		matches = slices.DeleteFunc(matches, func(n *workflow.Node) bool { return !slices.Contains(waiting, n) })
		if err == nil && len(matches) == 0 {
			err = fmt.Errorf("no step that waits matches %q; waiting: %s", d.nodeSelector, stepList(wf, waiting))
		}
		return matches, err
	case len(d.steps) == 0 && len(waiting) > 1 && !d.all:
		return nil, fmt.Errorf("several steps wait, so name those that are meant: %s", stepList(wf, waiting))
	case len(d.steps) == 0:
		return waiting, nil
	}
	var selectors []steps.Selector
	for _, step := range d.steps {
		selector := steps.Select(wf, step)
		if !slices.ContainsFunc(waiting, func(n *workflow.Node) bool { return selector.Contains(n.Name) }) {
			return nil, fmt.Errorf("no step %q waits for approval; waiting: %s", step, stepList(wf, waiting))
		}
		selectors = append(selectors, selector)
	}
	return slices.DeleteFunc(waiting, func(n *workflow.Node) bool { return !anyContains(selectors, n.Name) }), nil
}

func anyContains(selectors []steps.Selector, nodeName string) bool {
	return slices.ContainsFunc(selectors, func(s steps.Selector) bool { return s.Contains(nodeName) })
}

// shortNames returns those of the first few nodes only, since finding each takes a search of all nodes.
func shortNames(wf *workflow.Workflow, nodes []*workflow.Node) (names []string) {
	for _, node := range nodes[:min(len(nodes), stepsShown)] {
		names = append(names, steps.ShortName(wf, node))
	}
	return names
}

func stepList(wf *workflow.Workflow, nodes []*workflow.Node) string {
	list := strings.Join(shortNames(wf, nodes), ", ")
	if len(nodes) > stepsShown {
		list += fmt.Sprintf(" and %d more", len(nodes)-stepsShown)
	}
	return list
}
