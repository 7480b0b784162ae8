package stored

import (
	"encoding/json"
	"fmt"

	"github.com/tidwall/gjson"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/internal/kube/storedjson"
	"github.com/tiphys-io/tiphys/workflow"
)

// With returns the version with next's metadata and status, for Whole alone. Its nodes are not encoded.
func (v *Version) With(next *workflow.Workflow) (*Version, error) {
	out := &Version{Workflow: next, SpecErr: v.SpecErr, foreignNodes: v.foreignNodes}
	head, err := out.encodeHead(v)
	out.Object = &Object{ObjectMeta: next.ObjectMeta, Spec: v.Object.Spec, Status: head}
	return out, err
}

// Whole returns the JSON of the workflow with that metadata, and with its nodes in status.nodes wherever they are stored.
// Only if that is longer than maxSize are they compressed. Of a spec that cannot be decoded, it has the part that can.
func (v *Version) Whole(meta *metav1.ObjectMeta, maxSize int) (text []byte, err error) {
	obj := &Object{ObjectMeta: *meta, Spec: v.Object.Spec, Status: v.Object.Status}
	if v.SpecErr != nil {
		if obj.Spec, err = json.Marshal(&v.Workflow.Spec); err != nil {
			return nil, err
		}
	}
	nodes := v.Workflow.Status.Nodes
	if len(nodes) == 0 || len(obj.Status) < maxSize/2 && gjson.GetBytes(obj.Status, "nodes").Exists() {
		return obj.encode(workflow.Kind)
	}
	head, err := (&Version{Workflow: v.Workflow}).encodeHead(v)
	if err != nil {
		return nil, err
	}
	plain, err := encodeNodes(nodes, v.foreignNodesOf(nodes))
	if err != nil {
		return nil, err
	}
	obj.Status = withField(head, "nodes", plain)
	if text, err = obj.encode(workflow.Kind); err != nil || len(text) <= maxSize {
		return text, err
	}
	if len(plain) <= workflow.MaxNodesSize {
		compressed, err := storedjson.Compress(plain)
		if err != nil {
			return nil, err
		}
		obj.Status = withField(head, "compressedNodes", compressed)
		if text, err = obj.encode(workflow.Kind); err != nil || len(text) <= maxSize {
			return text, err
		}
	}
	return nil, fmt.Errorf("%w: it takes %d MiB, and the database takes at most %d", ErrTooLarge, len(text)>>20, maxSize>>20)
}
