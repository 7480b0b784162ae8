package reconcile

import (
	"fmt"
	"sync"

	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/internal/base/lazymap"
)

// Residents bounds the memory of a namespace's running workflows. Only those whose nodes are compressed
// or offloaded count: a few bytes in etcd can stand for any amount of those.
type Residents struct {
	// Limit is in bytes of nodes, for each namespace.
	Limit int

	mu          sync.Mutex
	byNamespace map[string]*residents
}

type residents struct {
	sizes map[string]int
	total int
}

func expandedSize(version *stored.Version) int {
	if log := version.Offloaded(); log != nil {
		return log.Size()
	}
	return version.ExpandedSize
}

// note takes a workflow's size, which is zero once it holds no memory. It says why the workflow must end,
// if it has grown to more than an equal share in a namespace that is over its limit.
func (r *Residents) note(name cache.ObjectName, size int) (excess string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	ns := r.byNamespace[name.Namespace]
	if ns == nil && size == 0 {
		return ""
	}
	if ns == nil {
		ns = &residents{sizes: map[string]int{}}
		lazymap.Set(&r.byNamespace, name.Namespace, ns)
	}
	growth := size - ns.sizes[name.Name]
	ns.total += growth
	ns.sizes[name.Name] = size
	if size == 0 {
		delete(ns.sizes, name.Name)
	}
	if len(ns.sizes) == 0 {
		delete(r.byNamespace, name.Namespace)
	}
	if growth <= 0 || ns.total <= r.Limit || size <= r.Limit/len(ns.sizes) {
		return ""
	}
	return fmt.Sprintf("the nodes of the large workflows that run in its namespace take more than %d MiB of memory; "+
		"run fewer at once, or raise the controller's --max-offloaded-mib", r.Limit>>20)
}
