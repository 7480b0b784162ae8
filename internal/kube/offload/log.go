package offload

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/klauspost/compress/zstd"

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

// Log is one version of a workflow's offloaded nodes. It is never changed, and holds no nodes.
// The zero Log is empty.
type Log struct {
	reference
	// openData has the data of each open segment, until they are merged into a sealed one.
	openData [][]byte
	// sealedBytes is the length of the sealed segments' data.
	sealedBytes int
	// length is the size of all records, obsolete ones included.
	length int
}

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
		next, err = (&Log{}).extend(nil, after, after.Changed(nil))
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

// inOrder puts deleted nodes first, so that a reader never holds more nodes than the writer did,
// and a loop's items next to each other, where they compress best.
func inOrder(ids []string, nodes workflow.Nodes) []string {
	type entry struct {
		id, name string
		exists   int
	}
	entries := make([]entry, len(ids))
	for i, id := range ids {
		entries[i].id = id
		if node := nodes[id]; node != nil {
			entries[i] = entry{id: id, name: node.Name, exists: 1}
		}
	}
	slices.SortFunc(entries, func(a, b entry) int {
		return cmp.Or(a.exists-b.exists, len(a.name)-len(b.name), strings.Compare(a.name, b.name), strings.Compare(a.id, b.id))
	})
	sorted := make([]string, 0, len(ids))
	for _, e := range slices.Compact(entries) {
		sorted = append(sorted, e.id)
	}
	return sorted
}

func encodeLine(line *bytes.Buffer, r *record) error {
	line.Reset()
	encoder := json.NewEncoder(line)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(r)
}
