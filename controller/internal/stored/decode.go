package stored

import (
	"encoding/json"
	"fmt"

	kjson "sigs.k8s.io/json"

	"github.com/tiphys-io/tiphys/internal/kube/offload"
	"github.com/tiphys-io/tiphys/internal/kube/storedjson"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/validate"
)

// Version is one stored version of a workflow, decoded.
type Version struct {
	Object   *Object
	Workflow *workflow.Workflow
	// SpecErr and StatusErr say why that part of Workflow is incomplete.
	SpecErr, StatusErr error
	// UnknownFields are the fields of the spec that mean nothing to Tiphys.
	UnknownFields validate.Problems
	// ExpandedSize is the length of the nodes' JSON if they are compressed or in a row, else 0.
	ExpandedSize int

	// maxSize and table are those of the Client that loaded the version. The table is nil unless it takes nodes.
	maxSize int
	table   *NodeTable
	// row is set if the nodes are in the table, and have been loaded. unwrittenRow has them from Next until Update.
	row          string
	unwrittenRow []byte
	// packed is set if we have compressed the nodes.
	packed packed
	// log is set if the nodes are offloaded, and have been loaded.
	log *offload.Log
	// unwritten is set from Next until Update, if the nodes are offloaded.
	unwritten *unwritten

	// foreignStatus and foreignNodes hold the status, less its nodes, and single
	// nodes as they were stored, if they have fields that we do not know.
	foreignStatus json.RawMessage
	foreignNodes  storedjson.ForeignNodes
}

// Decode never fails: what cannot be read is noted in the result. It leaves out offloaded nodes, which Client.Load reads.
func Decode(obj *Object) *Version {
	v := &Version{Object: obj, Workflow: &workflow.Workflow{ObjectMeta: obj.ObjectMeta}, maxSize: storedjson.CompressAbove}
	var problems validate.Problems
	v.Workflow.Spec, problems, v.UnknownFields = validate.DecodeSpec(orEmpty(obj.Spec))
	if problems != nil {
		v.SpecErr = problems
	}
	v.StatusErr = v.decodeStatus()
	if v.StatusErr != nil {
		v.Workflow.Status = workflow.Status{}
	}
	return v
}

func orEmpty(object json.RawMessage) json.RawMessage {
	if len(object) == 0 || string(object) == "null" {
		return json.RawMessage("{}")
	}
	return object
}

func (v *Version) decodeStatus() error {
	status := &v.Workflow.Status
	unknown, err := kjson.UnmarshalStrict(orEmpty(v.Object.Status), status, kjson.DisallowUnknownFields)
	if err == nil && len(unknown) > 0 {
		err = v.keepForeignStatus()
	}
	if err != nil {
		return fmt.Errorf("status: %w", err)
	}
	if status.CompressedNodes != "" && len(status.Nodes) == 0 {
		nodes, err := workflow.Decompress(status.CompressedNodes)
		if err != nil {
			return err
		}
		if err := v.decodeNodes(nodes); err != nil {
			return fmt.Errorf("status.compressedNodes: %w", err)
		}
	}
	status.CompressedNodes = ""
	return status.Expand()
}

// decodeNodes takes the JSON of nodes that were stored compressed, or in a row.
func (v *Version) decodeNodes(text []byte) error {
	status := &v.Workflow.Status
	status.Nodes, status.CompressedNodes, v.ExpandedSize = nil, "", len(text)
	unknown, err := kjson.UnmarshalStrict(text, &status.Nodes, kjson.DisallowUnknownFields)
	if err == nil && len(unknown) > 0 {
		v.foreignNodes, err = storedjson.FindForeignNodes(text, status.Nodes)
	}
	if err != nil {
		return err
	}
	return status.Expand()
}

func (v *Version) keepForeignStatus() error {
	var fields object
	if err := json.Unmarshal(v.Object.Status, &fields); err != nil {
		return err
	}
	nodes := orEmpty(fields["nodes"])
	delete(fields, "nodes")
	delete(fields, "compressedNodes")
	delete(fields, offload.Field)
	var err error
	if v.foreignStatus, err = json.Marshal(fields); err != nil {
		return err
	}
	v.foreignNodes, err = storedjson.FindForeignNodes(nodes, v.Workflow.Status.Nodes)
	return err
}
