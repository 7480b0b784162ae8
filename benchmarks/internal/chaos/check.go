package chaos

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tiphys-io/tiphys/workflow"
)

type invariant string

const (
	onlyOnce       invariant = "no attempt runs twice"
	storedFirst    invariant = "no pod is released before its outcome is stored"
	finalizersGo   invariant = "every finalizer goes"
	finishedStays  invariant = "finished nodes never change"
	withinLimits   invariant = "locks and parallelism hold"
	endsAsIntended invariant = "every workflow ends as it would without faults"
)

var invariants = []invariant{onlyOnce, storedFirst, finalizersGo, finishedStays, withinLimits, endsAsIntended}

// findings are how often each invariant was put to the test, and the violations.
type findings struct {
	checked    map[invariant]int
	violations map[invariant][]string
	// shared counts the signs that two instances used the same locks.
	shared map[occurrence]int
}

func newFindings() findings {
	return findings{checked: map[invariant]int{}, violations: map[invariant][]string{}, shared: map[occurrence]int{}}
}

func (f findings) require(what invariant, holds bool, format string, args ...any) {
	f.checked[what]++
	if !holds {
		f.violations[what] = append(f.violations[what], fmt.Sprintf(format, args...))
	}
}

// checker replays a history in the order in which it was stored.
type checker struct {
	findings
	plans map[string]plan
	// deleted has the workflows that the user deleted.
	deleted  map[string]bool
	revision uint64

	workflows map[string]*workflowState
	// active has the workflows that count towards limits, and pods those that exist.
	active map[string]*workflowState
	pods   map[types.UID]*podState
	// attempts has the last state of the pod of each node, by workflow.
	attempts map[string]map[string]*podState
	// lastUser has the instance of the last pod under each lock.
	lastUser map[string]string
}

// check judges a whole history, which ends with every workflow deleted. It reorders the events.
func check(history []event, plans map[string]plan, deleted map[string]bool) (findings, error) {
	c := &checker{
		findings: newFindings(), plans: plans, deleted: deleted, lastUser: map[string]string{},
		workflows: map[string]*workflowState{}, active: map[string]*workflowState{},
		pods: map[types.UID]*podState{}, attempts: map[string]map[string]*podState{},
	}
	slices.SortFunc(history, func(a, b event) int { return cmp.Compare(a.revision, b.revision) })
	for _, e := range history {
		if e.revision == c.revision {
			const why = "pods and workflows must be in one etcd to be ordered"
			return c.findings, fmt.Errorf("two writes have the resourceVersion %d: %s", e.revision, why)
		}
		c.revision = e.revision
		if e.pod != nil {
			c.podChanged(e.pod)
		} else {
			c.workflowChanged(e.workflow)
		}
	}
	c.end()
	return c.findings, nil
}

func (c *checker) require(what invariant, holds bool, format string, args ...any) {
	c.findings.require(what, holds, "at version %d, "+format, append([]any{c.revision}, args...)...)
}

func (c *checker) podChanged(pod *podState) {
	before := c.pods[pod.uid]
	c.pods[pod.uid] = pod
	if pod.gone {
		delete(c.pods, pod.uid)
	}
	if before == nil {
		c.podCreated(pod)
	}
	c.attempts[pod.workflow][pod.node] = pod
	if pod.hasFinalizer || before != nil && !before.hasFinalizer {
		return
	}
	owner := cmp.Or(c.workflows[pod.workflow], &workflowState{})
	if owner.gone {
		return
	}
	_, stored := owner.node(pod.node)
	c.require(storedFirst, stored, "pod %s had no finalizer, and node %s had not finished", pod.name, pod.node)
}

func (c *checker) podCreated(pod *podState) {
	if c.attempts[pod.workflow] == nil {
		c.attempts[pod.workflow] = map[string]*podState{}
	}
	c.require(onlyOnce, c.attempts[pod.workflow][pod.node] == nil, "node %s got a second pod, %s", pod.node, pod.name)
	p, planned := c.plans[pod.workflow]
	expected := planned && slices.Contains(p.attempts(), strings.TrimPrefix(pod.node, p.name))
	if strings.Contains(pod.node, cleanupInfix) {
		expected = p.hasCleanup() && c.workflows[p.name] != nil && c.workflows[p.name].deleting
	}
	c.require(endsAsIntended, expected, "node %s got a pod, and should have none", pod.node)

	// What counts here is the pods that run, whatever the status says of locks.
	lock, limit := c.guard(pod)
	if lock == "" {
		return
	}
	var inside []*podState
	var names []string
	for _, other := range c.pods {
		if otherLock, _ := c.guard(other); otherLock == lock && !other.finished() {
			inside, names = append(inside, other), append(names, other.name)
		}
	}
	c.require(withinLimits, len(inside) <= limit, "%s allows %d pods, and had %v", lock, limit, names)
	if p.instance != "" {
		c.countSharing(lock, pod, inside)
	}
}

// guard names the limit that a pod runs under, if any.
func (c *checker) guard(pod *podState) (lock string, limit int) {
	switch p := c.plans[pod.workflow]; {
	case c.active[pod.workflow] == nil:
	case p.kind == kindSemaphore:
		return "the semaphore", semaphoreSlots
	case p.kind == kindLoop:
		return "the parallelism of " + p.name, loopParallelism
	case strings.HasSuffix(pod.node, "."+stepGuarded):
		return p.mutex(), 1
	}
	return "", 0
}

func (c *checker) workflowChanged(wf *workflowState) {
	before := cmp.Or(c.workflows[wf.name], &workflowState{})
	c.workflows[wf.name] = wf
	c.active[wf.name] = wf
	if !wf.active() {
		delete(c.active, wf.name)
	}
	for _, was := range before.nodes {
		is, finished := wf.node(was.name)
		c.require(finishedStays, finished && is == was,
			"node %s was %s, and changed (finished as: %q)", was.name, was.phase, is.phase)
	}
	if before.phase.Finished() {
		c.require(finishedStays, wf.phase == before.phase, "workflow %s went from %s to %q", wf.name, before.phase, wf.phase)
	}
	if wf.active() {
		c.checkHoldings(before, wf)
	}
	if !wf.deleting {
		c.checkOutcomes(before, wf)
	}
	if wf.gone {
		c.checkDeletion(wf)
	}
}

// checkHoldings counts by the stored workflows, whenever one of them takes something.
func (c *checker) checkHoldings(before, wf *workflowState) {
	for _, taken := range wf.holdings {
		if slices.Contains(before.holdings, taken) {
			continue
		}
		limit, holders := semaphoreSlots, []string{}
		if workflow.ParseLockName(taken.Lock).IsMutex() {
			limit = 1
		}
		for _, other := range c.active {
			for _, holding := range other.holdings {
				if holding.Lock == taken.Lock {
					holders = append(holders, holding.Holder)
				}
			}
		}
		c.require(withinLimits, len(holders) <= limit, "%s has %d slots, and was held by %v", taken.Lock, limit, holders)
	}
	if wf.phase == workflow.Running && before.phase != workflow.Running && c.plans[wf.name].instance == "" {
		running := 0
		for _, other := range c.active {
			if other.phase == workflow.Running {
				running++
			}
		}
		c.require(withinLimits, running <= maxRunning, "%d workflows were running, of at most %d", running, maxRunning)
	}
}

// checkOutcomes compares what has just finished with the pods and with the plan.
func (c *checker) checkOutcomes(before, wf *workflowState) {
	p := c.plans[wf.name]
	ended := wf.phase.Finished() && !before.phase.Finished()
	for _, attempt := range p.attempts() {
		name := p.name + attempt
		node, finished := wf.node(name)
		if _, known := before.node(name); known || !finished && !ended {
			continue
		}
		var actual corev1.PodPhase
		if pod := c.attempts[p.name][name]; pod != nil {
			actual = pod.phase
		}
		want := outcome(name)
		c.require(endsAsIntended, string(node.phase) == string(want) && actual == want,
			"node %s ended as %q and its pod was %q; both should be %s", name, node.phase, actual, want)
	}
	if ended {
		c.require(endsAsIntended, wf.phase == p.phase(), "workflow %s ended as %s, not %s", wf.name, wf.phase, p.phase())
	}
}

func (c *checker) checkDeletion(wf *workflowState) {
	c.require(endsAsIntended, wf.phase.Finished() || c.deleted[wf.name],
		"workflow %s vanished while it was %q", wf.name, wf.phase)
	if pods := c.attempts[wf.name]; c.plans[wf.name].hasCleanup() && len(pods) > 0 {
		cleaned := slices.ContainsFunc(slices.Collect(maps.Values(pods)), func(pod *podState) bool {
			return strings.Contains(pod.node, cleanupInfix) && pod.phase == corev1.PodSucceeded
		})
		c.require(endsAsIntended, cleaned, "workflow %s went without its cleanup", wf.name)
	}
}

// end judges what is left once the faults have stopped and nothing moves any more.
func (c *checker) end() {
	for _, name := range slices.Sorted(maps.Keys(c.plans)) {
		wf := cmp.Or(c.workflows[name], &workflowState{})
		c.require(endsAsIntended, wf.gone || wf.phase.Finished(), "workflow %s is stuck as %q", name, wf.phase)
		c.require(finalizersGo, wf.gone || !wf.deleting, "workflow %s is still held by %v", name, wf.finalizers)
		if c.plans[name].instance != "" { // that phase does not wait for pods to go
			continue
		}
		for _, pod := range c.attempts[name] {
			c.require(finalizersGo, !pod.hasFinalizer, "pod %s still has its finalizer", pod.name)
			c.require(endsAsIntended, pod.gone || pod.hasFinalizer, "pod %s was never collected", pod.name)
		}
	}
}
