package sim

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/tiphys-io/tiphys/internal/kube/offload"
	"github.com/tiphys-io/tiphys/internal/testing/sim/kube"
	"github.com/tiphys-io/tiphys/workflow"
)

// check names a guarantee.
type check string

const (
	runsOnce     check = "1 (no attempt runs twice)"
	storedFirst  check = "2 (no pod is released before its outcome is stored)"
	nothingLeaks check = "3 (every finalizer goes or says why not)"
	nodesFinal   check = "4 (finished nodes never change)"
	withinLimits check = "5 (limits are never exceeded)"
	sameEnding   check = "6 (every workflow ends as it would have)"
	oneOfAGroup  check = "8 (a concurrency group runs one workflow, as its policies say)"
	// sound fails on a panic, or on something that the simulation cannot simulate.
	sound check = "0 (the run is sound)"
)

type violation struct {
	check  check
	detail string
}

func violated(check check, format string, args ...any) *violation {
	return &violation{check, fmt.Sprintf(format, args...)}
}

func (v *violation) String() string { return fmt.Sprintf("check %s failed: %s", v.check, v.detail) }

// checker sees every change that the API server stores, and nothing of the controller's insides.
// It tells runs and attempts apart by that history, not by the annotations that the controller puts on them.
type checker struct {
	scenario *scenario
	api      *kube.Server
	counts   counts
	segments offload.Client
	// faultFree is set if there are no faults, and users only submit.
	faultFree bool
	// caller is the controller's call that is being served, or nil.
	caller *call
	// violation is the first.
	violation *violation

	// workflows has every workflow that there has been, and history has them in order.
	workflows map[types.UID]*workflowRecord
	history   []*workflowRecord
	pods      map[types.UID]*podRecord
	// unreleased are the pods that must be released although no pod event arrives.
	unreleased []*podRecord
	// endings describes how each workflow ended that users left alone and whose result does not depend on timing.
	endings map[string]string
}

// workflowRecord is what has been seen of one workflow, from its creation on.
type workflowRecord struct {
	plan   *plan
	object *kube.Object
	status *workflow.Status
	// offloaded is set while the status refers to a log.
	offloaded offload.Loaded
	gone      bool
	// attempts has each node of the status, by ID.
	attempts map[string]*attempt
	member   membership

	// disturbed is set once a user has done something that may change the result.
	disturbed, suspended, cleanedUp bool
	retries                         int
}

// attempt is a node, from the write that adds it until a retry removes or reopens it.
type attempt struct {
	since int
	pod   *podRecord
}

type podRecord struct {
	owner  *workflowRecord
	nodeID string
	work   work
	object *kube.Object
	gone   bool
	// shutdownAskedAt is when its step was first asked to shut down, or zero.
	shutdownAskedAt time.Time
}

func newChecker(scenario *scenario, api *kube.Server, counts counts) *checker {
	return &checker{
		scenario: scenario, api: api, counts: counts, segments: directClient(api),
		workflows: map[types.UID]*workflowRecord{}, pods: map[types.UID]*podRecord{}, endings: map[string]string{},
	}
}

func (c *checker) fail(check check, format string, args ...any) {
	if c.violation == nil {
		c.violation = violated(check, format, args...)
	}
}

func (c *checker) observe(change kube.Change) {
	switch change.Object().Resource {
	case kube.Pods:
		c.podChanged(change)
	case kube.Workflows:
		c.workflowChanged(change)
	case kube.Segments:
		c.segmentChanged(change)
	}
}

func (c *checker) workflowChanged(change kube.Change) {
	obj := change.Object()
	w := c.workflows[obj.UID]
	if w == nil {
		i := slices.IndexFunc(c.scenario.plans, func(p *plan) bool { return p.object.Name == obj.Name })
		w = &workflowRecord{plan: c.scenario.plans[i], status: &workflow.Status{}, attempts: map[string]*attempt{}}
		c.workflows[obj.UID] = w
		c.history = append(c.history, w)
	}
	before := w.status
	w.object, w.gone = obj, change.After == nil
	if !w.gone && change.Before != nil && !bytes.Equal(obj.Status, change.Before.Status) {
		c.readStatus(w)
	}
	for id := range w.attempts {
		// Only a retry may reopen a node, which checkNodes sees to. A daemon then gets a new pod.
		if node := w.status.Nodes[id]; node == nil || before.Nodes[id].Phase.Settled() && !node.Phase.Settled() {
			delete(w.attempts, id)
		}
	}
	for id := range w.status.Nodes {
		if w.attempts[id] == nil {
			w.attempts[id] = &attempt{since: c.api.Version()}
		}
	}
	c.noteMembership(w, before, change)
	if c.caller != nil && w.plan.group != "" {
		c.checkGroup(w, before)
	}
	if c.caller != nil {
		c.checkDeletion(w, change)
		c.checkNodes(w, before)
		c.checkLimits()
		c.noteEnding(w, before)
	}
}

// latestWorkflows returns the last workflow of each name, gone or not.
func (c *checker) latestWorkflows() []*workflowRecord {
	var latest []*workflowRecord
	for _, w := range slices.Backward(c.history) {
		if !slices.ContainsFunc(latest, func(later *workflowRecord) bool { return later.plan == w.plan }) {
			latest = append(latest, w)
		}
	}
	return latest
}

// over reports whether a workflow has gone, or is deleted and waits for nothing of ours.
func (w *workflowRecord) over() bool {
	meta := &w.object.ObjectMeta
	return w.gone || meta.DeletionTimestamp != nil && (!workflow.HasFinalizer(meta) || workflow.IsForceDeleted(meta))
}

// node returns the node that the pod was made for, or nil if a retry has removed that.
func (p *podRecord) node() *workflow.Node {
	if a := p.owner.attempts[p.nodeID]; a != nil && a.pod == p {
		return p.owner.status.Nodes[p.nodeID]
	}
	return nil
}
