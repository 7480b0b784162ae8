package chaos

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tiphys-io/tiphys/benchmarks/internal/rig"
	"github.com/tiphys-io/tiphys/internal/kube/offload"
	"github.com/tiphys-io/tiphys/internal/testing/clienttest"
	"github.com/tiphys-io/tiphys/workflow"
)

// observer records every version of every pod and workflow, over a connection that no fault touches.
type observer struct {
	mu      sync.Mutex
	history []event
	// pods and workflows have what exists, and seen the name of each workflow that ever did.
	pods      map[types.UID]*podState
	workflows map[string]*workflowState
	seen      map[string]bool
	created   int
	// deletedEarly counts the pods that were deleted after they had finished and before they were released.
	deletedEarly int
	// offloaded counts the versions of workflows that named a segment.
	offloaded int
}

func newObserver() *observer {
	return &observer{pods: map[types.UID]*podState{}, workflows: map[string]*workflowState{}, seen: map[string]bool{}}
}

// follow records an empty namespace until ctx ends, and shows each version of a pod to the kubelet.
func (o *observer) follow(ctx context.Context, c *rig.Client, k *kubelet, fail func(error)) error {
	workflows, err := clienttest.Typed(c.Config, c.Namespace)
	if err != nil {
		return err
	}
	record := func(e event, err error) {
		if err != nil {
			fail(err)
			return
		}
		o.record(e)
	}
	onPod := func(pod *corev1.Pod, gone bool) {
		record(podEvent(pod, gone))
		k.podChanged(ctx, pod, gone)
	}
	known := map[types.UID]offload.Loaded{}
	onWorkflow := func(wf *workflow.Workflow, gone bool) {
		loaded, err := o.loadNodes(ctx, c, wf, known[wf.UID])
		if err != nil {
			fail(fmt.Errorf("version %s of workflow %s: %w", wf.ResourceVersion, wf.Name, err))
			return
		}
		if known[wf.UID] = loaded; gone {
			delete(known, wf.UID)
		}
		record(workflowEvent(wf, gone))
	}
	return rig.Follow(ctx, c, workflows.Watch, onPod, onWorkflow, fail)
}

// loadNodes puts a version's offloaded nodes, if it has any, in its status.
func (o *observer) loadNodes(ctx context.Context, c *rig.Client, wf *workflow.Workflow, earlier offload.Loaded) (offload.Loaded, error) {
	reference := wf.Status.OffloadNodeStatusVersion
	if reference == "" {
		return offload.Loaded{}, nil
	}
	loaded, err := c.Offloaded().Load(ctx, &wf.ObjectMeta, reference, earlier)
	wf.Status.Nodes = loaded.Nodes
	if err == nil && loaded.Log.SegmentBytes() > 0 {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.offloaded++
	}
	return loaded, err
}

func (o *observer) record(e event) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.history = append(o.history, e)
	if wf := e.workflow; wf != nil {
		o.workflows[wf.name] = wf
		o.seen[wf.name] = true
		if wf.gone {
			delete(o.workflows, wf.name)
		}
		return
	}
	pod, before := e.pod, o.pods[e.pod.uid]
	owner := o.workflows[pod.workflow]
	if before == nil {
		o.created++
	} else if pod.hasFinalizer && pod.finished() && pod.deleting && !before.deleting && owner != nil && !owner.deleting {
		o.deletedEarly++
	}
	o.pods[pod.uid] = pod
	if pod.gone {
		delete(o.pods, pod.uid)
	}
}

// snapshot is the state of the namespace at one moment.
type snapshot struct {
	seen, deletedEarly, offloaded int
	// workflows and pods exist. Of those, unfinished workflows are under way or being deleted.
	workflows, unfinished, pods int
}

// idle reports whether all the submitted workflows have been seen, and have finished.
func (c snapshot) idle(submitted int) bool { return c.seen == submitted && c.unfinished == 0 }

func (o *observer) snapshot() snapshot {
	o.mu.Lock()
	defer o.mu.Unlock()
	c := snapshot{seen: len(o.seen), deletedEarly: o.deletedEarly, offloaded: o.offloaded, workflows: len(o.workflows), pods: len(o.pods)}
	for _, wf := range o.workflows {
		if wf.deleting || !wf.phase.Finished() {
			c.unfinished++
		}
	}
	return c
}

// garbage returns the pods of workflows that have gone, but for a cleanup's, which has no owner reference and so is left
// to the controller. It adds the pods whose deletion was cut short between its two writes, which a kubelet would finish.
func (o *observer) garbage() (pods []*podState) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, pod := range o.pods {
		orphaned := o.workflows[pod.workflow] == nil && !strings.Contains(pod.node, cleanupInfix)
		if o.seen[pod.workflow] && (pod.deleting && !pod.hasFinalizer || !pod.deleting && orphaned) {
			pods = append(pods, pod)
		}
	}
	return pods
}

func (o *observer) unfinishedPods() []*podState {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(o.pods)), (*podState).finished)
}

// selectWorkflows returns the names of the workflows that keep accepts, in order.
func (o *observer) selectWorkflows(keep func(*workflowState) bool) []string {
	o.mu.Lock()
	defer o.mu.Unlock()
	var names []string
	for name, wf := range o.workflows {
		if keep(wf) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}
