package stored

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/tidwall/gjson"

	"github.com/tiphys-io/tiphys/internal/kube/offload"
	"github.com/tiphys-io/tiphys/workflow"
)

// OffloadReference returns the status's offloadNodeStatusVersion, if it is one of ours.
func (o *Object) OffloadReference() string {
	if value := gjson.GetBytes(o.Status, offload.Field).Str; offload.IsReference(value) {
		return value
	}
	return ""
}

// Load is Decode with all the nodes, wherever they are stored. After an error, a later try may succeed: nodes
// that are lost for good are a StatusErr. If earlier is not nil, only what has changed since may need to be read.
func (c *Client) Load(ctx context.Context, obj *Object, earlier *Version) (*Version, error) {
	done, err := c.awaitTurn(ctx, obj)
	if err != nil {
		return nil, err
	}
	defer done()
	v := Decode(obj)
	v.maxSize = c.MaxSize
	if table := c.nodeTable(); table != nil && table.Writes {
		v.table = table
	}
	switch value := v.Workflow.Status.OffloadNodeStatusVersion; {
	case offload.IsReference(value):
		err = c.loadSegments(ctx, v, earlier)
	case value != "":
		err = c.loadRow(ctx, v, earlier)
	}
	if errors.Is(err, offload.ErrDamaged) {
		v.Workflow.Status, v.StatusErr, err = workflow.Status{}, err, nil
	}
	if err != nil {
		return nil, err
	}
	return v, nil
}

func (c *Client) loadSegments(ctx context.Context, v, earlier *Version) error {
	var known offload.Loaded
	if earlier != nil {
		known = offload.Loaded{Log: earlier.log, Nodes: earlier.Workflow.Status.Nodes}
	}
	status := &v.Workflow.Status
	loaded, err := c.segments.Load(ctx, v.Object.Meta(), status.OffloadNodeStatusVersion, known)
	if err != nil {
		return err
	}
	status.Nodes, status.OffloadNodeStatusVersion = loaded.Nodes, ""
	v.log, v.foreignNodes, v.ExpandedSize = loaded.Log, loaded.Log.Foreign(), 0
	return nil
}

// Nodes is Load for the nodes alone. The Log of the result is nil unless they are in segments.
// If they can never be read, the error is an UnreadableError.
func (c *Client) Nodes(ctx context.Context, obj *Object, earlier offload.Loaded) (offload.Loaded, error) {
	done, err := c.awaitTurn(ctx, obj)
	if err != nil {
		return offload.Loaded{}, err
	}
	defer done()
	v := &Version{Object: obj, Workflow: &workflow.Workflow{}}
	if err := v.decodeStatus(); err != nil {
		return offload.Loaded{}, UnreadableError{err}
	}
	var loaded offload.Loaded
	switch value := v.Workflow.Status.OffloadNodeStatusVersion; {
	case offload.IsReference(value):
		loaded, err = c.segments.Load(ctx, obj.Meta(), value, earlier)
	case value != "":
		err = c.loadRow(ctx, v, nil)
		fallthrough
	default:
		loaded.Nodes = v.Workflow.Status.Nodes
	}
	if errors.Is(err, offload.ErrDamaged) {
		err = UnreadableError{err}
	}
	return loaded, err
}

// UnreadableError is why no later try will read a version's nodes.
type UnreadableError struct{ error }

// Offloaded returns the log of the nodes, or nil if they are not in segments.
func (v *Version) Offloaded() *offload.Log { return v.log }

// InRow reports whether the nodes are in the database.
func (v *Version) InRow() bool { return v.row != "" }

// unwritten is what Update needs to move a log's tail into segments.
type unwritten struct {
	// head is the status without its nodes.
	head json.RawMessage
	// whole is set if the nodes were in the workflow until now. It is the version that leaves them there.
	whole *Version
}

// offload has the status refer to a log, whose tail may be of any length until Update.
func (v *Version) offload(head json.RawMessage, log *offload.Log) {
	pending := &unwritten{head: head}
	if v.Object.Status != nil {
		pending.whole = new(*v)
		pending.whole.Object = new(*v.Object)
	}
	v.log, v.unwritten = log, pending
	v.packed, v.foreignNodes, v.ExpandedSize = nil, log.Foreign(), 0
	v.Object.Status = withField(head, offload.Field, []byte(`"`+log.Reference()+`"`))
}

// maxTail is short, since each write repeats the tail.
const maxTail = 24 << 10

// flush creates the segments that a version needs. If that is refused, it leaves a version that needs none.
func (c *Client) flush(ctx context.Context, v *Version) error {
	pending := v.unwritten
	v.unwritten = nil
	if pending == nil || v.log.TailBytes() <= min(maxTail, c.MaxSize/2) {
		return nil
	}
	var err error
	if c.Admit != nil {
		err = c.Admit(v.Object.Namespace, v.log.TailBytes())
	}
	log := v.log
	if err == nil {
		log, err = c.segments.Flush(ctx, v.Object.Meta(), log, c.MaxSize)
	}
	switch {
	case err == nil:
		v.log = log
		v.Object.Status = withField(pending.head, offload.Field, []byte(`"`+log.Reference()+`"`))
	case pending.whole != nil:
		*v = *pending.whole
	}
	return err
}
