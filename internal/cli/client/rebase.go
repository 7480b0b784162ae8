package client

import (
	"encoding/json"
	"fmt"

	"github.com/tiphys-io/tiphys/internal/kube/storedjson"
	"github.com/tiphys-io/tiphys/workflow"
)

// object is a JSON object whose values are not decoded.
type object map[string]json.RawMessage

// Edited returns the JSON of next, an edit of what Decode returned, with all the fields that our types lack.
func (s *Stored) Edited(next *workflow.Workflow) ([]byte, error) {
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
	before, err := s.Decode()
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
