package steer

import (
	"cmp"
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/tiphys-io/tiphys/internal/cli/client"
	"github.com/tiphys-io/tiphys/internal/kube/storedjson"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/clientedit"
)

// Resubmit starts a copy of a workflow that Read has returned. It sets the options Name and ByReference itself.
func (c Cluster) Resubmit(
	ctx context.Context, stored *client.Stored, wf *workflow.Workflow, options clientedit.ResubmitOptions,
) (*client.Stored, error) {
	if options.Memoized { // Node IDs depend on the name, so generate it here as the API server would.
		const maxPrefix, suffix = 58, 5
		prefix := cmp.Or(wf.GenerateName, wf.Name+"-")
		options.Name = prefix[:min(len(prefix), maxPrefix)] + rand.String(suffix)
	}
	options.ByReference = stored.Offloaded()
	manifest, err := resubmitted(ctx, stored, wf, options)
	if err == nil && len(manifest) > storedjson.CompressAbove && !stored.Archived {
		options.ByReference = true
		manifest, err = resubmitted(ctx, stored, wf, options)
	}
	if err != nil {
		return nil, err
	}
	return c.Workflows.In(wf.Namespace).Submit(ctx, manifest, false)
}

func resubmitted(ctx context.Context, stored *client.Stored, wf *workflow.Workflow, options clientedit.ResubmitOptions) ([]byte, error) {
	next, err := clientedit.Resubmit(wf, options, time.Now())
	if err != nil {
		return nil, err
	}
	if !stored.Archived {
		return stored.Derived(next)
	}
	next.OwnerReferences = nil // if its owner has gone too, Kubernetes would delete the copy
	manifest, err := stored.Derived(next)
	if err != nil {
		return nil, err
	}
	return stored.Fit(ctx, manifest, next) // the controller could not copy its nodes
}
