// Package indexes holds the index functions of the controller's caches and the
// keys that query them. They are pure: an informer calls them under its lock.
package indexes

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/workflow"
)

// byWorkflow is the name of the index of pods by their workflow's namespace and name.
const byWorkflow = "workflow"

// Pods returns the indexes of the pod cache.
func Pods() cache.Indexers { return cache.Indexers{byWorkflow: podWorkflow} }

func podWorkflow(obj any) ([]string, error) {
	pod, ok := obj.(*corev1.Pod)
	if !ok {
		return nil, fmt.Errorf("index %s: got a %T, not a pod", byWorkflow, obj)
	}
	if name := WorkflowOf(pod); name.Name != "" {
		return []string{name.String()}, nil
	}
	return nil, nil
}

// WorkflowOf returns the name of a pod's workflow. Its Name is empty if the pod has none.
func WorkflowOf(pod *corev1.Pod) cache.ObjectName {
	return cache.ObjectName{Namespace: pod.Namespace, Name: pod.Labels[workflow.LabelWorkflow]}
}

// PodsOf returns the cached pods of one workflow, and none of an earlier workflow of the same name.
func PodsOf(pods cache.Indexer, name cache.ObjectName, uid types.UID) ([]*corev1.Pod, error) {
	objects, err := pods.ByIndex(byWorkflow, name.String())
	if err != nil {
		return nil, err
	}
	owned := make([]*corev1.Pod, 0, len(objects))
	for _, obj := range objects {
		if pod, ok := obj.(*corev1.Pod); ok && workflow.OwnerUID(pod) == uid {
			owned = append(owned, pod)
		}
	}
	return owned, nil
}
