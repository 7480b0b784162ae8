package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tiphys-io/tiphys/internal/kube/offload"
	"github.com/tiphys-io/tiphys/internal/kube/storedjson"
	"github.com/tiphys-io/tiphys/workflow"
)

// offloaded reads nodes that are outside their Workflow. It keeps the last that it read,
// so that following a workflow costs only what changes.
type offloaded struct {
	client offload.Client

	mu   sync.Mutex
	last offload.Loaded
}

// Offloaded reports whether the nodes are outside the Workflow, so that Decode has to read them.
func (s *Stored) Offloaded() bool { return s.reference != "" }

func (s *Stored) load(ctx context.Context) (offload.Loaded, error) {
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

// maxRereads bounds how often a reader may be overtaken by the controller.
const maxRereads = 5

// loadOrLater returns this version or a later one, with its offloaded nodes if it has any.
func (s *Stored) loadOrLater(ctx context.Context) (*Stored, offload.Loaded, error) {
	for rereads := 0; s.Offloaded(); rereads++ {
		loaded, err := s.load(ctx)
		if !errors.Is(err, offload.ErrOutdated) || rereads == maxRereads {
			return s, loaded, err
		}
		later, readErr := s.from.In(s.Summary.Namespace).Read(ctx, s.Summary.Name)
		if readErr != nil || later.Summary.UID != s.Summary.UID {
			return s, loaded, cmp.Or(readErr, err)
		}
		s = later
	}
	return s, offload.Loaded{}, nil
}

// offloadEdit returns next with a reference in place of its nodes. The edit stays in the Workflow itself
// if there is room, which takes no right to create segments. The controller's next write moves it.
func (s *Stored) offloadEdit(ctx context.Context, next *workflow.Workflow) (*workflow.Workflow, error) {
	if next.ResourceVersion != s.Summary.ResourceVersion { // Decode has returned a later version
		return nil, s.conflict()
	}
	edited := *next
	edited.Status.Nodes = nil
	if len(next.Status.Nodes) == 0 {
		return &edited, nil
	}
	before, err := s.load(ctx)
	if errors.Is(err, offload.ErrOutdated) {
		return nil, s.conflict()
	}
	if err != nil {
		return nil, err
	}
	log, err := before.Log.Append(before.Nodes, next.Status.Nodes, nil)
	if err == nil && len(s.JSON)+log.TailBytes() > storedjson.CompressAbove {
		log, err = s.from.offloaded.client.Flush(ctx, &s.Summary.ObjectMeta, log, storedjson.CompressAbove)
	}
	if err != nil {
		return nil, fmt.Errorf("workflow %s: %w", s.Summary.Name, err)
	}
	edited.Status.OffloadNodeStatusVersion = log.Reference()
	return &edited, nil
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
	return editObject(s.JSON, func(whole object) error {
		return editStatus(whole, func(status object) (err error) {
			delete(status, offload.Field)
			status["nodes"], err = loaded.Log.Foreign().Marshal(loaded.Nodes)
			return err
		})
	})
}
