//go:build linux

package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/cli/hint"
	"github.com/tiphys-io/tiphys/internal/cli/localrun"
	"github.com/tiphys-io/tiphys/internal/cli/progress"
	"github.com/tiphys-io/tiphys/internal/cli/steer"
	"github.com/tiphys-io/tiphys/internal/localcluster"
	"github.com/tiphys-io/tiphys/workflow"
)

// An execution runs one workflow on a throwaway cluster. It also deletes the workflow,
// since its cleanup cannot run once the cluster is gone.
type execution struct {
	submission *submission
	console    *display.Console
	decider    *localrun.Decider
	approver   *localrun.Approver
	lines      *progress.Lines

	// These are set by prepare.
	local     *localcluster.Cluster
	core      corev1client.CoreV1Interface
	workflows *client.Objects
	store     *localrun.Store
	submitted *workflow.Workflow

	// aborts gets each reason why the workflow cannot go on.
	aborts chan error
}

// A cleanupError matters more than an interruption, as something has leaked.
type cleanupError struct{ reason string }

func (e cleanupError) Error() string { return "the cleanup did not succeed: " + e.reason }

// newExecution takes a terminal that may be nil.
func (o *runOptions) newExecution(s *submission, console *display.Console, terminal io.ReadWriter) *execution {
	e := &execution{submission: s, console: console, decider: localrun.NewDecider(s.plan), aborts: make(chan error, 1)}
	e.lines = &progress.Lines{Console: console, NoHints: !o.wait, NoStarts: s.plan.Intervenes()}
	e.decider.Started = e.lines.Started
	e.decider.Abort = func(err error) {
		select {
		case e.aborts <- err:
		default: // The first says enough.
		}
	}
	e.approver = &localrun.Approver{Decider: e.decider, Resume: o.resume, Wait: o.wait}
	if terminal != nil {
		e.approver.Terminal = &localrun.Terminal{In: terminal, Prompt: func(question string) (done func()) {
			done = e.lines.HideStatus()
			_, _ = fmt.Fprintln(terminal, console.Mark(workflow.Pending)+" "+question)
			return done
		}}
	}
	return e
}

// prepare submits the workflow to a cluster whose controller has yet to start.
func (e *execution) prepare(ctx context.Context, local *localcluster.Cluster, k *keeper) (err error) {
	s := e.submission
	e.local = local
	if e.core, err = corev1client.NewForConfig(local.Config()); err != nil {
		return err
	}
	if e.workflows, err = client.New(local.Config(), s.namespace); err != nil {
		return err
	}
	if e.store, err = localrun.NewStore(local, s.namespace); err != nil {
		return err
	}
	if e.submitted, err = s.submit(ctx, e.core, e.workflows, k); err != nil {
		return err
	}
	e.decider.Begin(e.submitted, e.store)
	e.approver.Cluster = steer.Cluster{Config: local.Config(), Workflows: e.workflows, Core: e.core}
	return e.store.Upload(ctx, s.inputs)
}

// wait returns the workflow's last state, unless it is interrupted. An interruption deletes the workflow and
// waits for its finalizers, and an abort terminates it. The end of ctx returns at once.
func (e *execution) wait(ctx, interrupted context.Context) (*workflow.Workflow, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// Printing can block for good on a full pipe, so it happens in another goroutine.
	var wf *workflow.Workflow
	done := make(chan error, 1)
	go func() {
		var err error
		wf, err = e.follow(ctx)
		done <- err
	}()
	var aborted error
	for interruption := interrupted.Done(); ; {
		select {
		case err := <-done:
			if interrupted.Err() == nil && len(e.aborts) > 0 {
				aborted = cmp.Or(aborted, <-e.aborts)
			}
			if interrupted.Err() == nil {
				return wf, errors.Join(aborted, err)
			} else if _, leaked := errors.AsType[cleanupError](err); leaked {
				return nil, err
			}
			return nil, context.Cause(interrupted)
		case err := <-e.local.Failed():
			return nil, err
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case err := <-e.aborts:
			if aborted = cmp.Or(aborted, err); !e.terminate(ctx) {
				return nil, cleanupError{err.Error()}
			}
		case <-interruption:
			interruption = nil
			if terminating, err := e.remove(ctx); err != nil || !terminating {
				return nil, context.Cause(interrupted)
			}
			const notice = " Waiting for the workflow's shutdown and cleanup. Press Ctrl-C again to give up."
			go e.console.Print(e.console.Mark(workflow.Pending) + notice)
		}
	}
}

// terminate reports false if the workflow is being deleted, since nothing ends a cleanup early.
func (e *execution) terminate(ctx context.Context) bool {
	if stored, err := e.workflows.Read(ctx, e.submitted.Name); err == nil && stored.Summary.DeletionTimestamp != nil {
		return false
	}
	_ = steer.Shutdown(ctx, e.workflows, e.submitted, workflow.ShutdownTerminate) // It fails only if the workflow is gone.
	return true
}

func (e *execution) remove(ctx context.Context) (terminating bool, err error) {
	left, err := e.workflows.Remove(ctx, &e.submitted.ObjectMeta, metav1.DeletePropagationBackground)
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return left != nil, err
}

// follow returns once the workflow is over and all its output is printed.
func (e *execution) follow(ctx context.Context) (*workflow.Workflow, error) {
	output := progress.FollowOutput(e.core.Pods(e.submitted.Namespace), e.submitted, e.console)
	output.Retain = e.mayBeDeleted
	go output.Run(ctx)
	e.lines.Hints = hint.Hints{Kubeconfig: e.local.Kubeconfig()}
	e.lines.CatchUp = func(pod string) { output.CatchUp(ctx, pod) }
	stopClock := e.lines.Start()
	defer stopClock()
	approving, stopApproving := context.WithCancel(ctx)
	var approver sync.WaitGroup
	approver.Go(func() { e.approver.Run(approving) })

	var wf *workflow.Workflow
	var failure error
	err := e.workflows.Follow(ctx, &e.submitted.ObjectMeta, func(stored *client.Stored) (over bool) {
		wf, failure = stored.Decode(ctx)
		if failure == nil {
			e.lines.Update(e.decider.Marked(wf))
			e.decider.Update(wf)
			over, failure = e.advance(ctx, wf)
		}
		return over || failure != nil
	})
	stopApproving()
	approver.Wait()
	if err != nil {
		return nil, fmt.Errorf("follow the workflow: %w", err)
	}
	if failure == nil && (wf == nil || !wf.Status.Phase.Finished()) {
		failure = errDeleted
	}
	// A step that was stopped may still be running, and its log ends only when it does.
	e.local.StopSteps()
	return wf, errors.Join(failure, output.Finish(ctx))
}

// advance deletes a finished workflow that has a cleanup, and gives that cleanup one try.
func (e *execution) advance(ctx context.Context, wf *workflow.Workflow) (over bool, err error) {
	switch {
	case wf.DeletionTimestamp != nil:
		for _, kind := range []workflow.ConditionType{workflow.ConditionCleanupFailed, workflow.ConditionCleanupAbandoned} {
			if condition := wf.Status.FindCondition(kind); condition != nil {
				return true, cleanupError{condition.Message}
			}
		}
	case !wf.Status.Phase.Finished():
	case !slices.Contains(wf.Finalizers, workflow.OnDeleteFinalizer):
		return true, nil
	default:
		if _, err := e.remove(ctx); err != nil {
			return true, fmt.Errorf("delete the workflow to run its cleanup: %w", err)
		}
	}
	return false, nil
}

// mayBeDeleted reports whether the controller may delete a pod, and so its log, as soon as it has finished.
func (e *execution) mayBeDeleted(pod *corev1.Pod) bool {
	spec := &e.submitted.Spec
	podGC := spec.PodGC != nil || spec.WorkflowTemplateRef != nil // A template can ask for pod GC too.
	return podGC || pod.Labels[workflow.LabelDetached] == workflow.DetachedForCleanup
}
