package queue

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/tiphys-io/tiphys/indexes"
	"github.com/tiphys-io/tiphys/internal/kube/apicall"
	"github.com/tiphys-io/tiphys/workflow"
)

// resolveDeleted finds the pods of a deleted workflow: in the index, and then
// in its nodes for those that the index has not heard of yet.
func (c *PodCleanup) resolveDeleted(ctx context.Context, t task) error {
	parked, _ := c.parked.Load(t.owner)
	final, ok := parked.(*parkedWorkflow)
	if !ok {
		return nil
	}
	pods := indexes.PodsOf(c.config.Pods, t.workflow, t.owner)
	nodes, outage := c.readNodes(ctx, t, final)
	missed := missedByIndex(final.Meta(), nodes, pods)
	deleted := false
	if len(pods)+len(missed) > 0 {
		var err error
		if deleted, err = c.confirmDeletion(ctx, t, final.Meta()); err != nil {
			return err
		}
	}
	if deleted {
		for _, pod := range pods {
			c.enqueue(pod, PathIndex, leaveAlone) // deleting them is the garbage collector's business
		}
		for _, name := range missed {
			c.tasks.Add(task{kind: releasePod, workflow: t.workflow, owner: t.owner, release: release{pod: name, path: PathFallback}})
		}
	}
	final.indexRead.Store(true)
	if outage == nil {
		c.parked.CompareAndDelete(t.owner, parked) // one that came back to the watch may have left it again
	}
	// checkOwner has done nothing until now, so run it again for pods cached meanwhile.
	c.CheckOwner(t.workflow, t.owner)
	return outage
}

// nodesTimeout allows for the many calls that offloaded nodes may take.
const nodesTimeout = 2 * time.Minute

// readNodes returns an error only if a later try may succeed.
func (c *PodCleanup) readNodes(ctx context.Context, t task, final DeletedWorkflow) (workflow.Nodes, error) {
	ctx, cancel := context.WithTimeout(ctx, nodesTimeout)
	defer cancel()
	nodes, err := final.Nodes(ctx)
	if apicall.Unavailable(err) {
		return nil, err
	}
	if err != nil {
		c.config.Log.WithField("workflow", t.workflow).WithError(err).
			Warn("Cannot read the nodes of a deleted workflow; the orphan check will find any pod that the index missed")
	}
	return nodes, nil
}

// confirmDeletion reports whether a workflow that has left the watch is deleted. The event
// is the same if only its instance label has changed, and then another controller needs its pods.
func (c *PodCleanup) confirmDeletion(ctx context.Context, t task, final *metav1.ObjectMeta) (bool, error) {
	if final.DeletionTimestamp == nil || workflow.HasFinalizer(final) {
		live, err := c.readOwner(ctx, t)
		if err != nil || live != nil && live.UID == t.owner {
			return false, err
		}
	}
	c.gone.Set(t.owner, nil, expiry)
	return true, nil
}

// missedByIndex returns the names of the pods that a deleted workflow's nodes may have, other than the indexed ones.
func missedByIndex(final *metav1.ObjectMeta, nodes workflow.Nodes, pods []*corev1.Pod) (names []string) {
	indexed := make(map[string]bool, len(pods))
	for _, pod := range pods {
		// After a retry, or if the pod was being replaced, another may have that name.
		replaced := nodes[pod.Annotations[workflow.AnnotationNodeID]].Replaces(pod)
		indexed[pod.Name] = workflow.SameRun(final, pod) && !replaced
	}
	for _, node := range nodes {
		// A node has an exit code only if its pod has been through the cache, so the index did not miss that one.
		if !node.Type.HasPod() || node.Outputs != nil && node.Outputs.ExitCode != nil {
			continue
		}
		// A status may have been written by anyone, and a name that no pod can have would be tried for ever.
		if name := workflow.RunsIn(final, node); !indexed[name] && len(validation.IsDNS1123Subdomain(name)) == 0 {
			indexed[name] = true
			names = append(names, name)
		}
	}
	return names
}

// checkOwner releases the pods of a workflow that will record no more outcomes.
func (c *PodCleanup) checkOwner(ctx context.Context, t task) error {
	parked, _ := c.parked.Load(t.owner)
	if final, ok := parked.(*parkedWorkflow); ok && !final.indexRead.Load() || inUse(c.config.Owners.Cached(t.workflow), t) {
		return nil // whatever ends its use is an event, and leads back here
	}
	// The pods are read before the owner, so that none is newer than what is said of it.
	pods := indexes.PodsOf(c.config.Pods, t.workflow, t.owner)
	pods = slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { _, taken := c.queued.Get(pod.UID); return taken })
	if len(pods) == 0 {
		return nil
	}
	owner, err := c.confirmOwner(ctx, t, pods)
	if err != nil || inUse(owner, t) {
		return err
	}
	finished := owner != nil && owner.UID == t.owner && owner.DeletionTimestamp == nil
	for _, pod := range pods {
		stop := leaveAlone
		if finished {
			stop = planStop(pod)
		}
		c.enqueue(pod, PathOrphan, stop)
	}
	return nil
}

// inUse is also true of a deleted workflow with a finalizer of ours: the outcomes of safe shutdowns and cleanups count.
func inUse(owner *metav1.ObjectMeta, t task) bool {
	switch {
	case owner == nil || owner.UID != t.owner:
		return false
	case owner.DeletionTimestamp != nil:
		return workflow.HasFinalizer(owner)
	}
	return owner.Labels[workflow.LabelCompleted] != "true"
}

// confirmOwner returns the workflow that has the owner's name, from the cache
// where that cannot mislead, and else by one live read.
func (c *PodCleanup) confirmOwner(ctx context.Context, t task, pods []*corev1.Pod) (*metav1.ObjectMeta, error) {
	if _, gone := c.gone.Get(t.owner); gone {
		return nil, nil
	}
	owner := c.config.Owners.Cached(t.workflow)
	// A deletion is never taken back. An end may be followed by a retry, whose pods bear another stamp, or by a cleanup.
	newer := func(pod *corev1.Pod) bool {
		return workflow.MayPredate(owner, pod) || pod.Labels[workflow.LabelDetached] == workflow.DetachedForCleanup
	}
	if owner != nil && owner.UID == t.owner && (owner.DeletionTimestamp != nil || !slices.ContainsFunc(pods, newer)) {
		return owner, nil
	}
	return c.readOwner(ctx, t)
}

// readOwner reads the workflow that has the owner's name live. It returns nil if there is none.
func (c *PodCleanup) readOwner(ctx context.Context, t task) (*metav1.ObjectMeta, error) {
	var owner *metav1.ObjectMeta
	err := c.call(ctx, func(ctx context.Context) (err error) {
		owner, err = c.config.Owners.Live(ctx, t.workflow)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("reading the workflow: %w", err)
	}
	if owner == nil || owner.UID != t.owner {
		c.gone.Set(t.owner, nil, expiry)
	}
	return owner, nil
}
