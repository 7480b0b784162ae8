package podcontrol

import (
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/indexes"
	"github.com/tiphys-io/tiphys/internal/base/lazymap"
)

// Changes queues the names of the pods that have changed, for each workflow that has several. Its zero value is ready.
type Changes struct {
	mu         sync.Mutex
	byWorkflow map[cache.ObjectName]sets.Set[string]
}

// Add is for an event handler, which must then enqueue the workflow. The pod may be nil.
func (c *Changes) Add(pod *corev1.Pod) {
	if pod == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if names := c.byWorkflow[indexes.WorkflowOf(pod)]; names != nil {
		names.Insert(pod.Name)
	}
}

// take returns the names since the last call, or nil if this is the first.
func (c *Changes) take(workflow cache.ObjectName) sets.Set[string] {
	c.mu.Lock()
	defer c.mu.Unlock()
	names := c.byWorkflow[workflow]
	lazymap.Set(&c.byWorkflow, workflow, sets.New[string]())
	return names
}

// Forget stops queueing for a workflow.
func (c *Changes) Forget(workflow cache.ObjectName) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.byWorkflow, workflow)
}
