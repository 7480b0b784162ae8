package workflow

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Nodes maps node IDs to nodes.
type Nodes map[string]*Node

// Changed returns the IDs that only one of two maps has, or whose nodes are not the very same.
func (n Nodes) Changed(before Nodes) (ids []string) {
	for id, node := range n {
		if before[id] != node {
			ids = append(ids, id)
		}
	}
	for id := range before {
		if n[id] == nil {
			ids = append(ids, id)
		}
	}
	return ids
}

// Node is one vertex of a workflow's graph.
type Node struct {
	ID          string   `json:"id"`
	Name        string   `json:"name"`
	DisplayName string   `json:"displayName,omitempty"`
	Type        NodeType `json:"type"`

	TemplateName  string       `json:"templateName,omitempty"`
	TemplateRef   *TemplateRef `json:"templateRef,omitempty"`
	TemplateScope string       `json:"templateScope,omitempty"`
	// BoundaryID is the nearest enclosing Steps or DAG node.
	BoundaryID string    `json:"boundaryID,omitempty"`
	NodeFlag   *NodeFlag `json:"nodeFlag,omitempty"`

	Phase             Phase             `json:"phase,omitempty"`
	Message           string            `json:"message,omitempty"`
	StartedAt         metav1.Time       `json:"startedAt,omitzero"`
	FinishedAt        metav1.Time       `json:"finishedAt,omitzero"`
	Progress          string            `json:"progress,omitempty"`
	ResourcesDuration ResourcesDuration `json:"resourcesDuration,omitempty"`
	HostNodeName      string            `json:"hostNodeName,omitempty"`
	EstimatedDuration int64             `json:"estimatedDuration,omitempty"`

	// FailedPodRestarts counts the pods that were replaced after they had failed without starting.
	FailedPodRestarts int32 `json:"failedPodRestarts,omitempty"`
	// RestartingPodUID is the UID of a pod that never started, while it is being replaced.
	RestartingPodUID string `json:"restartingPodUID,omitempty"`

	// Daemoned is true while a daemon is ready, which lets its successors start. Only a daemon has a PodIP.
	Daemoned *bool  `json:"daemoned,omitempty"`
	PodIP    string `json:"podIP,omitempty"`

	Memoization     *MemoizationStatus `json:"memoizationStatus,omitempty"`
	Synchronization *NodeLockStatus    `json:"synchronizationStatus,omitempty"`
	// TaskResultSynced is false on a node that Argo's controller finished before its outputs arrived.
	TaskResultSynced *bool `json:"taskResultSynced,omitempty"`

	Inputs  *Arguments `json:"inputs,omitempty"`
	Outputs *Outputs   `json:"outputs,omitempty"`

	// Children are the nodes that run next, not those that this one contains.
	Children []string `json:"children,omitempty"`
	// OutboundNodes are the last nodes inside a finished Steps or DAG node.
	OutboundNodes []string `json:"outboundNodes,omitempty"`
}

// NodeType says what kind of work a node stands for.
type NodeType string

// NodeSkipped is the type of a node that never ran, whatever its phase.
const (
	NodePod       NodeType = "Pod"
	NodeContainer NodeType = "Container"
	NodeHTTP      NodeType = "HTTP"
	NodePlugin    NodeType = "Plugin"
	NodeSteps     NodeType = "Steps"
	NodeStepGroup NodeType = "StepGroup"
	NodeDAG       NodeType = "DAG"
	NodeTaskGroup NodeType = "TaskGroup"
	NodeRetry     NodeType = "Retry"
	NodeSuspend   NodeType = "Suspend"
	NodeSkipped   NodeType = "Skipped"
)

// HasPod reports whether each node of this type runs in a pod: its own, or the one that Node.InAgent tells of.
func (t NodeType) HasPod() bool { return t == NodePod || t == NodeHTTP || t == NodePlugin }

// NodeFlag says why a node exists.
type NodeFlag struct {
	Hooked  bool `json:"hooked,omitempty"`
	Retried bool `json:"retried,omitempty"`
}

// IsHook reports whether the node is a lifecycle hook or an exit handler.
func (n *Node) IsHook() bool { return n.NodeFlag != nil && n.NodeFlag.Hooked }

// IsCacheHit reports whether the node took its outputs from a memoization cache, and so did not run.
func (n *Node) IsCacheHit() bool { return n.Memoization != nil && n.Memoization.Hit }

// IsAttempt reports whether the node is one attempt of a Retry node.
func (n *Node) IsAttempt() bool { return n.NodeFlag != nil && n.NodeFlag.Retried }
