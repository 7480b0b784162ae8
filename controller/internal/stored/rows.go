package stored

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/internal/database"
	"github.com/tiphys-io/tiphys/internal/kube/offload"
	"github.com/tiphys-io/tiphys/internal/kube/storedjson"
	"github.com/tiphys-io/tiphys/workflow"
)

// ErrDatabase means that the nodes could not be read from their row, or written to one. A later try may succeed.
var ErrDatabase = errors.New("the nodes are offloaded to the database")

// databaseError is retryable to whoever asks package apicall.
func databaseError(err error) error {
	return fmt.Errorf("%w: %w", ErrDatabase, apierrors.NewServiceUnavailable(err.Error()))
}

// NodeTable is where Argo offloads nodes. Each row has all of them, so Argo's clients can read and edit them, and a write costs their size.
type NodeTable struct {
	*database.Nodes

	// Writes has nodes go there rather than to segments, and Always even if they would fit in their workflow.
	Writes, Always bool
	// Writer tells this controller's rows from those of others.
	Writer string
	// Up reports whether the database is known to work, and Down whether it is known not to, so that nobody need wait to find that out.
	Up, Down func() bool
}

var errDown = errors.New("it cannot be used")

// maxRowSize is where segments take over, which cost a write only what has changed.
const maxRowSize = 64 << 20

// rowName is a row's version. It covers the version of the workflow that the row was written for, as a segment's name does.
// So a row that any later version does not name is garbage for good.
func (t *NodeTable) rowName(obj *Object, nodes []byte) string {
	sum := sha256.Sum256(nodes)
	return fmt.Sprintf("%s%x", t.prefixFor(obj), sum[:16])
}

func (t *NodeTable) prefix() string { return "tiphys-" + t.Writer + "-" }

func (t *NodeTable) prefixFor(obj *Object) string {
	base := sha256.Sum256([]byte(offload.BaseOf(obj.Meta())))
	return fmt.Sprintf("%s%x-", t.prefix(), base[:6])
}

// Wrote reports whether this controller has written a row.
func (t *NodeTable) Wrote(row string) bool { return strings.HasPrefix(row, t.prefix()) }

// WroteFor reports whether it has, for the write that replaces that version of a workflow.
func (t *NodeTable) WroteFor(row string, obj *Object) bool {
	return strings.HasPrefix(row, t.prefixFor(obj))
}

// Row returns the version of the row that has the workflow's nodes, or "".
func (o *Object) Row() string {
	if o.Status == nil && o.Summary != nil {
		return o.Summary.Row
	}
	if value := gjson.GetBytes(o.Status, offload.Field).Str; !offload.IsReference(value) {
		return value
	}
	return ""
}

func rowKey(obj *Object, row string) database.NodesKey {
	return database.NodesKey{Namespace: obj.Namespace, UID: string(obj.UID), Version: row}
}

func (c *Client) nodeTable() *NodeTable {
	if c.Table == nil {
		return nil
	}
	return c.Table()
}

// loadRow gives a version the nodes in the row that its status names. It leaves the status as it is if there is no database.
func (c *Client) loadRow(ctx context.Context, v, earlier *Version) error {
	table, status := c.nodeTable(), &v.Workflow.Status
	row := status.OffloadNodeStatusVersion
	switch {
	case table == nil:
		return nil
	case earlier != nil && earlier.row == row && earlier.unwrittenRow == nil:
		status.Nodes, v.foreignNodes, v.ExpandedSize = earlier.Workflow.Status.Nodes, earlier.foreignNodes, earlier.ExpandedSize
	case table.Down():
		return databaseError(errDown)
	default:
		text, err := table.Get(ctx, rowKey(v.Object, row))
		if errors.Is(err, database.ErrNotFound) {
			return c.explainMissingRow(ctx, v.Object, row)
		}
		if err != nil {
			return databaseError(err)
		}
		if err := v.decodeNodes(text); err != nil {
			return fmt.Errorf("%w: %w", offload.ErrDamaged, err)
		}
	}
	v.row, status.OffloadNodeStatusVersion = row, ""
	return nil
}

// explainMissingRow has the workflow wait, unless somebody waits for its end: `argo archive retry` writes the row after the workflow.
func (c *Client) explainMissingRow(ctx context.Context, obj *Object, row string) error {
	live, err := c.GetWhole(ctx, cache.MetaObjectToName(obj))
	switch {
	case apierrors.IsNotFound(err) || err == nil && (live.UID != obj.UID || live.Row() != row):
		return offload.ErrOutdated
	case err != nil:
		return fmt.Errorf("reading the workflow: %w", err)
	}
	missing := fmt.Errorf("the database has no version %.70q of the nodes", row)
	if live.Completed() || live.DeletionTimestamp != nil || gjson.GetBytes(live.Spec, "shutdown").Str != "" {
		return fmt.Errorf("%w: %w", offload.ErrDamaged, missing)
	}
	return databaseError(missing)
}

// keepRow has the status go on naming the row of the version before, if no node has changed since.
func (v *Version) keepRow(previous *Version, head json.RawMessage, changed []string) (kept bool) {
	if previous.row == "" {
		return false
	}
	if changed == nil {
		changed = v.Workflow.Status.Nodes.Changed(previous.Workflow.Status.Nodes)
	}
	if len(changed) > 0 {
		return false
	}
	v.foreignNodes, v.ExpandedSize, v.unwrittenRow = previous.foreignNodes, previous.ExpandedSize, previous.unwrittenRow
	v.nameRow(head, previous.row)
	return true
}

func (v *Version) nameRow(head json.RawMessage, row string) {
	name, _ := json.Marshal(row) // a string always has a JSON form
	v.row, v.packed, v.Object.Status = row, nil, withField(head, offload.Field, name)
}

// encodeForTable puts the nodes in the workflow if they fit there, and else in a row. It reports false if they are too many for one.
func (v *Version) encodeForTable(previous *Version, head json.RawMessage, changed []string) (done bool, err error) {
	limit := min(v.table.MaxSize(), maxRowSize)
	if previous.log != nil && previous.log.Size() > limit {
		return false, nil
	}
	// Only nodes that have become fewer, as by a retry, are worth another try at the object itself.
	nodes := v.Workflow.Status.Nodes
	if wasWhole := previous.row == "" && previous.log == nil; !v.table.Always && (wasWhole || len(nodes) < len(previous.Workflow.Status.Nodes)) {
		if fits, err := v.encodeWhole(previous, head, changed); fits || err != nil {
			return fits, err
		}
	}
	v.foreignNodes = previous.foreignNodesOf(nodes)
	text, err := encodeNodes(nodes, v.foreignNodes)
	if len(text) > limit || err != nil {
		return false, err
	}
	v.unwrittenRow, v.ExpandedSize = text, len(text)
	v.nameRow(head, v.table.rowName(v.Object, text))
	return true, nil
}

// foreignNodesOf returns a copy of the version's foreign nodes, without those that have gone.
func (v *Version) foreignNodesOf(nodes workflow.Nodes) storedjson.ForeignNodes {
	foreign := maps.Clone(v.foreignNodes)
	maps.DeleteFunc(foreign, func(id string, _ storedjson.ForeignNode) bool { return nodes[id] == nil })
	return foreign
}

// encodeNodes returns the JSON of status.nodes, and brings the foreign ones up to date.
func encodeNodes(nodes workflow.Nodes, foreign storedjson.ForeignNodes) ([]byte, error) {
	members, _, err := newNodeEncoder(foreign).members(sortedEntries(nodes), math.MaxInt)
	return slices.Concat([]byte("{"), members, []byte("}")), err
}

// writeRow comes before the write of the workflow, from which the row counts.
func (v *Version) writeRow(ctx context.Context) error {
	if v.unwrittenRow == nil {
		return nil
	}
	if v.table.Down() {
		return databaseError(errDown)
	}
	if err := v.table.Put(ctx, rowKey(v.Object, v.row), v.unwrittenRow); err != nil {
		return databaseError(err)
	}
	v.unwrittenRow = nil
	return nil
}
