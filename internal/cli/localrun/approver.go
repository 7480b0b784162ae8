//go:build linux

package localrun

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/cli/steer"
	"github.com/tiphys-io/tiphys/internal/cli/stub"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/clientedit"
	"github.com/tiphys-io/tiphys/workflow/nodename"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// An Approver ends a workflow's waits for a person: as the plan says, as they were ended in the earlier run, or by asking.
type Approver struct {
	Cluster steer.Cluster
	Decider *Decider
	// Resume lets a suspended workflow go on.
	Resume bool
	// Terminal is nil if there is nobody to ask. With Wait, somebody may then answer through the cluster.
	Terminal *Terminal
	Wait     bool

	approvals *stub.Matcher[stub.Decision]
	// answered, by node ID, and resumed say what has been dealt with, which a state may not show yet.
	answered map[string]bool
	resumed  bool
}

// Unanswered says what a workflow waits for, when there is nobody to ask.
type Unanswered struct {
	what string
	// Flags would have answered.
	Flags []string
}

func (u *Unanswered) Error() string {
	return fmt.Sprintf("%s, and there is no terminal to ask on; pass %s, or --wait to answer from another shell", u.what, Quote(u.Flags))
}

// Quote returns words as a shell takes them.
func Quote(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = display.ShellQuote(word)
	}
	return strings.Join(quoted, " ")
}

// Run returns when ctx ends. If the workflow cannot go on, it tells the decider's Abort.
func (a *Approver) Run(ctx context.Context) {
	d := a.Decider
	a.approvals, a.answered = stub.NewMatcher(d.plan.Flags.Approvals, d.plan.Files.Approvals), map[string]bool{}
	for ctx.Err() == nil {
		wf, updated := d.latest()
		if err := a.answer(ctx, wf); err != nil && ctx.Err() == nil {
			for _, node := range clientedit.Waiting(wf) {
				a.answered[node.ID] = true
			}
			a.resumed = true
			d.Abort(err)
		}
		select {
		case <-updated:
		case <-ctx.Done():
		}
	}
}

func (a *Approver) answer(ctx context.Context, wf *workflow.Workflow) error {
	a.resumed = a.resumed && wf.IsSuspended()
	if wf.IsSuspended() && !a.resumed && !wf.Status.Phase.Finished() && wf.DeletionTimestamp == nil {
		return a.resume(ctx, wf)
	}
	var open []*workflow.Node
	planned := map[*stub.Decision][]string{}
	for _, node := range clientedit.Waiting(wf) {
		if a.answered[node.ID] {
			continue
		}
		decision := a.approvals.For(wf, node)
		if decision == nil {
			decision = a.Decider.earlierDecision(wf, node)
		}
		if decision != nil {
			planned[decision] = append(planned[decision], node.ID)
		} else if wait.Pause(wf, node) == "" {
			open = append(open, node)
		}
	}
	for decision, ids := range planned {
		if err := a.decide(ctx, wf, ids, decision); err != nil {
			return err
		}
	}
	if len(open) == 0 || a.Wait {
		return nil
	}
	return a.ask(ctx, wf, open)
}

func (a *Approver) resume(ctx context.Context, wf *workflow.Workflow) error {
	what := strings.TrimSuffix("the workflow is suspended: "+wf.SuspendReason(), ": ")
	if !a.Resume {
		if a.Wait {
			return nil
		}
		ctx, stop := a.Decider.while(ctx, (*workflow.Workflow).IsSuspended)
		defer stop()
		switch yes, err := a.Terminal.confirm(ctx, "T"+what[1:]+". Resume it?"); {
		case ctx.Err() != nil:
			return nil //nolint:nilerr // The question is moot.
		case err != nil:
			return &Unanswered{what, []string{"--resume"}}
		case !yes:
			return errors.New("the workflow was not resumed")
		}
	}
	a.resumed = true
	return steer.Resume(ctx, a.Cluster.Workflows, wf)
}

// ask asks about the first of the nodes. Its answer changes the workflow, which brings the others up again.
func (a *Approver) ask(ctx context.Context, wf *workflow.Workflow, open []*workflow.Node) error {
	node := open[0]
	asking, stop := a.Decider.while(ctx, func(wf *workflow.Workflow) bool {
		return wf.Status.Nodes[node.ID] != nil && !wf.Status.Nodes[node.ID].Phase.Settled()
	})
	defer stop()
	switch decision, err := a.Terminal.decide(asking, display.StepName(wf.Name, node.Name), node); {
	case asking.Err() != nil:
		return nil //nolint:nilerr // The question is moot.
	case err != nil:
		return unanswered(wf, open)
	default:
		return a.decide(ctx, wf, []string{node.ID}, decision)
	}
}

// unanswered names a loop once, however many of its items wait.
func unanswered(wf *workflow.Workflow, open []*workflow.Node) *Unanswered {
	var names, flags []string
	for _, node := range open {
		name := nodename.PathOf(wf.Name, node.Name)[1:].Steps()
		if name == "" {
			name = stub.StepOf(wf, node).Template()
		}
		if slices.Contains(names, name) {
			continue
		}
		names = append(names, name)
		before := len(flags)
		for _, output := range clientedit.UnsuppliedOutputs(node) {
			if output.ValueFrom.Default == nil {
				flags = append(flags, "--approve", name+":"+output.Name+"=VALUE")
			}
		}
		if len(flags) == before {
			flags = append(flags, "--approve", name)
		}
	}
	return &Unanswered{"the workflow waits for approval at " + strings.Join(names, ", "), flags}
}

var errEnded = errors.New("the steps no longer wait")

func (a *Approver) decide(ctx context.Context, wf *workflow.Workflow, ids []string, decision *stub.Decision) error {
	for _, id := range ids {
		a.answered[id] = true
	}
	err := a.Cluster.Decide(ctx, wf, steer.Decision{NodeEdit: decision.Edit(), Choose: func(wf *workflow.Workflow) ([]string, error) {
		ids = slices.DeleteFunc(ids, func(id string) bool { return wf.Status.Nodes[id] == nil || wf.Status.Nodes[id].Phase.Settled() })
		if len(ids) == 0 {
			return nil, errEnded
		}
		return ids, nil
	}})
	if errors.Is(err, errEnded) {
		return nil
	}
	return refusal(decision, err)
}

// earlierDecision returns nil unless a suspend step succeeded in the earlier run, with the same before it.
func (d *Decider) earlierDecision(wf *workflow.Workflow, node *workflow.Node) *stub.Decision {
	d.mu.Lock()
	defer d.mu.Unlock()
	result, _ := d.reusable(wf, node, "")
	if result == nil {
		return nil
	}
	d.begun[node.ID] = &begun{mark: markReused}
	decision := &stub.Decision{Outputs: map[string]string{}}
	for _, output := range clientedit.UnsuppliedOutputs(node) {
		if given := workflow.FindParameter(result.Outcome.Outputs.Parameters, output.Name); given != nil && given.Value != nil {
			decision.Outputs[output.Name] = string(*given.Value)
		}
	}
	return decision
}
