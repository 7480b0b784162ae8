// Package indexes holds the index functions of the controller's caches and the
// keys that query them. They are pure: an informer calls them under its lock.
package indexes

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/workflow"
)

// byWorkflow is the name of the index of pods by their workflow's namespace and name.
const byWorkflow = "workflow"

func Pods() cache.Indexers {
	return cache.Indexers{byWorkflow: cache.TypedIndexerFuncToIndexerFunc(podWorkflow)}
}

func podWorkflow(pod *corev1.Pod) ([]string, error) {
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
func PodsOf(pods cache.Indexer, name cache.ObjectName, uid types.UID) []*corev1.Pod {
	named := Find[corev1.Pod](pods, byWorkflow, name.String())
	return slices.DeleteFunc(named, func(pod *corev1.Pod) bool { return workflow.OwnerUID(pod) != uid })
}

// Find returns the cached objects that an index has under a key.
func Find[T any](indexer cache.Indexer, index, key string) []*T {
	items, err := indexer.ByIndex(index, key)
	utilruntime.Must(err) // it fails only for an index that does not exist
	objects := make([]*T, len(items))
	for i, item := range items {
		objects[i] = item.(*T)
	}
	return objects
}

// Get returns the cached object of that name, or nil.
func Get[T any](store cache.Store, name cache.ObjectName) *T {
	item, _, _ := store.GetByKey(name.String()) // an in-memory store has no errors
	obj, _ := item.(*T)
	return obj
}
