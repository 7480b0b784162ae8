package stored

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/internal/kube/offload"
	"github.com/tiphys-io/tiphys/internal/kube/storedjson"
	"github.com/tiphys-io/tiphys/workflow"
)

// object is a JSON object whose values are not looked into.
type object = map[string]json.RawMessage

// ErrTooLarge means that the API server cannot store the workflow.
var ErrTooLarge = offload.ErrTooLarge

// Next returns the version that follows v once the workflow has become next.
// Only metadata and status are taken from it, and the spec if asked. If changed
// is not nil, it has the IDs of all nodes that differ, which spares a large workflow the search for them.
func (v *Version) Next(next *workflow.Workflow, spec bool, changed []string) (*Version, error) {
	out := &Version{
		Object:   &Object{ObjectMeta: next.ObjectMeta, Spec: v.Object.Spec},
		Workflow: next, SpecErr: v.SpecErr, UnknownFields: v.UnknownFields, maxSize: v.maxSize,
	}
	var err error
	if spec {
		if out.Object.Spec, err = storedjson.Rebase(v.Object.Spec, v.Workflow.Spec, next.Spec); err != nil {
			return nil, err
		}
	}
	head, err := out.encodeHead(v)
	if err != nil {
		return nil, err
	}
	if len(next.Status.Nodes) == 0 {
		out.Object.Status = head
		return out, nil
	}
	var log *offload.Log
	if v.log != nil {
		if log, err = v.log.Append(v.Workflow.Status.Nodes, next.Status.Nodes, changed); err != nil {
			return nil, err
		}
		// Only nodes that have become few, as by a retry, are worth another try at the object itself.
		if log.Size() >= v.log.Size() || log.Size() > v.maxSize/2 {
			out.offload(head, log)
			return out, nil
		}
	}
	if fits, err := out.encodeWhole(v, head); fits || err != nil {
		return out, err
	}
	if log == nil {
		if log, err = new(offload.Log).Append(nil, next.Status.Nodes, nil); err != nil {
			return nil, err
		}
	}
	out.offload(head, log)
	return out, nil
}

// encodeWhole puts the nodes in the status, compressed if need be, and reports whether the workflow then fits.
func (v *Version) encodeWhole(previous *Version, head json.RawMessage) (fits bool, err error) {
	nodes, err := v.encodeNodes(previous)
	if err != nil || len(nodes) > workflow.MaxNodesSize {
		return false, err
	}
	room := v.maxSize - metadataSize(v.Object) - len(v.Object.Spec) - len(head)
	if len(nodes) <= room {
		v.Object.Status = withField(head, "nodes", nodes)
		return true, nil
	}
	compressed, err := storedjson.Compress(nodes)
	if err != nil {
		return false, err
	}
	v.Object.Status = withField(head, "compressedNodes", compressed)
	v.CompressedFrom = len(nodes)
	// If it is the spec that is too large, offloading a few nodes would gain nothing.
	return len(compressed) <= max(room, v.maxSize/8), nil
}

// Overwrite returns the version in which next's metadata and the fields of its
// status that are set replace v's. It is for a status that cannot be decoded.
func (v *Version) Overwrite(next *workflow.Workflow) (*Version, error) {
	status, err := storedjson.Rebase(orEmpty(v.Object.Status), workflow.Status{}, next.Status)
	if err != nil {
		return nil, err
	}
	obj := &Object{ObjectMeta: next.ObjectMeta, Spec: v.Object.Spec, Status: status}
	return &Version{Object: obj, Workflow: next, maxSize: v.maxSize}, nil
}

// encodeHead returns the JSON of the status without its nodes.
func (v *Version) encodeHead(previous *Version) (json.RawMessage, error) {
	before, after := previous.Workflow.Status, v.Workflow.Status
	before.Nodes = nil
	after.Nodes = nil
	if previous.foreignStatus == nil {
		return json.Marshal(&after)
	}
	var err error
	v.foreignStatus, err = storedjson.Rebase(previous.foreignStatus, before, after)
	return v.foreignStatus, err
}

// encodeNodes writes the nodes in the order of their names, which puts a loop's
// items next to each other, where they compress best.
func (v *Version) encodeNodes(previous *Version) ([]byte, error) {
	nodes := v.Workflow.Status.Nodes
	type entry struct {
		id   string
		node *workflow.Node
	}
	entries := make([]entry, 0, len(nodes))
	for id, node := range nodes {
		entries = append(entries, entry{id, node})
	}
	slices.SortFunc(entries, func(a, b entry) int {
		return cmp.Or(cmp.Compare(len(a.node.Name), len(b.node.Name)), strings.Compare(a.node.Name, b.node.Name))
	})
	v.foreignNodes = maps.Clone(previous.foreignNodes)

	var buffer bytes.Buffer
	buffer.Grow(max(previous.CompressedFrom, len(previous.Object.Status)) + 1024)
	encoder := json.NewEncoder(&buffer)
	encoder.SetEscapeHTML(false)
	separator := byte('{')
	for _, e := range entries {
		buffer.WriteByte(separator)
		separator = ','
		if err := encoder.Encode(e.id); err != nil {
			return nil, err
		}
		buffer.Bytes()[buffer.Len()-1] = ':' // over the newline that ends each value
		if foreign, ok := v.foreignNodes[e.id]; ok {
			if foreign.decoded != e.node {
				raw, err := storedjson.Rebase(foreign.raw, foreign.decoded, e.node)
				if err != nil {
					return nil, err
				}
				foreign = foreignNode{decoded: e.node, raw: raw}
				v.foreignNodes[e.id] = foreign
			}
			buffer.Write(foreign.raw)
			continue
		}
		if err := encoder.Encode(e.node); err != nil {
			return nil, err
		}
		buffer.Truncate(buffer.Len() - 1)
	}
	buffer.WriteByte('}')
	return buffer.Bytes(), nil
}

// withField adds a field to a compact JSON object without parsing either again.
func withField(object json.RawMessage, name string, value []byte) json.RawMessage {
	separator := ","
	if len(object) == len("{}") {
		separator = ""
	}
	return slices.Concat(object[:len(object)-1], []byte(separator+`"`+name+`":`), value, []byte("}"))
}

// metadataSize is a generous guess at the length of the metadata's JSON.
func metadataSize(obj *Object) int {
	return 2048 + obj.ObjectMeta.Size()
}
