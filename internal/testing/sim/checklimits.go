package sim

import (
	"maps"
	"slices"

	"github.com/tiphys-io/tiphys/workflow"
)

// checkLimits counts what the stored workflows say that they hold and, apart from that, what they have under way.
func (c *checker) checkLimits() {
	holders, used, running := map[string]int{}, map[string]int{}, 0
	for _, w := range c.history {
		if w.over() {
			continue
		}
		for _, holding := range w.status.Synchronization.Holdings() {
			holders[holding.Lock]++
		}
		if w.status.Phase == workflow.Running {
			running++
			for _, lock := range lockNames(w.plan.spec.Synchronization) {
				used[lock]++
			}
		}
		c.checkPods(w, used)
	}
	if limit := c.scenario.parallelism; limit > 0 && running > limit {
		c.fail(withinLimits, "%d workflows are running, and the controller's parallelism is %d", running, limit)
	}
	for _, lock := range slices.Sorted(maps.Keys(c.scenario.slots)) {
		if slots := c.scenario.slots[lock]; max(holders[lock], used[lock]) > slots {
			c.fail(withinLimits, "%s has %d slots, %d holders and %d users", lock, slots, holders[lock], used[lock])
		}
	}
}

// checkPods checks a workflow's own limits, and counts the locks that its pods use. It counts the nodes that may have a pod,
// since a node ends only with its pod or by stopping it. A daemon that is ready does not count.
func (c *checker) checkPods(w *workflowRecord, used map[string]int) {
	var pods int64
	children := map[string]int64{}
	for _, node := range w.status.Nodes {
		if node.Type != workflow.NodePod || node.Phase.Settled() || isCleanup(node.Name) || node.Daemoned != nil {
			continue
		}
		if node.Synchronization != nil || node.StartedAt.IsZero() { // it waits for a lock, or for daemons to restart
			continue
		}
		pods++
		children[node.BoundaryID]++
		for _, lock := range lockNames(w.plan.template(node.TemplateName).Synchronization) {
			used[lock]++
		}
	}
	if limit := w.plan.spec.Parallelism; limit != nil && pods > *limit {
		c.fail(withinLimits, "workflow %s has %d pods under way, and a parallelism of %d", w.object.Name, pods, *limit)
	} else if limit != nil && pods == *limit {
		c.counts[fullParallelism]++
	}
	for _, id := range slices.Sorted(maps.Keys(children)) {
		if boundary := w.status.Nodes[id]; boundary != nil {
			if limit := w.plan.template(boundary.TemplateName).Parallelism; limit != nil && children[id] > *limit {
				c.fail(withinLimits, "node %s has %d pods under way, and a parallelism of %d",
					boundary.Name, children[id], *limit)
			}
		}
	}
}
