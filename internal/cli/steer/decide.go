package steer

import (
	"cmp"
	"context"
	"time"

	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/clientedit"
)

// A Decision ends suspend steps.
type Decision struct {
	clientedit.NodeEdit
	User string
	// Choose returns the IDs of the steps. It is called again after each conflict, and must not then return a later step.
	Choose func(*workflow.Workflow) ([]string, error)
}

// Decide stores a decision.
func (c Cluster) Decide(ctx context.Context, summary *workflow.Workflow, d Decision) error {
	if d.Phase != workflow.Succeeded {
		d.Message = cmp.Or(d.Message, "rejected")
	}
	return c.retryOnConflict(ctx, summary, func(stored *client.Stored, wf *workflow.Workflow) error {
		ids, err := d.Choose(wf)
		if err != nil {
			return err
		}
		next, err := clientedit.Decide(wf, ids, d.NodeEdit, time.Now())
		if err != nil {
			return err
		}
		clientedit.RecordDecision(next, ids, d.Phase, d.User)
		manifest, err := stored.Edited(ctx, next)
		if err == nil {
			_, err = c.Workflows.In(wf.Namespace).Replace(ctx, wf.Name, manifest, false)
		}
		return err
	})
}
