// Package kubeflow makes the edits and the readings of Kubeflow Pipelines' API server. Only tests use it, to stand in for that.
package kubeflow

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

// Terminate is the merge patch that ends a run.
const Terminate = `{"spec":{"activeDeadlineSeconds":0}}`

// PodName is the name under which Kubeflow looks for a node's pod.
func PodName(wf *workflow.Workflow, node *workflow.Node) string {
	if node.Name == wf.Name {
		return wf.Name
	}
	return wf.Name + "-" + node.TemplateName + node.ID[strings.LastIndexByte(node.ID, '-'):]
}

// Retry returns the workflow that Kubeflow writes over one that failed, or creates if that has gone, and the pods that it deletes first.
// It leaves the annotations, the finalizers and the other labels alone, and the time of the start.
func Retry(failed *workflow.Workflow) (wf *workflow.Workflow, pods []string, err error) {
	if !failed.Status.Phase.Unsuccessful() {
		return nil, nil, fmt.Errorf("the workflow is %s", failed.Status.Phase)
	}
	wf = failed.DeepCopy()
	status := &wf.Status
	for _, id := range slices.Sorted(maps.Keys(status.Nodes)) {
		node := status.Nodes[id]
		stays := !strings.HasPrefix(node.Name, wf.Name+".onExit")
		switch {
		case !node.Phase.Settled():
			return nil, nil, fmt.Errorf("node %s is %s", node.Name, node.Phase)
		case stays && (node.Phase == workflow.Succeeded || node.Phase == workflow.Skipped):
		case stays && node.Type == workflow.NodeDAG:
			node.Phase, node.Message, node.FinishedAt = workflow.Running, "", metav1.Time{}
		default:
			delete(status.Nodes, id)
			if node.Type == workflow.NodePod {
				pods = append(pods, PodName(wf, node))
			}
		}
	}
	dropped := func(id string) bool { return status.Nodes[id] == nil }
	for _, node := range status.Nodes {
		node.Children, node.OutboundNodes = slices.DeleteFunc(node.Children, dropped), slices.DeleteFunc(node.OutboundNodes, dropped)
	}

	delete(wf.Labels, workflow.LabelCompleted)
	wf.Labels[workflow.LabelPhase] = string(workflow.Running)
	status.Phase, status.Message, status.FinishedAt = workflow.Running, "", metav1.Time{}
	completed := func(c workflow.Condition) bool { return c.Type == workflow.ConditionCompleted }
	status.Conditions = slices.DeleteFunc(status.Conditions, completed)
	status.Conditions = append(status.Conditions, workflow.Condition{Type: workflow.ConditionCompleted, Status: metav1.ConditionFalse})
	if deadline := wf.Spec.ActiveDeadlineSeconds; deadline != nil && *deadline == 0 {
		wf.Spec.ActiveDeadlineSeconds = nil
	}
	return wf, pods, nil
}
