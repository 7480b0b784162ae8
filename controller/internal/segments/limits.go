package segments

import (
	"fmt"
	"strconv"

	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/indexes"
	"github.com/tiphys-io/tiphys/internal/kube/offload"
)

// headroom is how many times its limit a namespace may take, for the results of steps
// that are under way when the limit is reached, for exit handlers and for garbage.
const headroom = 2

// maxSegmentBytes is more than the API server takes, so that a crafted annotation counts for no more than an object can.
const maxSegmentBytes = 4 << 20

func bytesOf(s *segment) int {
	bytes, _ := strconv.Atoi(s.Annotations[offload.AnnotationBytes])
	return min(max(bytes, 0), maxSegmentBytes)
}

// used adds up the segments of a namespace, but for those of one workflow.
func (c *Collector) used(namespace, except string) (bytes int) {
	for _, s := range indexes.Find[segment](c.Informer.GetIndexer(), cache.NamespaceIndex, namespace) {
		if except == "" || offload.WorkflowOf(s.Name) != except {
			bytes += bytesOf(s)
		}
	}
	return bytes
}

// Excess says why a workflow whose log has gone from before to after must end for its size, or returns "".
// Either may be nil. A workflow that adds no segment is not ended for what others have added.
func (c *Collector) Excess(name cache.ObjectName, before, after *offload.Log) string {
	switch {
	case after == nil:
		return ""
	case after.Size() > offload.MaxSize:
		return fmt.Sprintf("its nodes take more than %d MiB", offload.MaxSize>>20)
	case before != nil && after.SegmentBytes() <= before.SegmentBytes():
		return ""
	case c.used(name.Namespace, name.Name)+after.SegmentBytes() > c.config.NamespaceLimit:
		return fmt.Sprintf("the offloaded nodes in its namespace take more than %d MiB; "+
			"delete large workflows there, or raise the controller's --max-offloaded-mib", c.config.NamespaceLimit>>20)
	}
	return ""
}

// Admit refuses segments that would take a namespace beyond its limit and the headroom.
func (c *Collector) Admit(namespace string, bytes int) error {
	if most := headroom * c.config.NamespaceLimit; c.used(namespace, "")+bytes > most {
		return fmt.Errorf("%w: those in the namespace would take more than %d MiB; "+
			"delete large workflows there, or raise the controller's --max-offloaded-mib", offload.ErrRefused, most>>20)
	}
	return nil
}
