package reconcile

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
)

// agentPods returns the agent pods that a result creates and releases. They have no node
// by which to tell what the stored status allows, so this is only for a result that is stored.
func agentPods(result *engine.Result) (create, release []*corev1.Pod) {
	only := func(pods []*corev1.Pod) (agents []*corev1.Pod) {
		for _, pod := range pods {
			if workflow.IsAgentPod(pod) {
				agents = append(agents, pod)
			}
		}
		return agents
	}
	return only(result.After.Create), only(result.After.Release)
}

// syncAgent has the agent run the steps that are stored as Running, and no others.
func (r *reconciliation) syncAgent(result *engine.Result) {
	nodes := r.Version.Workflow.Status.Nodes
	busy := r.Agents.Sync(r.Name, r.UID, &result.After.Agent, func(id string) bool {
		node := nodes[id]
		return node != nil && node.Phase == workflow.Running
	})
	r.Incomplete = r.Incomplete || busy || result.After.Agent.Pod != nil // its news is no change of any cached input
}

// emptyTaskSet only logs a failure: no step of ours depends on it.
func (r *reconciliation) emptyTaskSet(ctx context.Context) {
	if err := r.Lookups.TaskSets.Empty(ctx, r.Version.Object.Meta()); err != nil {
		r.Log().WithError(err).Warn("Cannot empty the WorkflowTaskSet")
	}
}
