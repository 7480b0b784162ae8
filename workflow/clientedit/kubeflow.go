package clientedit

import (
	"cmp"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/nodename"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

// Kubeflow Pipelines has a retry of its own. It writes the phase Running, so nothing would start a run: the claims would stay
// deleted, and the workflow's locks untaken. It reopens every DAG that failed, and drops every other node that did,
// the Retry nodes and groups among them, whatever they hold.

// RetriedByKubeflow reports whether a workflow is as that retry leaves it. No pod of it is under way, so a new run repeats none.
func RetriedByKubeflow(wf *workflow.Workflow) bool {
	if wf.Status.Phase != workflow.Running || metav1.HasLabel(wf.ObjectMeta, workflow.LabelCompleted) {
		return false
	}
	for _, node := range wf.Status.Nodes {
		if node == nil || !node.Phase.Settled() && node.Type != workflow.NodeDAG {
			return false
		}
	}
	return slices.ContainsFunc(wf.Status.Conditions, func(c workflow.Condition) bool {
		return c.Type == workflow.ConditionCompleted && c.Status == metav1.ConditionFalse
	})
}

// CompleteKubeflowRetry returns such a workflow as one that has yet to start. Each node that is to
// run again and holds others is there and dormant, so that it begins in its turn and keeps what it holds.
func CompleteKubeflowRetry(wf *workflow.Workflow, now time.Time) *workflow.Workflow {
	wf = wf.DeepCopy()
	delete(wf.Labels, workflow.LabelArchiving)
	wf.Status.Phase, wf.Status.StartedAt = "", storedTime(now)

	r := &repair{wf: wf, now: storedTime(now), fates: map[string]fate{}}
	discarded := map[string]bool{}
	for id, node := range wf.Status.Nodes {
		if r.fateOf(node.Name, 0) == discard {
			discarded[id] = true
		}
	}
	remove(wf, discarded)
	r.parents = newGraph(wf).parents
	for _, node := range sorted(wf.Status.Nodes) {
		if !node.Phase.Settled() {
			r.putAside(node)
		}
		r.attach(node)
	}
	return wf
}

// A fate is what the new run does with a node.
type fate int

const (
	revisit fate = iota
	// leave is for what lies inside a node that succeeded.
	leave
	// discard is for the containers of a pod that runs again, and for the later attempts of a Retry node that starts over.
	discard
)

type repair struct {
	wf      *workflow.Workflow
	now     metav1.Time
	fates   map[string]fate
	parents map[string][]string
}

func (r *repair) find(name string) *workflow.Node {
	node, _ := r.wf.Status.Nodes.Find(r.wf.Name, name)
	return node
}

// holderOf names the node that holds or is watched by another, and says which type of node that is.
func (r *repair) holderOf(name string) (holder string, holderType workflow.NodeType, part nodename.Part) {
	holder, part = nodename.Split(r.wf.Name, name)
	if part == nodename.ItemPart {
		if group, holderType, _ := r.holderOf(holder); holderType == workflow.NodeStepGroup {
			return group, holderType, part
		}
		return holder, workflow.NodeTaskGroup, part
	}
	switch _, outer := nodename.Split(r.wf.Name, holder); {
	case part == nodename.GroupPart:
		return holder, workflow.NodeSteps, part
	case part == nodename.AttemptPart:
		return holder, workflow.NodeRetry, part
	case part == nodename.MemberPart && outer == nodename.GroupPart:
		return holder, workflow.NodeStepGroup, part
	}
	return holder, workflow.NodePod, part // if it is missing, since no DAG is
}

// maxMissing bounds the nodes that are restored for one that is left, and workflow.MaxNodes those for all,
// since anyone may have written their names.
const maxMissing = 64

// fateOf is told how many holders in a row have been missing on the way up to this name.
func (r *repair) fateOf(name string, missing int) fate {
	if known, ok := r.fates[name]; ok {
		return known
	}
	holderName, holderType, part := r.holderOf(name)
	if part == nodename.EntrypointPart {
		return revisit
	}
	holder := r.find(holderName)
	if missing++; holder != nil {
		missing = 0
	}
	if missing > maxMissing || missing > 0 && len(r.fates) > len(r.wf.Status.Nodes)+workflow.MaxNodes {
		return discard
	}
	result := r.fateOf(holderName, missing)
	switch {
	case result != revisit || part == nodename.HookPart:
	case holder != nil && holder.Phase.Settled():
		result = leave
	case holder != nil:
	case holderType == workflow.NodePod || part == nodename.AttemptPart && name != nodename.Attempt(holderName, 0):
		result = discard
	}
	r.fates[name] = result
	return result
}

// putAside makes a node dormant, or ends it again if the new run will not come to it.
func (r *repair) putAside(node *workflow.Node) {
	if r.fateOf(node.Name, 0) == leave {
		node.Phase, node.Message = workflow.Failed, reason.NotRerun.Message()
		node.StartedAt, node.FinishedAt = cmp.Or(node.StartedAt, r.now), r.now
		return
	}
	node.Phase, node.Message = workflow.Pending, reason.AwaitsRerun.Message()
	node.StartedAt, node.OutboundNodes = metav1.Time{}, nil
}

// attach gives a node its holder again, and an edge that leads to it.
func (r *repair) attach(node *workflow.Node) {
	holderName, holderType, part := r.holderOf(node.Name)
	if part == nodename.EntrypointPart {
		return
	}
	holder := r.find(holderName)
	if holder == nil {
		holder = r.restore(holderName, holderType)
	}
	// A task or a later group follows others, and gets its edges from them when it begins.
	follows := part == nodename.MemberPart && holderType != workflow.NodeStepGroup ||
		part == nodename.GroupPart && node.Name != nodename.Group(holderName, 0)
	if len(r.parents[node.ID]) == 0 && (!follows || node.Phase.Settled()) {
		holder.Children = append(holder.Children, node.ID)
	}
}

// restore adds a node in the place of one that was dropped.
func (r *repair) restore(name string, nodeType workflow.NodeType) *workflow.Node {
	node := &workflow.Node{Name: name, DisplayName: name, Type: nodeType}
	r.putAside(node)
	_, node.ID = r.wf.Status.Nodes.Find(r.wf.Name, name)
	r.wf.Status.Nodes[node.ID] = node
	r.attach(node)

	holderName, _, part := r.holderOf(name)
	if part == nodename.AttemptPart || part == nodename.HookPart {
		node.NodeFlag = &workflow.NodeFlag{Retried: part == nodename.AttemptPart, Hooked: part == nodename.HookPart}
	}
	switch holder := r.find(holderName); {
	case holder == nil:
	case part != nodename.HookPart && (holder.Type == workflow.NodeDAG || holder.Type == workflow.NodeSteps):
		node.BoundaryID = holder.ID
	default:
		node.BoundaryID = holder.BoundaryID
	}
	if boundary := r.wf.Status.Nodes[node.BoundaryID]; boundary != nil {
		node.DisplayName = nodename.Short(name, boundary.Name)
	}
	return node
}
