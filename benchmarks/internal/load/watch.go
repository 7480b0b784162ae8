package load

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/benchmarks/internal/rig"
	"github.com/tiphys-io/tiphys/workflow"
)

// follow feeds the tracker from an empty namespace until ctx ends. It uses plain
// watches, not informers: it caches no object, and a gap, which a relist would
// paper over, could hide a step that ran twice.
func (t *tracker) follow(ctx context.Context, c *rig.Client) error {
	pods, workflows, err := c.Versions(ctx)
	if err != nil {
		return err
	}
	go func() {
		t.fail(fmt.Errorf("watch pods: %w", rig.Stream(ctx, c.Pods.Watch, pods, t.observePod)))
	}()
	go func() {
		err := rig.Stream(ctx, c.Workflows().Watch, workflows, func(wf *metav1.PartialObjectMetadata, _ bool) {
			t.observePhase(wf.Name, workflow.Phase(wf.Labels[workflow.LabelPhase]))
		})
		t.fail(fmt.Errorf("watch workflows: %w", err))
	}()
	return nil
}
