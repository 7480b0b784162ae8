package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"

	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/cli/headline"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/clientedit"
	"github.com/tiphys-io/tiphys/workflow/schedule"
)

// run starts the slots in order. Those that an earlier backfill has left running take their places first.
func (f *backfill) run() (err error) {
	left := f.announce()
	if f.options.rerun && left > 0 {
		if err := f.forget(); err != nil {
			return fmt.Errorf("--rerun: %w", err)
		}
	}
	var running sync.WaitGroup
	places := make(chan struct{}, f.options.parallelism)
	for _, slot := range slices.Concat(f.slotsFor(actionAwait), f.slotsFor(actionRun)) {
		places <- struct{}{}
		wf := f.existing[slot.Workflow]
		if wf == nil {
			if f.mustStop() {
				break
			}
			if wf, err = f.start(slot); err != nil {
				break
			}
			left--
		}
		running.Go(func() {
			defer func() { <-places }()
			if wf != nil {
				f.await(slot, wf)
			}
		})
	}
	running.Wait()
	f.conclude(left)
	f.failed = f.failed || len(f.failedEarlier()) > 0 // The period is not made up.
	return err
}

func (f *backfill) slotsFor(a action) []schedule.Slot {
	return slices.DeleteFunc(slices.Clone(f.slots), func(slot schedule.Slot) bool { return f.actionFor(slot) != a })
}

func (f *backfill) mustStop() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.ctx.Err() != nil || f.failed && !f.options.keepGoing
}

// readCron returns the CronWorkflow as it is now.
func (f *backfill) readCron() (*schedule.Summary, error) {
	stored, err := f.workflows.Crons().Read(f.ctx, f.summary.Name)
	switch {
	case apierrors.IsNotFound(err) || err == nil && (stored.Summary.UID != f.summary.UID || stored.Summary.DeletionTimestamp != nil):
		return nil, errors.New("the CronWorkflow was deleted")
	case err != nil:
		return nil, err
	}
	return new(schedule.Summarize(stored.JSON, time.Now())), nil
}

// forget takes the slots off the record, so that a backfill without --rerun can go on where this one has stopped.
func (f *backfill) forget() error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		cron, err := f.readCron()
		if err != nil {
			return err
		}
		record := cron.RecordWithout(f.slotsFor(actionRun))
		return f.workflows.Crons().Edit(f.ctx, f.summary.Name, fmt.Appendf(nil,
			`{"metadata": {"resourceVersion": %q, "annotations": {%q: %q}}}`, cron.Cron.ResourceVersion, schedule.AnnotationRecord, record))
	})
}

// start returns a slot's workflow, or nil if someone else has run the slot since the plan.
func (f *backfill) start(slot schedule.Slot) (wf *workflow.Workflow, err error) {
	var awaited string
	err = wait.PollUntilContextCancel(f.ctx, 400*time.Millisecond, true, func(context.Context) (done bool, err error) {
		// In this order: a workflow that has gone by now is on the record by the time that this is read.
		stored, err := f.workflows.Read(f.ctx, slot.Workflow)
		if err == nil {
			wf, err = f.adopt(slot, stored.Summary)
			return true, err
		} else if !apierrors.IsNotFound(err) {
			return false, err
		}
		cron, err := f.readCron()
		if err != nil {
			return false, err
		}
		if cron.FateOf(slot.Time) != schedule.Owed {
			f.report(slot, "was run by someone else")
			return true, nil
		}
		if free, err := f.isFree(cron, &awaited); !free {
			return false, err
		}
		wf, err = f.create(slot)
		if apierrors.IsAlreadyExists(err) {
			return false, nil
		}
		return true, err
	})
	if err != nil {
		return nil, fmt.Errorf("start the slot at %s: %w", slot.Time.Format(time.RFC3339), err)
	}
	return wf, nil
}

// adopt takes a workflow that has appeared since the plan.
func (f *backfill) adopt(slot schedule.Slot, wf *workflow.Workflow) (*workflow.Workflow, error) {
	if !metav1.IsControlledBy(wf, f.summary) {
		return nil, fmt.Errorf("the name %s is taken by a workflow that the CronWorkflow does not own", wf.Name)
	}
	f.report(slot, wf.Name+" was started by someone else")
	return wf, nil
}

// isFree applies the concurrency policy. It says what it waits for if that differs from last, which it then sets.
func (f *backfill) isFree(cron *schedule.Summary, last *string) (bool, error) {
	setting := cmp.Or(exclusion(cron.Cron), f.exclusion)
	if setting == "" {
		return true, nil
	}
	var live string
	if cron.Imminent() {
		live = "the slot that is due"
	}
	err := f.workflows.Metadata().Each(f.ctx, runsSelector(f.summary.Name)+","+workflow.LabelCompleted+"!=true", func(stored *client.Stored) {
		live = stored.Summary.Name
	})
	if live != "" && live != *last {
		*last = live
		f.mu.Lock()
		defer f.mu.Unlock()
		f.note(fmt.Sprintf("Waiting for %s, since %s.", live, setting))
	}
	return live == "" && err == nil, err
}

func (f *backfill) create(slot schedule.Slot) (*workflow.Workflow, error) {
	var m manifest
	if err := json.Unmarshal(f.checked.JSON, &m); err != nil {
		return nil, err
	}
	m.Metadata = f.cron.Backfill(slot.Time).ObjectMeta
	clientedit.SetCreator(&m.Metadata.Labels, f.user())
	data, err := json.Marshal(m)
	if err != nil {
		return nil, err
	}
	stored, err := f.workflows.Submit(f.ctx, data, false)
	if err != nil {
		return nil, err
	}
	f.report(slot, slot.Workflow+" created")
	return stored.Summary, nil
}

func (f *backfill) report(slot schedule.Slot, text string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.print(slot.Time.Format(time.RFC3339) + "  " + display.Clean(text))
}

func (f *backfill) await(slot schedule.Slot, wf *workflow.Workflow) {
	var waits headline.Headline
	last, err := followToEnd(f.ctx, f.batch, wf, func(stored *client.Stored) {
		if line := headline.OfStored(stored); line != waits && line.Kind != "" && line.Kind != headline.Failure {
			waits = line
			f.report(slot, wf.Name+": "+line.Text)
		}
	})
	if f.ctx.Err() != nil {
		return
	}
	if last != nil && last.Summary.Status.Phase.Unsuccessful() {
		wf = last.DecodeOrSummary(f.ctx) // for the name of the step that failed
	} else if last != nil {
		wf = last.Summary
	}
	if err == nil {
		f.report(slot, display.Outcome(wf, time.Now()))
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.checkFor(wf, err) && wf.Status.Phase == workflow.Succeeded {
		f.succeeded++
		return
	}
	f.unsuccessful++
	f.failed = true
	if err == nil {
		f.note("To see why: " + f.hints.Command("why", wf))
	}
}

// conclude is given how many slots were not started.
func (f *backfill) conclude(left int) {
	f.note(fmt.Sprintf("%d succeeded, %d failed, %d not started.", f.succeeded, f.unsuccessful, left))
	if f.unsuccessful > 0 {
		f.note("A slot that failed counts as run: retry its workflow, or once that has gone, backfill the slot with --rerun.")
	}
	if f.ctx.Err() != nil {
		f.note("The workflows that have started go on.")
	}
	switch {
	case left > 0 && f.options.rerun:
		f.note("To go on with the rest, run the same command without --rerun.")
	case left > 0:
		f.note("To go on with the rest, run the same command again.")
	}
	if cron, err := f.readCron(); err == nil {
		if owed := cron.OwedSince(f.began); owed.Count > 0 && cron.State == schedule.Active {
			f.note("Meanwhile the CronWorkflow has missed " + display.Slots(owed) + ".")
			f.note("To make that up: " + backfillHint(f.batch, f.summary, owed))
		}
	}
}
