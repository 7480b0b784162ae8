package steer

import (
	"context"
	"errors"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/clientedit"
)

// podDeleters bounds the deletions that are in flight at once.
const podDeleters = 16

// A RetryPlan returns the workflow to store, and the names of the pods to delete. It is called again after each conflict.
type RetryPlan func(*workflow.Workflow) (next *workflow.Workflow, pods []string, err error)

// Retry runs a finished workflow again under its name. One that is only in the archive is created again.
func (c Cluster) Retry(ctx context.Context, summary *workflow.Workflow, plan RetryPlan) (retried *client.Stored, err error) {
	err = c.retryOnConflict(ctx, summary, func(stored *client.Stored, wf *workflow.Workflow) error {
		next, pods, err := plan(wf)
		switch {
		case err != nil:
		case stored.Archived:
			retried, err = c.revive(ctx, stored, next)
		default:
			retried, err = c.reopen(ctx, stored, next, pods)
		}
		return err
	})
	return retried, err
}

// revive creates an archived workflow again.
func (c Cluster) revive(ctx context.Context, record *client.Stored, wf *workflow.Workflow) (*client.Stored, error) {
	clientedit.Revive(wf)
	manifest, err := record.Edited(ctx, wf)
	if err != nil {
		return nil, err
	}
	stored, err := c.Workflows.In(wf.Namespace).Submit(ctx, manifest, false)
	if apierrors.IsAlreadyExists(err) {
		return nil, errors.New("another workflow has taken its name; delete that one first, or resubmit this one with --memoized")
	}
	return stored, err
}

// reopen deletes the pods first, since the new run takes their names. A dry run of the write comes
// before that, so that no log is lost if the write would be refused or would conflict.
func (c Cluster) reopen(ctx context.Context, stored *client.Stored, wf *workflow.Workflow, podNames []string) (*client.Stored, error) {
	manifest, err := stored.Edited(ctx, wf)
	if err != nil {
		return nil, err
	}
	pods := c.Core.Pods(wf.Namespace)
	names := sets.New(podNames...)
	list, err := pods.List(ctx, metav1.ListOptions{LabelSelector: workflow.LabelWorkflow + "=" + wf.Name})
	if err != nil {
		return nil, err
	}
	if _, err := c.Workflows.In(wf.Namespace).Replace(ctx, wf.Name, manifest, true); err != nil {
		return nil, err
	}
	var deletions errgroup.Group
	deletions.SetLimit(podDeleters)
	for i := range list.Items {
		if pod := &list.Items[i]; names.Has(pod.Name) && workflow.OwnerUID(pod) == wf.UID {
			deletions.Go(func() error {
				sameUID := metav1.NewUIDPreconditions(string(pod.UID))
				err := pods.Delete(ctx, pod.Name, metav1.DeleteOptions{Preconditions: sameUID})
				if apierrors.IsNotFound(err) || apierrors.IsConflict(err) {
					return nil
				}
				return err
			})
		}
	}
	if err := deletions.Wait(); err != nil {
		return nil, err
	}
	return c.Workflows.In(wf.Namespace).Replace(ctx, wf.Name, manifest, false)
}
