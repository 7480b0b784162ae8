package housekeeping

import (
	"context"
	"errors"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/cache"
	"k8s.io/utils/lru"

	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/internal/kube/offload"
	"github.com/tiphys-io/tiphys/workflow"
)

// maxOutcomes is how many workflows have their steps' phases remembered.
const maxOutcomes = 128

// outcomes reads the phases of steps.
type outcomes struct {
	client *stored.Client

	mu sync.Mutex
	// byUID holds a *phases for each of the last workflows that were read.
	byUID *lru.Cache
}

// phases are those of one version of a workflow.
type phases struct {
	// turn is full during a read, so that a workflow's pods share it.
	turn    chan struct{}
	version string
	// The nodes have only their type and phase. With the log, that is enough to read no more than what changes next.
	offload.Loaded
}

func newOutcomes(client *stored.Client) *outcomes {
	return &outcomes{client: client, byUID: lru.New(maxOutcomes)}
}

func (o *outcomes) of(owner *stored.Object) *phases {
	o.mu.Lock()
	defer o.mu.Unlock()
	known, ok := o.byUID.Get(owner.UID)
	if !ok {
		known = &phases{turn: make(chan struct{}, 1)}
		o.byUID.Add(owner.UID, known)
	}
	return known.(*phases)
}

// stepPhase returns the phase of a pod's step, which may differ from the pod's: one whose injected sidecar was stopped
// has Failed. It is empty if the workflow has no such step, and Running if the workflow has gone or moved on.
func (o *outcomes) stepPhase(ctx context.Context, owner *stored.Object, pod *corev1.Pod) (workflow.Phase, error) {
	known := o.of(owner)
	select {
	case known.turn <- struct{}{}:
		defer func() { <-known.turn }()
	case <-ctx.Done():
		return "", ctx.Err()
	}
	if !stored.AtLeast(known.version, owner.ResourceVersion) {
		loaded, err := o.read(ctx, owner, known.Loaded)
		if errors.Is(err, offload.ErrOutdated) {
			return workflow.Running, nil
		}
		if _, unreadable := errors.AsType[stored.UnreadableError](err); err != nil && !unreadable {
			return "", err
		}
		keepOnlyPhases(loaded.Nodes)
		known.version, known.Loaded = owner.ResourceVersion, loaded
	}
	if node := known.Nodes[pod.Annotations[workflow.AnnotationNodeID]]; node != nil && node.Type.HasPod() {
		return node.Phase, nil
	}
	return "", nil
}

func (o *outcomes) read(ctx context.Context, owner *stored.Object, earlier offload.Loaded) (offload.Loaded, error) {
	if owner.Status == nil { // the cache keeps no nodes of a completed workflow
		live, err := o.client.GetWhole(ctx, cache.MetaObjectToName(owner))
		if apierrors.IsNotFound(err) || err == nil && live.UID != owner.UID {
			return offload.Loaded{}, offload.ErrOutdated
		}
		if err != nil {
			return offload.Loaded{}, fmt.Errorf("reading the workflow: %w", err)
		}
		owner = live
	}
	return o.client.Nodes(ctx, owner, earlier)
}

// keepOnlyPhases has all nodes of one type and phase share a value.
func keepOnlyPhases(nodes workflow.Nodes) {
	type state struct {
		kind  workflow.NodeType
		phase workflow.Phase
	}
	shared := map[state]*workflow.Node{}
	for id, node := range nodes {
		key := state{node.Type, node.Phase}
		if shared[key] == nil {
			shared[key] = &workflow.Node{Type: node.Type, Phase: node.Phase}
		}
		nodes[id] = shared[key]
	}
}
