package workflow

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Status is what a workflow has done so far. Clients edit it too.
type Status struct {
	Phase      Phase       `json:"phase,omitempty"`
	Message    string      `json:"message,omitempty"`
	StartedAt  metav1.Time `json:"startedAt,omitzero"`
	FinishedAt metav1.Time `json:"finishedAt,omitzero"`
	// Progress is "done/total", counted in steps.
	Progress          string            `json:"progress,omitempty"`
	ResourcesDuration ResourcesDuration `json:"resourcesDuration,omitempty"`
	Conditions        []Condition       `json:"conditions,omitempty"`
	Outputs           *Outputs          `json:"outputs,omitempty"`

	// Nodes is keyed by node ID. A large workflow stores CompressedNodes instead; see Expand.
	Nodes           Nodes  `json:"nodes,omitempty"`
	CompressedNodes string `json:"compressedNodes,omitempty"`
	// OffloadNodeStatusVersion is set when Argo has moved the nodes to its database.
	OffloadNodeStatusVersion string `json:"offloadNodeStatusVersion,omitempty"`
}

// Phase is the state of a workflow or a node.
type Phase string

// Only nodes are Skipped (their `when` was false) or Omitted (their dependency rule was false).
const (
	Pending   Phase = "Pending"
	Running   Phase = "Running"
	Succeeded Phase = "Succeeded"
	Failed    Phase = "Failed"
	Error     Phase = "Error"
	Skipped   Phase = "Skipped"
	Omitted   Phase = "Omitted"
)

// Finished reports whether the work ran to an end, good or bad.
func (p Phase) Finished() bool { return p == Succeeded || p.Unsuccessful() }

// Unsuccessful reports whether the work ended badly.
func (p Phase) Unsuccessful() bool { return p == Failed || p == Error }

// Settled reports whether there is nothing left to wait for.
func (p Phase) Settled() bool { return p.Finished() || p == Skipped || p == Omitted }

// ResourcesDuration is container seconds times the amount requested, in units
// of one CPU, 100Mi of memory, 10Gi of storage and one of anything else.
type ResourcesDuration map[corev1.ResourceName]int64

// Condition is one fact about a workflow.
type Condition struct {
	Type    ConditionType          `json:"type,omitempty"`
	Status  metav1.ConditionStatus `json:"status,omitempty"`
	Message string                 `json:"message,omitempty"`
}

// ConditionType names a condition.
type ConditionType string

// The conditions that the controller writes.
const (
	ConditionCompleted  ConditionType = "Completed"
	ConditionPodRunning ConditionType = "PodRunning"
	ConditionSpecError  ConditionType = "SpecError"
)

// Nodes maps node IDs to nodes.
type Nodes map[string]*Node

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
	NodeSteps     NodeType = "Steps"
	NodeStepGroup NodeType = "StepGroup"
	NodeDAG       NodeType = "DAG"
	NodeTaskGroup NodeType = "TaskGroup"
	NodeRetry     NodeType = "Retry"
	NodeSuspend   NodeType = "Suspend"
	NodeSkipped   NodeType = "Skipped"
)

// NodeFlag says why a node exists.
type NodeFlag struct {
	Hooked  bool `json:"hooked,omitempty"`
	Retried bool `json:"retried,omitempty"`
}

// IsHook reports whether the node is a lifecycle hook or an exit handler.
func (n *Node) IsHook() bool { return n.NodeFlag != nil && n.NodeFlag.Hooked }

// IsAttempt reports whether the node is one attempt of a Retry node.
func (n *Node) IsAttempt() bool { return n.NodeFlag != nil && n.NodeFlag.Retried }
