//go:build linux

package localrun

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tiphys-io/tiphys/internal/localcluster/standin"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/nodename"
)

// lineage digests the tokens of all that has ended before a node could begin.
type lineage struct {
	token func(*workflow.Workflow, *workflow.Node) string
	// known has, by ID, the digest of each node that another has followed, with all before it.
	known map[string]string
	// parents are those in the state of.
	of      *workflow.Workflow
	parents map[string][]*workflow.Node
}

func (l *lineage) before(wf *workflow.Workflow, node *workflow.Node) string {
	var digests []string
	for _, earlier := range l.predecessors(wf, node) {
		if digest := l.through(wf, earlier); digest != "" {
			digests = append(digests, digest)
		}
	}
	slices.Sort(digests)
	switch digests = slices.Compact(digests); len(digests) {
	case 0:
		return ""
	case 1:
		return digests[0]
	}
	return standin.Digest(digests)
}

func (l *lineage) through(wf *workflow.Workflow, node *workflow.Node) string {
	digest, known := l.known[node.ID]
	if known {
		return digest
	}
	digest = l.before(wf, node)
	if token := l.token(wf, node); token != "" {
		digest = standin.Digest(digest, token)
	}
	if node.Phase.Settled() || !node.Type.HasPod() && node.Type != workflow.NodeSuspend { // A hook may follow a step that still runs.
		l.known[node.ID] = digest
	}
	return digest
}

// predecessors returns a node's parents, and all the content of each step, task or group that it follows.
// Edges alone would miss exit handlers, and what is inside an attempt: no edge leads on from those.
func (l *lineage) predecessors(wf *workflow.Workflow, node *workflow.Node) []*workflow.Node {
	if l.of != wf {
		l.of, l.parents = wf, map[string][]*workflow.Node{}
		for _, parent := range wf.Status.Nodes {
			for _, child := range parent.Children {
				l.parents[child] = append(l.parents[child], parent)
			}
		}
	}
	found, followed := slices.Clone(l.parents[node.ID]), sets.New[string]()
	for _, parent := range l.parents[node.ID] {
		if node.Name == nodename.Exit(parent.Name) {
			followed.Insert(parent.Name)
		} else if name := outermostBeside(wf.Name, parent.Name, node.Name); name != "" {
			followed.Insert(name)
		}
	}
	for name := range followed {
		if outer, _ := wf.Status.Nodes.Find(wf.Name, name); outer != nil {
			found = append(found, content(wf, outer, node)...)
		}
	}
	return found
}

// outermostBeside returns the outermost of a name and those around it that does not hold another, or "".
func outermostBeside(workflowName, name, other string) (outermost string) {
	for name != "" && !nodename.Inside(other, name) && !nodename.InHookOf(name, other) {
		outermost = name
		name, _ = nodename.Split(workflowName, name)
	}
	return outermost
}

// content returns the nodes inside one, but for the follower. It leaves out earlier attempts and
// lifecycle hooks, since a step that is reused has none of the first, and may end before the second fire.
func content(wf *workflow.Workflow, outer, follower *workflow.Node) (inside []*workflow.Node) {
	seen := sets.New(follower.ID)
	for queue := []*workflow.Node{outer}; len(queue) > 0; queue = queue[1:] {
		parent := queue[0]
		for _, id := range parent.Children {
			child := wf.Status.Nodes[id]
			if child == nil || seen.Has(id) || !nodename.Inside(child.Name, outer.Name) {
				continue
			}
			seen.Insert(id)
			if !nodename.InHookOf(parent.Name, child.Name) && !isSuperseded(wf, parent, child) {
				inside, queue = append(inside, child), append(queue, child)
			}
		}
	}
	return inside
}

func isSuperseded(wf *workflow.Workflow, retry, attempt *workflow.Node) bool {
	number, ok := nodename.AttemptNumber(retry.Name, attempt.Name)
	if !ok || !attempt.IsAttempt() {
		return false
	}
	next, _ := wf.Status.Nodes.Find(wf.Name, nodename.Attempt(retry.Name, number+1))
	return next != nil
}
