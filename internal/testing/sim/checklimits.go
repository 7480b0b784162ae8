package sim

import (
	"maps"
	"slices"

	"github.com/tiphys-io/tiphys/workflow"
)

// checkLimits counts what the stored workflows say that they hold and, apart from that, what they have under way.
func (c *checker) checkLimits() {
	held, used, running := map[string]int{}, map[string]int{}, 0
	for _, l := range c.history {
		if l.over() {
			continue
		}
		for _, holding := range l.status.Synchronization.Holdings() {
			held[holding.Lock]++
		}
		if l.status.Phase == workflow.Running {
			running++
			for _, lock := range lockNames(l.plan.spec.Synchronization) {
				used[lock]++
			}
		}
		c.checkPods(l, used)
	}
	if limit := c.scenario.parallelism; limit > 0 && running > limit {
		c.fail(withinLimits, "%d workflows are running, and the controller's parallelism is %d", running, limit)
	}
	for _, lock := range slices.Sorted(maps.Keys(c.scenario.slots)) {
		if slots := c.scenario.slots[lock]; max(held[lock], used[lock]) > slots {
			c.fail(withinLimits, "%s has %d slots, %d holders and %d users", lock, slots, held[lock], used[lock])
		}
	}
}

// checkPods holds a workflow to its own limits, and counts the locks that its pods use.
// A pod is created only for such a node, and a node ends only with its pod or by stopping it. A daemon that is ready takes no place.
func (c *checker) checkPods(l *life, used map[string]int) {
	var pods int64
	children := map[string]int64{}
	for _, node := range l.status.Nodes {
		if _, isCleanup := cleanupTry(node.Name); node.Type != workflow.NodePod || node.Phase.Settled() || node.Synchronization != nil || isCleanup || node.Daemoned != nil {
			continue
		}
		if node.StartedAt.IsZero() { // it waits for daemons to restart
			continue
		}
		pods++
		children[node.BoundaryID]++
		for _, lock := range lockNames(l.plan.template(node.TemplateName).Synchronization) {
			used[lock]++
		}
	}
	if limit := l.plan.spec.Parallelism; limit != nil && pods > *limit {
		c.fail(withinLimits, "workflow %s has %d pods under way, and a parallelism of %d", l.object.Name, pods, *limit)
	} else if limit != nil && pods == *limit {
		c.counts[fullParallelism]++
	}
	for _, id := range slices.Sorted(maps.Keys(children)) {
		if boundary := l.status.Nodes[id]; boundary != nil {
			if limit := l.plan.template(boundary.TemplateName).Parallelism; limit != nil && children[id] > *limit {
				c.fail(withinLimits, "node %s has %d pods under way, and a parallelism of %d", boundary.Name, children[id], *limit)
			}
		}
	}
}
