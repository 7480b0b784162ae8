package cli

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/util/retry"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/client"
	"github.com/tiphys-io/tiphys/workflow"
)

const (
	// namePrefix is what kubectl puts before a workflow's name.
	namePrefix = "workflow.argoproj.io/"
	// latest stands for the workflow that was created last.
	latest = "@latest"
)

// A batch is one command's work on several workflows. It goes on after a failure.
type batch struct {
	*remote
	cmd       *cobra.Command
	workflows *client.Objects
	core      corev1client.CoreV1Interface
	// kind is what each and change work on.
	kind   kind
	failed bool
}

// A kind is workflows or CronWorkflows.
type kind struct {
	*client.Objects
	prefix, plural string
}

func workflowKind(c *client.Objects) kind { return kind{c, namePrefix, "workflows"} }

func cronKind(c *client.Objects) kind { return kind{c.Crons(), "cron" + namePrefix, "CronWorkflows"} }

// objects returns the client for a workflow that was found in any namespace.
func (b *batch) objects(wf *workflow.Workflow) *client.Objects { return b.kind.In(wf.Namespace) }

// each visits the named workflows, or with no names the selected ones.
func (b *batch) each(names []string, visit func(*client.Stored)) {
	for _, name := range names {
		if stored, err := b.find(name); (!b.ignoreNotFound || !apierrors.IsNotFound(err)) && b.check(err) {
			visit(stored)
		}
	}
	if len(names) > 0 {
		return
	}
	found, now := false, time.Now()
	err := b.kind.Each(b.cmd.Context(), b.selector, func(stored *client.Stored) {
		if b.filter.admits(stored.Summary, now) {
			found = true
			visit(stored)
		}
	})
	switch {
	case !b.check(err) || found:
	case b.allNamespaces:
		b.note("No " + b.kind.plural + " found.")
	default:
		b.note("No " + b.kind.plural + " found in namespace " + b.namespace + ".")
	}
}

// summaries reads all the workflows that each would visit, as a list's pages expire.
func (b *batch) summaries(names []string) (chosen []*workflow.Workflow) {
	b.each(names, func(stored *client.Stored) { chosen = append(chosen, stored.Summary) })
	return chosen
}

// change calls act on each workflow's summary, and prints what it says it did, if anything.
func (b *batch) change(names []string, act func(*workflow.Workflow) (outcome string, err error)) {
	for _, wf := range b.summaries(names) {
		if outcome, err := act(wf); b.checkOn(wf, err) && outcome != "" {
			b.print(display.Clean(b.kind.prefix + wf.Name + " " + outcome))
		}
	}
}

// current reads that very workflow again, and not another that has taken its name.
func (b *batch) current(wf *workflow.Workflow) (*client.Stored, *workflow.Workflow, error) {
	stored, err := b.objects(wf).Read(b.cmd.Context(), wf.Name)
	if err != nil {
		return nil, nil, err
	}
	if stored.Summary.UID != wf.UID {
		return nil, nil, errors.New("another workflow has taken its name")
	}
	whole, err := stored.Decode()
	return stored, whole, err
}

// reread returns the whole of a workflow, or its summary if no more can be had.
func (b *batch) reread(summary *workflow.Workflow) *workflow.Workflow {
	if _, wf, err := b.current(summary); err == nil {
		return wf
	}
	return summary
}

// contention paces the tries at a workflow that the controller is writing too.
var contention = wait.Backoff{Steps: 30, Duration: 10 * time.Millisecond, Factor: 1.2, Jitter: 1}

// rewrite calls write with the workflow as it is, again and again while that ends in a conflict.
func (b *batch) rewrite(wf *workflow.Workflow, write func(*client.Stored, *workflow.Workflow) error) error {
	return retry.RetryOnConflict(contention, func() error {
		stored, whole, err := b.current(wf)
		if err != nil {
			return err
		}
		return write(stored, whole)
	})
}

// check reports an error, and returns whether there was none.
func (b *batch) check(err error) bool {
	if err != nil {
		b.failed = true
		printError(b.cmd, err)
	}
	return err == nil
}

// checkOn is check for an error that does not name its workflow.
func (b *batch) checkOn(wf *workflow.Workflow, err error) bool {
	return err == nil || b.check(fmt.Errorf("%s: %w", wf.Name, err))
}

// print writes lines, which must be clean, on stdout.
func (b *batch) print(lines ...string) {
	_, err := fmt.Fprintln(b.cmd.OutOrStdout(), strings.Join(lines, "\n"))
	b.check(err)
}

func (b *batch) note(line string) { b.cmd.PrintErrln(display.Clean(line)) }

func (b *batch) result() error {
	if b.failed {
		return errReported
	}
	return nil
}
