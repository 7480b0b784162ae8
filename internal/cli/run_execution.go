//go:build linux

package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/cli/hint"
	"github.com/tiphys-io/tiphys/internal/cli/progress"
	"github.com/tiphys-io/tiphys/internal/localcluster"
	"github.com/tiphys-io/tiphys/workflow"
)

// An execution runs one workflow on a throwaway cluster. It also deletes the workflow,
// since its cleanup cannot run once the cluster is gone.
type execution struct {
	local     *localcluster.Cluster
	console   *display.Console
	pods      corev1client.PodInterface
	workflows *client.Objects
	submitted *workflow.Workflow
}

// A cleanupError matters more than an interruption, as something has leaked.
type cleanupError struct{ reason string }

func (e cleanupError) Error() string { return "the cleanup did not succeed: " + e.reason }

func newExecution(ctx context.Context, local *localcluster.Cluster, s *submission, console *display.Console) (*execution, error) {
	core, err := corev1client.NewForConfig(local.Config())
	if err != nil {
		return nil, err
	}
	e := &execution{local: local, console: console, pods: core.Pods(s.namespace)}
	if e.workflows, err = client.New(local.Config(), s.namespace); err != nil {
		return nil, err
	}
	if e.submitted, err = s.submit(ctx, core, e.workflows); err != nil {
		return nil, err
	}
	return e, nil
}

// wait returns the workflow's last state, unless it is interrupted. An interruption deletes
// the workflow and waits for its finalizers. The end of ctx returns at once.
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
	for interruption := interrupted.Done(); ; interruption = nil {
		select {
		case err := <-done:
			if interrupted.Err() == nil {
				return wf, err
			} else if _, leaked := errors.AsType[cleanupError](err); leaked {
				return nil, err
			}
			return nil, context.Cause(interrupted)
		case err := <-e.local.Failed():
			return nil, err
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-interruption:
			if terminating, err := e.remove(ctx); err != nil || !terminating {
				return nil, context.Cause(interrupted)
			}
			const notice = " Waiting for the workflow's shutdown and cleanup. Press Ctrl-C again to give up."
			go e.console.Print(e.console.Mark(workflow.Pending) + notice)
		}
	}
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
	output := progress.FollowOutput(e.pods, e.submitted, e.console)
	output.Retain = e.mayBeDeleted
	go output.Run(ctx)
	lines := &progress.Lines{
		Console: e.console,
		Hints:   hint.Hints{Kubeconfig: e.local.Kubeconfig()},
		CatchUp: func(pod string) { output.CatchUp(ctx, pod) },
	}
	stopClock := lines.Start()
	defer stopClock()

	var wf *workflow.Workflow
	var failure error
	err := e.workflows.Follow(ctx, &e.submitted.ObjectMeta, func(stored *client.Stored) (over bool) {
		wf, failure = stored.Decode(ctx)
		if failure == nil {
			lines.Update(wf)
			over, failure = e.advance(ctx, wf)
		}
		return over || failure != nil
	})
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
