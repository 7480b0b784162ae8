package workflow

import (
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// maxPodPrefix leaves room for "-" and ten digits in a name of 253 bytes.
const maxPodPrefix = 242

// NodeID returns the ID that Argo's clients compute for a node. A node whose ID
// is taken by another name gets a different one, so look nodes up with Nodes.Find.
func NodeID(workflowName, nodeName string) string {
	if nodeName == workflowName {
		return workflowName
	}
	return workflowName + "-" + strconv.FormatUint(uint64(fnv32a(nodeName)), 10)
}

// fnv32a is hash/fnv's New32a without the allocations.
func fnv32a(s string) uint32 {
	h := uint32(2166136261)
	for i := range len(s) {
		h = (h ^ uint32(s[i])) * 16777619
	}
	return h
}

// Find returns the node of that name and its ID. If there is none, it returns
// nil and the free ID that the node must take.
//
// Names that hash alike are rehashed with a counter. The search ends at the
// second free ID, not the first, because a client's retry may have removed the
// node that caused the collision.
func (n Nodes) Find(workflowName, nodeName string) (*Node, string) {
	var free string
	id := NodeID(workflowName, nodeName)
	for salt := 1; ; salt++ {
		switch node := n[id]; {
		case node != nil && node.Name == nodeName:
			return node, id
		case node == nil && free != "":
			return nil, free
		case node == nil:
			free = id
		}
		id = NodeID(workflowName, nodeName+"#"+strconv.Itoa(salt))
	}
}

// PodName returns the name of the pod that runs a node of the workflow.
func PodName(workflow *metav1.ObjectMeta, node *Node) string {
	if node.ID == workflow.Name || workflow.Annotations[AnnotationPodNameFormat] == "v1" {
		return node.ID
	}
	prefix, template := workflow.Name, node.TemplateName
	if node.TemplateRef != nil {
		template = node.TemplateRef.Template
	}
	if template != "" {
		prefix += "-" + strings.ToLower(template) // a template's name may have capitals, and a pod's may not
	}
	return prefix[:min(len(prefix), maxPodPrefix)] + strings.TrimPrefix(node.ID, workflow.Name)
}

// OwnerUID returns the UID of the workflow that a pod belongs to, or "".
func OwnerUID(pod *corev1.Pod) types.UID {
	for i := range pod.OwnerReferences {
		if owner := &pod.OwnerReferences[i]; owner.Kind == Kind && strings.HasPrefix(owner.APIVersion, GroupVersion.Group+"/") {
			return owner.UID
		}
	}
	return types.UID(pod.Labels[LabelWorkflowUID])
}

// SameRun reports whether a pod of the workflow belongs to its current run
// rather than to one before a retry. What carries no stamp is given the benefit
// of the doubt, since the other choice would run a step twice.
func SameRun(workflow *metav1.ObjectMeta, pod *corev1.Pod) bool {
	current, stamped := workflow.Annotations[AnnotationRun], pod.Annotations[AnnotationRun]
	return current == stamped || current == "" || stamped == ""
}

// MayPredate reports whether this copy of a workflow may be from before the run that made the pod.
// Unlike SameRun it doubts a copy with no stamp, which a workflow that failed before its start has.
func MayPredate(workflow *metav1.ObjectMeta, pod *corev1.Pod) bool {
	stamped := pod.Annotations[AnnotationRun]
	return stamped != "" && stamped != workflow.Annotations[AnnotationRun]
}

// Recorded reports whether a workflow with these nodes has no more use for one of its pods.
func Recorded(workflow *metav1.ObjectMeta, nodes Nodes, pod *corev1.Pod) bool {
	node := nodes[pod.Annotations[AnnotationNodeID]]
	return node == nil || node.Phase.Settled() || node.Replaces(pod) || !SameRun(workflow, pod)
}

// Replaces reports whether a node, which may be nil, waits for this pod to go so that another can take its name.
func (n *Node) Replaces(pod *corev1.Pod) bool {
	return n != nil && !n.Phase.Settled() && n.RestartingPodUID != "" && n.RestartingPodUID == string(pod.UID)
}
