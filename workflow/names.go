package workflow

import (
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	maxPodName = 253
	// maxPodPrefix leaves room for "-" and the ten digits of a 32-bit hash.
	maxPodPrefix = 242

	offset32, prime32 = 2166136261, 16777619
	offset64, prime64 = 14695981039346656037, 1099511628211
)

// NodeID returns the ID that Argo's clients compute for a node. A node whose ID
// is taken by another name gets a different one, so look nodes up with Nodes.Find.
func NodeID(workflowName, nodeName string) string {
	if nodeName == workflowName {
		return workflowName
	}
	return hashedID(workflowName, uint64(fnv32a(offset32, nodeName)))
}

func hashedID(workflowName string, hash uint64) string {
	var buffer [96]byte
	return string(appendID(buffer[:0], workflowName, hash))
}

func appendID(to []byte, workflowName string, hash uint64) []byte {
	return strconv.AppendUint(append(append(to, workflowName...), '-'), hash, 10)
}

// fnv32a and fnv64a are hash/fnv's, without the allocations. The first goes on from the hash of what comes before s.
func fnv32a(h uint32, s string) uint32 {
	for i := range len(s) {
		h = (h ^ uint32(s[i])) * prime32
	}
	return h
}

func fnv64a(s string) uint64 {
	h := uint64(offset64)
	for i := range len(s) {
		h = (h ^ uint64(s[i])) * prime64
	}
	return h
}

// Find returns the node of that name and its ID. If there is none, it returns
// nil and the free ID that the node must take.
//
// A name's IDs are, in order: its 32-bit hash; its 64-bit hash, as in Argo after v4.1.2; and the 32-bit
// hashes of the name with a counter, which stored workflows have in place of the second. The search goes
// on past a free ID, because a client's retry may have removed the node that caused the collision.
func (n Nodes) Find(workflowName, nodeName string) (*Node, string) {
	id := NodeID(workflowName, nodeName)
	first := n[id]
	if first != nil && first.Name == nodeName {
		return first, id
	}
	wide := fnv64a(nodeName)
	second := n.at(workflowName, wide)
	if second != nil && second.Name == nodeName {
		return second, hashedID(workflowName, wide)
	}
	switch counted, hash := n.findCounted(workflowName, nodeName, first == nil); {
	case counted == nil && first == nil:
		return nil, id
	case counted == nil && second == nil:
		return nil, hashedID(workflowName, wide)
	default:
		return counted, hashedID(workflowName, hash)
	}
}

// findCounted tries the name with "#1", "#2" and so on, up to the second free ID. It returns the node's hash, or else a free one.
func (n Nodes) findCounted(workflowName, nodeName string, sawFree bool) (*Node, uint64) {
	var free uint64
	prefix := fnv32a(fnv32a(offset32, nodeName), "#")
	for counter := 1; ; counter++ {
		hash := uint64(fnv32a(prefix, strconv.Itoa(counter)))
		switch node := n.at(workflowName, hash); {
		case node != nil && node.Name == nodeName:
			return node, hash
		case node == nil && sawFree:
			return nil, free
		case node == nil:
			free, sawFree = hash, true
		}
	}
}

// at returns the node whose ID has that hash. It allocates nothing.
func (n Nodes) at(workflowName string, hash uint64) *Node {
	var buffer [96]byte
	return n[string(appendID(buffer[:0], workflowName, hash))]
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
	hash := strings.TrimPrefix(node.ID, workflow.Name)
	room := max(0, min(maxPodPrefix, maxPodName-len(hash))) // anyone may have written the ID
	return prefix[:min(len(prefix), room)] + hash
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
	if IsAgentPod(pod) { // it has no node of its own, and the engine says when its work is done
		return !SameRun(workflow, pod)
	}
	node := nodes[pod.Annotations[AnnotationNodeID]]
	return node == nil || node.Phase.Settled() || node.Replaces(pod) || !SameRun(workflow, pod)
}

// Replaces reports whether a node, which may be nil, waits for this pod to go so that another can take its name.
func (n *Node) Replaces(pod *corev1.Pod) bool {
	return n != nil && !n.Phase.Settled() && n.RestartingPodUID != "" && n.RestartingPodUID == string(pod.UID)
}
