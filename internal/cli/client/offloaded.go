package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/internal/kube/offload"
	"github.com/tiphys-io/tiphys/internal/kube/storedjson"
	storeclient "github.com/tiphys-io/tiphys/internal/store/client"
	"github.com/tiphys-io/tiphys/workflow"
)

// offloaded reads nodes that are outside their Workflow. It keeps the last that it read from segments,
// so that following a workflow costs only what changes.
type offloaded struct {
	client  offload.Client
	history *History

	mu   sync.Mutex
	last offload.Loaded
}

// Offloaded reports whether the nodes are not in JSON, so that Decode has to read them.
func (s *Stored) Offloaded() bool { return s.reference != "" || s.summaryOnly }

func (s *Stored) inSegments() bool { return offload.IsReference(s.reference) }

func (s *Stored) loadSegments(ctx context.Context) (offload.Loaded, error) {
	o := s.from.offloaded
	o.mu.Lock()
	defer o.mu.Unlock()
	loaded, err := o.client.Load(ctx, &s.Summary.ObjectMeta, s.reference, o.last)
	if apierrors.IsForbidden(err) {
		err = fmt.Errorf("%w\nthe ClusterRole tiphys-segment-reader has that right", err)
	}
	if err != nil {
		return offload.Loaded{}, fmt.Errorf("workflow %s: %w", s.Summary.Name, err)
	}
	o.last = loaded
	return loaded, nil
}

// withRow returns the workflow with the nodes from its row in the database, as if they had been in it.
func (s *Stored) withRow(ctx context.Context) (*Stored, error) {
	var nodes json.RawMessage
	database, err := s.from.History().Client(ctx)
	if err == nil {
		nodes, err = database.GetNodes(ctx, s.Summary.Namespace, string(s.Summary.UID), s.reference)
	}
	switch {
	case NoHistory(err):
		err = errors.New("the controller does not serve it: install manifests/components/database")
	case errors.Is(err, storeclient.ErrNotFound):
		err = fmt.Errorf("%w, or %w", err, offload.ErrOutdated)
	}
	if err != nil {
		return nil, fmt.Errorf("workflow %s has its nodes in the database: %w", s.Summary.Name, err)
	}
	whole := &Stored{Summary: s.Summary, from: s.from}
	whole.JSON, err = withNodes(s.JSON, nodes)
	return whole, err
}

func withNodes(manifest, nodes json.RawMessage) (json.RawMessage, error) {
	return editObject(manifest, func(whole object) error {
		return editStatus(whole, func(status object) error {
			delete(status, offload.Field)
			status["nodes"] = nodes
			return nil
		})
	})
}

// maxRereads bounds how often a reader may be overtaken by the controller.
const maxRereads = 5

// loadOrLater returns this version or a later one. Its nodes are in its JSON, or else in segments and returned too.
func (s *Stored) loadOrLater(ctx context.Context) (*Stored, offload.Loaded, error) {
	objects := s.from
	if s.Offloaded() {
		objects = s.from.In(s.Summary.Namespace)
	}
	if s.summaryOnly {
		record, err := objects.ReadArchived(ctx, string(s.Summary.UID))
		if record == nil {
			return s, offload.Loaded{}, cmp.Or(err, fmt.Errorf("workflow %s has just left the archive", s.Summary.Name))
		}
		s = record
	}
	for rereads := 0; s.Offloaded(); rereads++ {
		whole, loaded, err := s.load(ctx)
		if !errors.Is(err, offload.ErrOutdated) || rereads == maxRereads {
			return cmp.Or(whole, s), loaded, err
		}
		later, readErr := objects.Read(ctx, s.Summary.Name)
		if readErr != nil || later.Summary.UID != s.Summary.UID {
			return s, loaded, cmp.Or(readErr, err)
		}
		s = later
	}
	return s, offload.Loaded{}, nil
}

func (s *Stored) load(ctx context.Context) (whole *Stored, loaded offload.Loaded, err error) {
	if s.inSegments() {
		loaded, err = s.loadSegments(ctx)
	} else {
		whole, err = s.withRow(ctx)
	}
	return whole, loaded, err
}

// offloadEdit returns next with a reference in place of its nodes. The edit stays in the Workflow itself
// if there is room, which takes no right to create segments. The controller's next write moves it.
func (s *Stored) offloadEdit(ctx context.Context, before offload.Loaded, next *workflow.Workflow) (*workflow.Workflow, error) {
	edited := *next
	edited.Status.Nodes = nil
	if len(next.Status.Nodes) == 0 {
		return &edited, nil
	}
	log, err := before.Log.Append(before.Nodes, next.Status.Nodes, nil)
	if err == nil {
		edited.Status.OffloadNodeStatusVersion, err = s.refer(ctx, &s.Summary.ObjectMeta, log, len(s.JSON))
	}
	return &edited, err
}

// refer returns the reference to a log for a workflow of that size, after it has created the segments that this needs.
func (s *Stored) refer(ctx context.Context, meta *metav1.ObjectMeta, log *offload.Log, size int) (reference string, err error) {
	if size+log.TailBytes() > storedjson.CompressAbove {
		log, err = s.from.offloaded.client.Flush(ctx, meta, log, storedjson.CompressAbove)
	}
	if err != nil {
		return "", fmt.Errorf("workflow %s: %w", meta.Name, err)
	}
	return log.Reference(), nil
}

// Fit returns the manifest of next with its nodes in segments, if it is too large even with them compressed.
// That is so for nodes from the database, to which only the controller can write.
func (s *Stored) Fit(ctx context.Context, manifest []byte, next *workflow.Workflow) ([]byte, error) {
	if len(manifest) <= storedjson.CompressAbove || len(next.Status.Nodes) == 0 {
		return manifest, nil
	}
	return editObject(manifest, func(whole object) error {
		return editStatus(whole, func(status object) error {
			var compressed string
			_ = json.Unmarshal(status["compressedNodes"], &compressed) // Decompress reports its absence
			nodes, err := workflow.Decompress(compressed)
			if err != nil {
				return err
			}
			foreign, err := storedjson.FindForeignNodes(nodes, next.Status.Nodes)
			if err != nil {
				return err
			}
			log, err := offload.NewLog(next.Status.Nodes, foreign)
			if err != nil {
				return err
			}
			reference, err := s.refer(ctx, &next.ObjectMeta, log, len(manifest)-len(compressed))
			delete(status, "compressedNodes")
			status[offload.Field], _ = json.Marshal(reference) // a string always has a JSON form
			return err
		})
	})
}

func (s *Stored) conflict() error {
	return apierrors.NewConflict(workflow.GroupVersion.WithResource(workflow.Resource).GroupResource(), s.Summary.Name, offload.ErrOutdated)
}

// Whole returns JSON, but with offloaded nodes in status.nodes.
func (s *Stored) Whole(ctx context.Context) (json.RawMessage, error) {
	s, loaded, err := s.loadOrLater(ctx)
	if err != nil || !s.Offloaded() {
		return s.JSON, err
	}
	nodes, err := loaded.Log.Foreign().Marshal(loaded.Nodes)
	if err != nil {
		return nil, err
	}
	return withNodes(s.JSON, nodes)
}
