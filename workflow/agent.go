package workflow

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// LabelComponent is ComponentAgent on the pod that a workflow's HTTP and plugin steps share.
const (
	LabelComponent = argoPrefix + "component"
	ComponentAgent = "agent"
)

// AgentPodName is not ArgoAgentPodName, so that after a change of controllers neither takes the other's pod for its own.
func AgentPodName(workflowName string) string { return hashedAgent(workflowName) + "-tiphys-agent" }

// ArgoAgentPodName is that of the agent pod that Argo's controller makes.
func ArgoAgentPodName(workflowName string) string { return hashedAgent(workflowName) + "-agent" }

func hashedAgent(workflowName string) string { return NodeID(workflowName, ComponentAgent) }

// IsAgentPod reports whether a pod is a workflow's agent pod, ours or Argo's. An author can give a step's pod the label too.
func IsAgentPod(pod *corev1.Pod) bool {
	return pod.Labels[LabelComponent] == ComponentAgent && pod.Annotations[AnnotationNodeID] == ""
}

// InAgent reports whether a node is the agent pod's to run. An HTTP step may have a pod of its own
// instead, which is not known while it is Pending, and which then leaves its host's name on the node.
func (n *Node) InAgent() bool {
	return n.Type == NodePlugin || n.Type == NodeHTTP && n.Phase != Pending && n.HostNodeName == ""
}

// MayBeSent reports whether a node is an HTTP step whose request the agent pod may have sent, and that has no answer yet.
func (n *Node) MayBeSent() bool { return n.Type == NodeHTTP && n.Phase == Running && n.InAgent() }

// RunsIn returns the name of the pod in which a node runs: its own, or the agent pod.
func RunsIn(workflow *metav1.ObjectMeta, node *Node) string {
	if node.InAgent() {
		return AgentPodName(workflow.Name)
	}
	return PodName(workflow, node)
}
