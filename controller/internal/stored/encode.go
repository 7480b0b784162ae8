package stored

import (
	"bytes"
	"encoding/json"
	"slices"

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
		Workflow: next, SpecErr: v.SpecErr, UnknownFields: v.UnknownFields, maxSize: v.maxSize, table: v.table,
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
	if out.keepRow(v, head, changed) {
		return out, nil
	}
	if v.table != nil {
		if done, err := out.encodeForTable(v, head, changed); done || err != nil {
			return out, err
		}
	}
	return out, out.encodeForSegments(v, head, changed)
}

// encodeForSegments puts the nodes in the workflow if they fit there, and else in a log.
func (v *Version) encodeForSegments(previous *Version, head json.RawMessage, changed []string) (err error) {
	nodes := v.Workflow.Status.Nodes
	var log *offload.Log
	if previous.log != nil {
		if log, err = previous.log.Append(previous.Workflow.Status.Nodes, nodes, changed); err != nil {
			return err
		}
		// Only nodes that have become few, as by a retry, are worth another try at the object itself.
		if log.Size() >= previous.log.Size() || log.Size() > v.maxSize/2 {
			v.offload(head, log)
			return nil
		}
	}
	if fits, err := v.encodeWhole(previous, head, changed); fits || err != nil {
		return err
	}
	if log == nil {
		if log, err = offload.NewLog(nodes, v.foreignNodes); err != nil {
			return err
		}
	}
	v.offload(head, log)
	return nil
}

// encodeWhole puts the nodes in the status, compressed if need be, and reports whether the workflow then fits.
func (v *Version) encodeWhole(previous *Version, head json.RawMessage, changed []string) (fits bool, err error) {
	before, nodes := previous.Workflow.Status.Nodes, v.Workflow.Status.Nodes
	v.foreignNodes = previous.foreignNodesOf(nodes)
	encoder := newNodeEncoder(v.foreignNodes)
	room := v.maxSize - metadataSize(v.Object) - len(v.Object.Spec) - len(head)
	var chunks packed
	if previous.packed != nil {
		if changed == nil {
			changed = nodes.Changed(before)
		}
		if chunks, err = previous.packed.repack(before, nodes, changed, encoder); chunks == nil || err != nil {
			return false, err
		}
	}
	if chunks == nil || chunks.length() <= room {
		encoder.buffer.Grow(len(previous.Object.Status) + 1024)
		text, count, err := encoder.members(sortedEntries(nodes), room)
		if err != nil {
			return false, err
		}
		if count == len(nodes) && len(text)+len("{}") <= room {
			v.Object.Status = withField(head, "nodes", []byte("{"), text, []byte("}"))
			return true, nil
		}
		if chunks, err = packed(nil).repack(nil, nodes, nil, encoder); chunks == nil || err != nil {
			return false, err
		}
	}
	compressed := chunks.value()
	v.Object.Status = withField(head, "compressedNodes", compressed)
	v.packed, v.ExpandedSize = chunks, chunks.length()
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
	before.OffloadNodeStatusVersion = "" // foreignStatus lacks it
	if previous.foreignStatus == nil {
		return json.Marshal(&after)
	}
	var err error
	v.foreignStatus, err = storedjson.Rebase(previous.foreignStatus, before, after)
	return v.foreignStatus, err
}

// nodeEncoder writes nodes with the fields of theirs that we do not know.
type nodeEncoder struct {
	foreign storedjson.ForeignNodes
	buffer  bytes.Buffer
	json    *json.Encoder
}

func newNodeEncoder(foreign storedjson.ForeignNodes) *nodeEncoder {
	e := &nodeEncoder{foreign: foreign}
	e.json = json.NewEncoder(&e.buffer)
	e.json.SetEscapeHTML(false)
	return e
}

// members returns the first count entries as the members of a JSON object, without its braces.
// It stops at the first that exceeds a length. The text is valid until the next call.
func (e *nodeEncoder) members(entries []storedjson.Entry, length int) (text []byte, count int, err error) {
	e.buffer.Reset()
	for ; count < len(entries) && (count == 0 || e.buffer.Len() <= length); count++ {
		if count > 0 {
			e.buffer.WriteByte(',')
		}
		if err := e.member(entries[count].ID, entries[count].Node); err != nil {
			return nil, 0, err
		}
	}
	return e.buffer.Bytes(), count, nil
}

func (e *nodeEncoder) member(id string, node *workflow.Node) error {
	if err := e.json.Encode(id); err != nil {
		return err
	}
	e.buffer.Bytes()[e.buffer.Len()-1] = ':' // over the newline that ends each value
	foreign, isForeign := e.foreign[id]
	if !isForeign {
		if err := e.json.Encode(node); err != nil {
			return err
		}
		e.buffer.Truncate(e.buffer.Len() - 1)
		return nil
	}
	foreign, err := foreign.Rebased(node)
	if err != nil {
		return err
	}
	e.foreign[id] = foreign
	e.buffer.Write(foreign.JSON)
	return nil
}

// withField adds a field to a compact JSON object without parsing either again.
func withField(object json.RawMessage, name string, value ...[]byte) json.RawMessage {
	separator := ","
	if len(object) == len("{}") {
		separator = ""
	}
	parts := append([][]byte{object[:len(object)-1], []byte(separator + `"` + name + `":`)}, value...)
	return slices.Concat(append(parts, []byte("}"))...)
}

// metadataSize is a generous guess at the length of the metadata's JSON.
func metadataSize(obj *Object) int {
	return 2048 + obj.ObjectMeta.Size()
}
