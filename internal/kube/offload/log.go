package offload

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/tiphys-io/tiphys/internal/kube/storedjson"
	"github.com/tiphys-io/tiphys/workflow"
)

// The sizes of nodes and of logs are those that weigh returns.
const (
	// MaxSize is the size of nodes beyond which a workflow should come to an end.
	MaxSize = 256 << 20
	// maxStorable leaves room above that for the results of steps under way, and for exit handlers.
	maxStorable = MaxSize * 3 / 2

	// Anyone who may write a workflow can write a log, so these three bound what a reader allocates.
	maxLogSize    = 2 * MaxSize
	maxRecordSize = workflow.MaxNodesSize
	maxNodes      = 2 * workflow.MaxNodes

	// A log that is this many times the size of its nodes is written afresh.
	compactionRatio = 3

	windowSize = 1 << 20
)

// ErrTooLarge means that a workflow cannot be stored.
var ErrTooLarge = errors.New("the workflow is too large to store")

// Log is one version of a workflow's offloaded nodes. It is never changed, and holds no nodes but foreign ones.
// The zero Log is empty.
type Log struct {
	reference
	// openData has the data of each open segment, until they are merged into a sealed one.
	openData [][]byte
	// sealedBytes is the length of the sealed segments' data.
	sealedBytes int
	// length is the size of all records, obsolete ones included.
	length int
	// foreign has the nodes whose first record has fields that our types lack.
	foreign storedjson.ForeignNodes
}

// NewLog returns the log of nodes that were in their Workflow until now.
func NewLog(nodes workflow.Nodes, foreign storedjson.ForeignNodes) (*Log, error) {
	return (&Log{foreign: foreign}).Append(nil, nodes, nil)
}

// Foreign returns the nodes that have fields which our types lack. The caller must not change the map.
func (l *Log) Foreign() storedjson.ForeignNodes { return l.foreign }

// Reference returns the value of Field.
func (l *Log) Reference() string { return l.String() }

// Size is about that of the nodes' JSON.
func (l *Log) Size() int { return l.size }

// TailBytes is how much of the log the Workflow itself would hold.
func (l *Log) TailBytes() int { return encodedLen(len(l.tail)) }

// SegmentBytes is how much of the log is in segments.
func (l *Log) SegmentBytes() int { return encodedLen(l.sealedBytes + l.openBytes()) }

func (l *Log) openBytes() (sum int) {
	for _, data := range l.openData {
		sum += len(data)
	}
	return sum
}

// Append returns the log of the nodes after, given that l is the log of the nodes before. Its cost
// depends on what changed. If changed is not nil, it must have the IDs of all nodes that differ.
func (l *Log) Append(before, after workflow.Nodes, changed []string) (*Log, error) {
	if changed == nil {
		changed = after.Changed(before)
	}
	next, err := l.extend(before, after, changed)
	if err == nil && next.length > min(compactionRatio*next.size, maxLogSize) {
		next, err = (&Log{foreign: next.foreign}).extend(nil, after, after.Changed(nil))
	}
	switch {
	case err != nil:
		return nil, err
	case next.size > maxStorable:
		return nil, fmt.Errorf("%w: its nodes take more than %d MiB", ErrTooLarge, maxStorable>>20)
	case len(after) > maxNodes:
		return nil, fmt.Errorf("%w: it has more than %d nodes", ErrTooLarge, maxNodes)
	}
	return next, nil
}

var compressors = sync.Pool{New: func() any {
	compressor, _ := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(windowSize)) // the options are valid
	return compressor
}}

// extend adds one zstd frame to the tail.
func (l *Log) extend(before, after workflow.Nodes, changed []string) (*Log, error) {
	next := *l
	next.foreign = maps.Clone(l.foreign)
	tail := bytes.NewBuffer(slices.Clip(l.tail))
	compressor := compressors.Get().(*zstd.Encoder)
	defer compressors.Put(compressor)
	defer compressor.Reset(nil) // the pool must not keep the tail
	compressor.Reset(tail)
	var line bytes.Buffer
	for _, id := range inOrder(changed, after) {
		change, obsolete := diff(id, before[id], after[id])
		if change == nil {
			continue
		}
		if err := change.trackForeign(next.foreign, before[id] == nil); err != nil {
			return nil, err
		}
		if obsolete != nil {
			if err := encodeLine(&line, obsolete); err != nil {
				return nil, err
			}
			next.size -= weigh(line.Bytes())
		}
		if err := encodeLine(&line, change); err != nil {
			return nil, err
		}
		weight := weigh(line.Bytes())
		if weight > maxRecordSize {
			return nil, fmt.Errorf("%w: node %s takes more than %d MiB", ErrTooLarge, id, maxRecordSize>>20)
		}
		next.size += weight
		next.length += weight
		if _, err := compressor.Write(line.Bytes()); err != nil {
			return nil, err
		}
	}
	if next.length == l.length {
		return l, nil
	}
	if err := compressor.Close(); err != nil {
		return nil, err
	}
	next.tail = tail.Bytes()
	return &next, nil
}

// inOrder puts deleted nodes first, so that a reader never holds more nodes than the writer did.
func inOrder(ids []string, nodes workflow.Nodes) []string {
	sorted := make([]string, 0, len(ids))
	entries := make([]storedjson.Entry, 0, len(ids))
	for _, id := range ids {
		if node := nodes[id]; node != nil {
			entries = append(entries, storedjson.Entry{ID: id, Node: node})
		} else {
			sorted = append(sorted, id)
		}
	}
	slices.Sort(sorted)
	slices.SortFunc(entries, storedjson.CompareEntries)
	for _, entry := range entries {
		sorted = append(sorted, entry.ID)
	}
	return slices.Compact(sorted)
}

func encodeLine(line *bytes.Buffer, r *record) error {
	line.Reset()
	encoder := json.NewEncoder(line)
	encoder.SetEscapeHTML(false)
	if r.foreignSet != nil {
		return encoder.Encode(foreignRecord{ID: r.ID, Set: r.foreignSet})
	}
	return encoder.Encode(r)
}
