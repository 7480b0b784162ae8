package load

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/tiphys-io/tiphys/benchmarks/internal/rig"
	"github.com/tiphys-io/tiphys/workflow"
)

// maxProblems bounds the message of a trial in which everything went wrong.
const maxProblems = 5

// unsuccessful is the failure of a workflow. The watch carries no status, so explain adds the message.
type unsuccessful struct {
	name  string
	phase workflow.Phase
}

func (u *unsuccessful) Error() string { return fmt.Sprintf("workflow %s ended in %s", u.name, u.phase) }

func explain(ctx context.Context, c *rig.Client, err error) error {
	if failure, ok := errors.AsType[*unsuccessful](err); ok {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), setupLimit) // the failure has ended ctx
		defer cancel()
		if wf, getErr := rig.Get[workflow.Workflow](ctx, c, c.Path("workflows/"+failure.name)); getErr == nil {
			return fmt.Errorf("%w: %s", err, wf.Status.Message)
		}
	}
	return err
}

// verify judges a finished trial against a live list of its pods.
func (t *tracker) verify(live []metav1.PartialObjectMetadata, wantReleased bool) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	var problems []error
	for i := range live {
		switch pod := &live[i].ObjectMeta; {
		case t.pods[pod.UID] == nil && pod.Labels[workflow.LabelComponent] != workflow.ComponentAgent:
			problems = append(problems, fmt.Errorf("pod %s appeared after the last step", pod.Name))
		case wantReleased && t.pods[pod.UID] != nil && rig.HasFinalizer(pod):
			problems = append(problems, fmt.Errorf("pod %s still has its finalizer", pod.Name))
		}
	}
	for _, b := range t.batches {
		for _, j := range b.jobs {
			if err := j.verify(); err != nil {
				problems = append(problems, err)
			}
		}
	}
	if !t.podsSucceeded() {
		problems = append(problems, errors.New("a step succeeded, and its pod did not"))
	}
	if extra := len(problems) - maxProblems; extra > 0 {
		problems = append(problems[:maxProblems], fmt.Errorf("and %d more", extra))
	}
	return errors.Join(problems...)
}

func (j *job) verify() error {
	switch {
	case j.oversized && j.phase.Unsuccessful():
		return nil
	case j.oversized:
		return fmt.Errorf("workflow %s is %q, and was not refused", j.name, j.phase)
	case j.created != j.pods():
		return fmt.Errorf("workflow %s had %d pods for %d steps", j.name, j.created, j.pods())
	case j.keepRunning:
		return nil
	case j.phase != workflow.Succeeded:
		return fmt.Errorf("workflow %s is %q, not Succeeded", j.name, j.phase)
	case j.finished != j.pods():
		return fmt.Errorf("workflow %s succeeded with %d of %d pods finished", j.name, j.finished, j.pods())
	}
	return nil
}

// verifyStored reads back the workflows of which more than the phase matters.
func (t *trial) verifyStored(ctx context.Context) error {
	for _, j := range t.tracker.jobs { // No more are added.
		var err error
		switch {
		case j.oversized:
			err = verifyRefusal(ctx, t.client, j)
		case j.outputSize > 0:
			var nodes workflow.Nodes
			if nodes, err = t.client.Nodes(ctx, j.name); err == nil {
				err = j.verifyOutputs(nodes)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func verifyRefusal(ctx context.Context, c *rig.Client, j *job) error {
	wf, err := rig.Get[workflow.Workflow](ctx, c, c.Path("workflows/"+j.name))
	if err == nil && !strings.Contains(wf.Status.Message, "too large") {
		return fmt.Errorf("workflow %s did not end for its size: %s", j.name, wf.Status.Message)
	}
	return err
}

// checkStalled fails unless the controller has taken up workflows of the namespace, and none got a pod.
func checkStalled(ctx context.Context, c *rig.Client) error {
	// Argo stores a phase only after its create has timed out.
	err := wait.PollUntilContextTimeout(ctx, probePause, 3*rig.WebhookTimeout, true, func(ctx context.Context) (bool, error) {
		started, err := c.Workflows().List(ctx, metav1.ListOptions{LabelSelector: workflow.LabelPhase})
		return err == nil && len(started.Items) > 0, err
	})
	if err != nil {
		return fmt.Errorf("wait for a workflow to start in the namespace of the webhook: %w", cmp.Or(context.Cause(ctx), err))
	}
	pods, err := c.LivePods(ctx)
	if err == nil && len(pods) > 0 {
		return fmt.Errorf("pod %s got past the webhook", pods[0].Name)
	}
	return err
}
