package housekeeping

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/workflow"
)

// maxOutcomes is how many versions of workflows have their steps' phases remembered.
const maxOutcomes = 128

// stepPhase returns the phase of a pod's step, which may differ from the pod's: one whose injected sidecar
// was stopped has Failed. It is empty if the workflow has no such step, and Running if the workflow has gone.
func (g *PodGC) stepPhase(ctx context.Context, owner *stored.Object, pod *corev1.Pod) (workflow.Phase, error) {
	key := string(owner.UID) + "/" + owner.ResourceVersion
	id := pod.Annotations[workflow.AnnotationNodeID]
	if phases, ok := g.outcomes.Get(key); ok {
		return phases.(map[string]workflow.Phase)[id], nil
	}
	if owner.Status == nil { // the cache keeps no nodes of a completed workflow
		live, err := g.config.Client.GetWhole(ctx, cache.MetaObjectToName(owner))
		if apierrors.IsNotFound(err) || err == nil && live.UID != owner.UID {
			return workflow.Running, nil
		}
		if err != nil {
			return "", fmt.Errorf("reading the workflow: %w", err)
		}
		owner = live
	}
	phases := map[string]workflow.Phase{}
	for nodeID, node := range stored.Decode(owner).Workflow.Status.Nodes {
		if node != nil && node.Type.HasPod() {
			phases[nodeID] = node.Phase
		}
	}
	g.outcomes.Add(key, phases)
	return phases[id], nil
}
