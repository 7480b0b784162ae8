package cli

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"

	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/cli/progress"
	"github.com/tiphys-io/tiphys/internal/cli/steer"
	"github.com/tiphys-io/tiphys/workflow"
)

// maxWatches bounds how many workflows are watched at once.
const maxWatches = 50

// archivePatience is how long a deletion may wait for the archive before that is worth a line.
const archivePatience = 5 * time.Second

var cascades = map[string]metav1.DeletionPropagation{
	"background": metav1.DeletePropagationBackground,
	"foreground": metav1.DeletePropagationForeground,
}

type deleteOptions struct {
	clusterFlags
	cascade             string
	force, wait, dryRun bool
}

func newDeleteCommand() *cobra.Command {
	var opts deleteOptions
	cmd := &cobra.Command{
		Use:   "delete NAME...|--all|-l SELECTOR",
		Short: "Delete workflows",
		Long: `Delete workflows, and say what each waits for until it is gone: its steps'
shutdown, its cleanup, or another finalizer. Ctrl-C ends only the wait.`,
		Example: `  tiphys delete nightly
  tiphys delete --status Succeeded --older 7d
  tiphys delete --force nightly`,
		ValidArgsFunction: completeWorkflows(&opts.clusterFlags, nil),
		Args:              opts.checkSelection,
		RunE:              opts.run,
	}
	opts.addFlags(cmd)
	cmd.Flags().BoolVar(&opts.ignoreNotFound, "ignore-not-found", false, "take a workflow that does not exist as deleted")
	cmd.Flags().BoolVar(&opts.dryRun, "dry-run", false, "only say which workflows would be deleted")
	cmd.Flags().BoolVar(&opts.force, "force", false,
		"give up the cleanup, artifact GC and the wait for the archive, and kill steps that are shutting down")
	cmd.Flags().StringVar(&opts.cascade, "cascade", "background",
		"background, or foreground to keep the workflow until what it owns is gone")
	cmd.Flags().BoolVar(&opts.wait, "wait", true, "return only when the workflows are gone")
	return cmd
}

func (o *deleteOptions) run(cmd *cobra.Command, names []string) error {
	if cascades[o.cascade] == "" {
		return fmt.Errorf("--cascade %q: want background or foreground", o.cascade)
	}
	b, err := o.connect(cmd)
	if err != nil {
		return err
	}
	var awaited []*workflow.Workflow
	b.change(names, func(wf *workflow.Workflow) (string, error) {
		if o.dryRun {
			return "deleted (dry run)", nil
		}
		terminating, err := o.remove(b, wf)
		switch {
		case apierrors.IsNotFound(err) || err == nil && terminating == nil:
			return "deleted", nil
		case err != nil:
			return "", err
		case !o.wait:
			return "is being deleted", nil
		}
		awaited = append(awaited, terminating.Summary)
		return "", nil
	})
	awaitDeletions(b, awaited)
	return b.result()
}

func (o *deleteOptions) remove(b *batch, wf *workflow.Workflow) (terminating *client.Stored, err error) {
	if o.force {
		if err := steer.Annotate(b.ctx, b.objects(wf), wf, workflow.AnnotationForceDelete, string(wf.UID)); err != nil {
			return nil, err
		}
	}
	return b.objects(wf).Remove(b.ctx, &wf.ObjectMeta, cascades[o.cascade])
}

func awaitDeletions(b *batch, terminating []*workflow.Workflow) {
	workqueue.ParallelizeUntil(b.ctx, maxWatches, len(terminating), func(i int) { awaitDeletion(b, terminating[i]) })
}

func awaitDeletion(b *batch, wf *workflow.Workflow) {
	// b.mu guards these.
	var printed progress.Printed
	last, slow, over := wf, false, false
	report := func(change func()) {
		b.mu.Lock()
		defer b.mu.Unlock()
		if change(); over {
			return
		}
		for _, line := range printed.Replace(deletionStatus(b, last, slow)) {
			b.note(wf.Name + ": " + line)
		}
	}
	report(func() {})
	defer time.AfterFunc(archivePatience, func() { report(func() { slow = true }) }).Stop()
	err := b.objects(wf).Follow(b.ctx, &wf.ObjectMeta, func(next *client.Stored) bool {
		report(func() { last = next.Summary })
		return false
	})
	b.mu.Lock()
	defer b.mu.Unlock()
	if over = true; err != nil {
		b.check(fmt.Errorf("%s: wait for the deletion: %w", wf.Name, err))
		return
	}
	b.print(display.Clean(namePrefix + wf.Name + " deleted"))
}

// deletionStatus says what a deleted workflow waits for, and once something has failed, the remedies.
// The wait for its record is routine, so that is left out unless the deletion is slow.
func deletionStatus(b *batch, wf *workflow.Workflow, slow bool) []string {
	lines := display.Blockers(wf)
	if wf.Status.FindCondition(workflow.ConditionCleanupFailed) != nil ||
		wf.Status.FindCondition(workflow.ConditionDrainFailed) != nil {
		lines = append(lines, b.hints.Remedies(wf)...)
	}
	others := slices.DeleteFunc(slices.Clone(wf.Finalizers), func(f string) bool { return f == workflow.ArchiveFinalizer })
	switch {
	case len(others) > 0 && (len(lines) == 0 || !workflow.HasFinalizer(&wf.ObjectMeta)):
		lines = append(lines, "waiting for the finalizers "+strings.Join(others, ", "))
	case len(others) == 0 && len(wf.Finalizers) > 0 && slow:
		lines = append(lines, "waiting until its record and its steps' logs are in the archive")
		if !workflow.IsForceDeleted(&wf.ObjectMeta) {
			lines = append(lines, "To go on without that: "+b.hints.Command("delete --force", wf))
		}
	}
	return lines
}
