// Package steer makes the changes that a person asks of a workflow, with that person's rights.
// The commands and the page both use it. It prints nothing, and workflow/clientedit decides what an edit is.
package steer

import (
	"context"
	"errors"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	authenticationclient "k8s.io/client-go/kubernetes/typed/authentication/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"

	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/workflow"
)

// Cluster is where the workflows are. It is safe for concurrent use.
type Cluster struct {
	Config    *rest.Config
	Workflows *client.Objects
	Core      corev1client.CoreV1Interface
	// Archive has a workflow that is gone read from its record.
	Archive bool
}

// User returns the name under which the cluster knows the caller, or "" if it does not say, as before Kubernetes 1.28.
func (c Cluster) User(ctx context.Context) string {
	reviews, err := authenticationclient.NewForConfig(c.Config)
	if err != nil {
		return ""
	}
	self, err := reviews.SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if err != nil {
		return ""
	}
	return self.Status.UserInfo.Username
}

// Read reads the workflow with the summary's UID, or else its record, and refuses another that has taken its name.
func (c Cluster) Read(ctx context.Context, summary *workflow.Workflow) (*client.Stored, *workflow.Workflow, error) {
	objects := c.Workflows.In(summary.Namespace)
	stored, err := objects.Read(ctx, summary.Name)
	if gone := apierrors.IsNotFound(err) || err == nil && stored.Summary.UID != summary.UID; gone && c.Archive {
		switch record, archiveErr := objects.ReadArchived(ctx, string(summary.UID)); {
		case record != nil:
			stored, err = record, nil
		case archiveErr != nil && !client.NoHistory(archiveErr):
			err = archiveErr
		}
	}
	if err != nil {
		return nil, nil, err
	}
	if stored.Summary.UID != summary.UID {
		return nil, nil, errors.New("another workflow has taken its name")
	}
	wf, err := stored.Decode(ctx)
	return stored, wf, err
}

// conflictBackoff allows many quick tries, since the controller may be writing the workflow all the time.
var conflictBackoff = wait.Backoff{Steps: 30, Duration: 10 * time.Millisecond, Factor: 1.2, Jitter: 1}

// retryOnConflict reads a workflow and calls write with it, until that does not end in a conflict.
func (c Cluster) retryOnConflict(
	ctx context.Context, summary *workflow.Workflow, write func(*client.Stored, *workflow.Workflow) error,
) error {
	return retry.RetryOnConflict(conflictBackoff, func() error {
		stored, wf, err := c.Read(ctx, summary)
		if err != nil {
			return err
		}
		return write(stored, wf)
	})
}
