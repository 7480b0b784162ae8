package offload

import (
	"bufio"
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/klauspost/compress/zstd"
	"github.com/tidwall/gjson"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	kjson "sigs.k8s.io/json"

	"github.com/tiphys-io/tiphys/internal/base/lazymap"
	"github.com/tiphys-io/tiphys/internal/kube/apicall"
	"github.com/tiphys-io/tiphys/internal/kube/storedjson"
	"github.com/tiphys-io/tiphys/workflow"
)

// maxOpenBytes is several times what Flush leaves in open segments.
const maxOpenBytes = 8 << 20

var (
	// ErrDamaged means that the nodes will never be read. After any other error, a later try may succeed.
	ErrDamaged = errors.New("status." + Field)
	// ErrOutdated means that the workflow has changed or gone, and with it a segment of the version that was asked for.
	ErrOutdated = errors.New("the workflow changed while its nodes were read")
)

func damaged(err error) error { return fmt.Errorf("%w: %w", ErrDamaged, err) }

// Loaded is a log with the nodes that it holds.
type Loaded struct {
	Log   *Log
	Nodes workflow.Nodes
}

// Expand is Status.Expand for a workflow whose nodes may be offloaded.
func (c Client) Expand(ctx context.Context, wf *workflow.Workflow) error {
	status := &wf.Status
	if !IsReference(status.OffloadNodeStatusVersion) {
		return status.Expand()
	}
	loaded, err := c.Load(ctx, &wf.ObjectMeta, status.OffloadNodeStatusVersion, Loaded{})
	if err != nil {
		return err
	}
	status.Nodes, status.CompressedNodes, status.OffloadNodeStatusVersion = loaded.Nodes, "", ""
	return nil
}

// Load returns the nodes that a workflow's value of Field stands for. If the log continues an earlier one,
// only the rest is read, and the new map shares with the earlier one the nodes that are the same.
func (c Client) Load(ctx context.Context, wf *metav1.ObjectMeta, value string, earlier Loaded) (Loaded, error) {
	parsed, err := parseReference(value)
	if err != nil {
		return Loaded{}, damaged(err)
	}
	log := &Log{reference: *parsed}
	if earlier.Log == nil {
		earlier = Loaded{Log: &Log{}}
	}
	// The open segments come first, since they are the next to be replaced.
	for _, id := range log.open {
		var data []byte
		if i := slices.Index(earlier.Log.open, id); i >= 0 {
			data = earlier.Log.openData[i]
		} else if data, err = c.read(ctx, wf, id); err != nil {
			return Loaded{}, err
		}
		log.openData = append(log.openData, data)
		if log.openBytes() > maxOpenBytes {
			return Loaded{}, damaged(fmt.Errorf("its open segments take more than %d MiB", maxOpenBytes>>20))
		}
	}
	source := &stream{log: log, read: func(id string) ([]byte, error) { return c.read(ctx, wf, id) }}
	if !source.skip(earlier.Log) {
		earlier = Loaded{Log: &Log{}}
		source.skip(earlier.Log)
	}
	log.foreign = maps.Clone(earlier.Log.foreign)
	nodes, err := replay(source, log, earlier.Nodes)
	switch {
	case source.err != nil:
		return Loaded{}, source.err
	case err != nil:
		return Loaded{}, damaged(err)
	}
	return Loaded{Log: log, Nodes: nodes}, nil
}

// stream reads a log's data, with one sealed segment in memory at a time.
type stream struct {
	log  *Log
	read func(id string) ([]byte, error)

	// sealed are the segments still to be read, and unread is what is left of the last that was.
	sealed []string
	unread []byte
	// unsealed has what follows them.
	unsealed io.Reader
	// err is why a segment could not be had. The decompressor might pass it on as damage.
	err error
}

func (l *Log) unsealed() []byte { return append(bytes.Join(l.openData, nil), l.tail...) }

// skip goes to the end of an earlier log, and reports whether this one begins with it.
func (s *stream) skip(earlier *Log) bool {
	count := len(earlier.sealed)
	if count > len(s.log.sealed) || !slices.Equal(earlier.sealed, s.log.sealed[:count]) {
		return false
	}
	s.sealed, s.unread, s.unsealed = s.log.sealed[count:], nil, bytes.NewReader(s.log.unsealed())
	s.log.sealedBytes, s.log.length = earlier.sealedBytes, earlier.length
	known := earlier.unsealed()
	found := make([]byte, len(known))
	_, err := io.ReadFull(s, found)
	return err == nil && bytes.Equal(known, found)
}

func (s *stream) Read(buffer []byte) (int, error) {
	for s.err == nil && len(s.unread) == 0 && len(s.sealed) > 0 {
		s.unread, s.err = s.read(s.sealed[0])
		s.sealed = s.sealed[1:]
		if s.log.sealedBytes += len(s.unread); s.log.sealedBytes > maxLogSize {
			s.err = damaged(fmt.Errorf("its segments take more than %d MiB", maxLogSize>>20))
		}
	}
	if s.err != nil {
		return 0, s.err
	}
	if len(s.unread) == 0 {
		return s.unsealed.Read(buffer)
	}
	count := copy(buffer, s.unread)
	s.unread = s.unread[count:]
	return count, nil
}

// replay applies the records in source to a copy of the earlier nodes, and notes their size and their foreign nodes in the log.
func replay(source io.Reader, log *Log, earlier workflow.Nodes) (workflow.Nodes, error) {
	decompressor, err := zstd.NewReader(source, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(windowSize))
	if err != nil {
		return nil, err
	}
	defer decompressor.Close()
	nodes := make(workflow.Nodes, len(earlier))
	maps.Copy(nodes, earlier)
	lines := bufio.NewScanner(decompressor)
	lines.Buffer(nil, maxRecordSize+1)
	for lines.Scan() {
		weight := weigh(lines.Bytes()) + len("\n")
		if log.length += weight; weight > maxRecordSize || log.length > maxLogSize {
			return nil, fmt.Errorf("it expands to more than %d MiB, or one node to more than %d", maxLogSize>>20, maxRecordSize>>20)
		}
		var r record
		unknown, err := kjson.UnmarshalStrict(lines.Bytes(), &r, kjson.DisallowUnknownFields)
		if err != nil {
			return nil, errors.Join(lines.Err(), err)
		}
		if r.Delete {
			delete(nodes, r.ID)
			delete(log.foreign, r.ID)
			continue
		}
		node := nodes[r.ID]
		if node == nil && r.Set != nil && len(unknown) > 0 {
			set := json.RawMessage(gjson.GetBytes(lines.Bytes(), "set").Raw)
			lazymap.Set(&log.foreign, r.ID, storedjson.ForeignNode{JSON: set, Decoded: r.Set})
		}
		switch node {
		case nil:
			node = &workflow.Node{}
		case earlier[r.ID]:
			node = new(*node)
			node.Children = slices.Clip(node.Children)
		}
		if err := r.applyTo(node); err != nil {
			return nil, err
		}
		if nodes[r.ID] = node; len(nodes) > maxNodes {
			return nil, fmt.Errorf("it has more than %d nodes", maxNodes)
		}
	}
	return nodes, lines.Err()
}

// read returns the data of one of a workflow's segments. If there is none, one live read of the workflow tells why.
func (c Client) read(ctx context.Context, wf *metav1.ObjectMeta, id string) ([]byte, error) {
	data, err := c.get(ctx, wf.Namespace, wf.Name, id)
	name := segmentName(wf.Name, id)
	switch {
	case err == nil || errors.Is(err, ErrDamaged):
		return data, err
	case !apierrors.IsNotFound(err):
		return nil, fmt.Errorf("reading the nodes in %s %s: %w", Kind, name, err)
	case apierrors.IsUnexpectedServerError(err): // the path is unknown, which says nothing of the segment
		return nil, fmt.Errorf("reading the nodes in %s %s: the API server does not serve that kind", Kind, name)
	}
	type head struct {
		Status struct {
			Reference string `json:"offloadNodeStatusVersion"`
		} `json:"status"`
	}
	request := at(c.API.Get(), workflow.Resource, workflow.GroupVersion.String(), wf.Namespace).Name(wf.Name)
	live, err := apicall.Decode[head](request.SetHeader("Accept", runtime.ContentTypeJSON).Do(ctx))
	if apierrors.IsNotFound(err) {
		return nil, ErrOutdated
	}
	if err != nil {
		return nil, fmt.Errorf("reading the workflow: %w", err)
	}
	if names, _ := Referenced(wf.Name, live.Status.Reference); !slices.Contains(names, name) {
		return nil, ErrOutdated
	}
	return nil, damaged(fmt.Errorf("%s %s, which holds some of the nodes, does not exist", Kind, name))
}

func (c Client) get(ctx context.Context, namespace, workflowName, id string) ([]byte, error) {
	name := segmentName(workflowName, id)
	reply := segmentsIn(c.API.Get(), namespace).Name(name).SetHeader("Accept", runtime.ContentTypeJSON).Do(ctx)
	segment, err := apicall.Decode[Segment](reply)
	if _, corrupt := errors.AsType[base64.CorruptInputError](err); corrupt || err == nil && segment.id() != id {
		return nil, damaged(fmt.Errorf("%s %s, which holds some of the nodes, has been altered", Kind, name))
	}
	if err != nil {
		return nil, err
	}
	return segment.Data, nil
}
