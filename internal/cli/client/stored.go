package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kjson "sigs.k8s.io/json"

	"github.com/tiphys-io/tiphys/internal/kube/offload"
	"github.com/tiphys-io/tiphys/internal/kube/storedjson"
	"github.com/tiphys-io/tiphys/workflow"
)

// Stored is a workflow as the API server stores it. The server checks only its metadata, so
// the rest may not fit our types, and it must still be possible to list and delete it.
type Stored struct {
	JSON json.RawMessage
	// Summary has the metadata, spec.suspend and spec.shutdown, and the status's phase, times,
	// progress, message, conditions and locks. A field of the wrong type is left empty.
	Summary *workflow.Workflow

	// Archived is set for a record in the archive. The workflow may still be live too.
	Archived bool

	// reference is set if the nodes are offloaded, and summaryOnly if JSON is an entry of a list of records.
	reference   string
	summaryOnly bool
	from        *Objects
}

func (c *Objects) parseStored(data []byte) (*Stored, error) {
	var head struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
		Spec     struct {
			Suspend  *bool                     `json:"suspend"`
			Shutdown workflow.ShutdownStrategy `json:"shutdown"`
		} `json:"spec"`
		Status struct {
			Phase           workflow.Phase                  `json:"phase"`
			Progress        string                          `json:"progress"`
			Message         string                          `json:"message"`
			Conditions      []workflow.Condition            `json:"conditions"`
			Synchronization *workflow.SynchronizationStatus `json:"synchronization"`
			Reference       string                          `json:"offloadNodeStatusVersion"`
			StartedAt       string                          `json:"startedAt"`
			FinishedAt      string                          `json:"finishedAt"`
		} `json:"status"`
	}
	err := kjson.UnmarshalCaseSensitivePreserveInts(data, &head)
	if _, skipped := errors.AsType[*json.UnmarshalTypeError](err); err != nil && !skipped {
		return nil, fmt.Errorf("read the server's answer: %w", err)
	}
	status := &head.Status
	return &Stored{JSON: data, reference: status.Reference, from: c, Summary: &workflow.Workflow{
		ObjectMeta: head.Metadata,
		Spec:       workflow.Spec{Suspend: head.Spec.Suspend, Shutdown: head.Spec.Shutdown},
		Status: workflow.Status{
			Phase: status.Phase, Progress: status.Progress, Message: status.Message, Conditions: status.Conditions,
			Synchronization: status.Synchronization,
			StartedAt:       timeOrZero(status.StartedAt), FinishedAt: timeOrZero(status.FinishedAt),
		},
	}}, nil
}

func timeOrZero(text string) metav1.Time {
	parsed, _ := time.Parse(time.RFC3339, text) // Decode reports it.
	return metav1.NewTime(parsed)
}

// Decode returns the whole workflow, with its kind set and its nodes expanded.
// If its offloaded nodes have since been replaced, it returns a later version.
// The nodes may be shared with other results, and must not be changed in place.
func (s *Stored) Decode(ctx context.Context) (*workflow.Workflow, error) {
	s, loaded, err := s.loadOrLater(ctx)
	if err != nil {
		return nil, err
	}
	wf, err := s.decodeObject()
	if err == nil && s.Offloaded() {
		wf.Status.Nodes, wf.Status.OffloadNodeStatusVersion = maps.Clone(loaded.Nodes), ""
	}
	return wf, err
}

// decodeObject is Decode without offloaded nodes.
func (s *Stored) decodeObject() (*workflow.Workflow, error) {
	wf := &workflow.Workflow{}
	err := kjson.UnmarshalCaseSensitivePreserveInts(s.JSON, wf)
	if err == nil {
		err = wf.Status.Expand()
	}
	if err != nil {
		return nil, fmt.Errorf("workflow %s: %w", s.Summary.Name, err)
	}
	wf.SetGroupVersionKind(workflow.GroupVersion.WithKind(workflow.Kind))
	return wf, nil
}

// DecodeOrSummary is Decode, but returns the summary of a workflow that does not fit our types.
func (s *Stored) DecodeOrSummary(ctx context.Context) *workflow.Workflow {
	if wf, err := s.Decode(ctx); err == nil {
		return wf
	}
	return s.Summary
}

// object is a JSON object whose values are not decoded.
type object map[string]json.RawMessage

// Edited returns the JSON of next, an edit of what Decode returned, with all the fields that our types lack.
// A large edit of offloaded nodes creates segments, which count once Replace has stored the result.
func (s *Stored) Edited(ctx context.Context, next *workflow.Workflow) ([]byte, error) {
	if !s.Offloaded() {
		manifest, err := s.edited(next)
		if err != nil || !s.Archived {
			return manifest, err
		}
		return s.Fit(ctx, manifest, next)
	}
	if next.ResourceVersion != s.Summary.ResourceVersion { // Decode has returned a later version
		return nil, s.conflict()
	}
	whole, loaded, err := s.load(ctx)
	switch {
	case errors.Is(err, offload.ErrOutdated):
		return nil, s.conflict()
	case err != nil:
		return nil, err
	case s.inSegments():
		if next, err = s.offloadEdit(ctx, loaded, next); err != nil {
			return nil, err
		}
		return s.edited(next)
	}
	manifest, err := whole.edited(next)
	if err != nil {
		return nil, err
	}
	return s.Fit(ctx, manifest, next)
}

func (s *Stored) edited(next *workflow.Workflow) ([]byte, error) {
	return s.rebase(next, func(whole object) error {
		return editStatus(whole, func(status object) error {
			var compressed string
			var nodes object
			// Decode has accepted both fields, so an error only means that one is absent.
			_ = json.Unmarshal(status["compressedNodes"], &compressed)
			_ = json.Unmarshal(status["nodes"], &nodes)
			if compressed == "" {
				return nil
			}
			delete(status, "compressedNodes")
			if len(nodes) > 0 {
				return nil
			}
			var err error
			status["nodes"], err = workflow.Decompress(compressed)
			return err
		})
	})
}

// Derived is Edited for a new workflow that is made from this one. It keeps no unknown field of the status.
func (s *Stored) Derived(next *workflow.Workflow) ([]byte, error) {
	return s.rebase(next, func(whole object) error {
		delete(whole, "status")
		return nil
	})
}

func (s *Stored) rebase(next *workflow.Workflow, prepare func(object) error) ([]byte, error) {
	before, err := s.decodeObject()
	if err != nil {
		return nil, err
	}
	original, err := editObject(s.JSON, func(whole object) error {
		err := prepare(whole)
		if whole["status"] == nil {
			before.Status = workflow.Status{}
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("workflow %s: %w", before.Name, err)
	}
	manifest, err := storedjson.Rebase(original, before, next)
	if err != nil || len(manifest) <= storedjson.CompressAbove || len(next.Status.Nodes) == 0 {
		return manifest, err
	}
	return editObject(manifest, func(whole object) error {
		return editStatus(whole, func(status object) (err error) {
			status["compressedNodes"], err = storedjson.Compress(status["nodes"])
			delete(status, "nodes")
			return err
		})
	})
}

// WithLabels returns a manifest with other labels.
func WithLabels(manifest json.RawMessage, edit func(labels *map[string]string)) (json.RawMessage, error) {
	return editObject(manifest, func(whole object) (err error) {
		whole["metadata"], err = editObject(whole["metadata"], func(metadata object) (err error) {
			var labels map[string]string
			if given := metadata["labels"]; given != nil {
				if err := json.Unmarshal(given, &labels); err != nil {
					return fmt.Errorf("metadata.labels: %w", err)
				}
			}
			edit(&labels)
			metadata["labels"], err = json.Marshal(labels)
			return err
		})
		return err
	})
}

func editStatus(whole object, edit func(object) error) (err error) {
	if whole["status"] != nil {
		whole["status"], err = editObject(whole["status"], edit)
	}
	return err
}

func editObject(data json.RawMessage, edit func(object) error) (json.RawMessage, error) {
	var fields object
	if err := json.Unmarshal(data, &fields); err != nil {
		return nil, err
	}
	if err := edit(fields); err != nil {
		return nil, err
	}
	return json.Marshal(fields)
}
