// Package gcrequest owns what the controller asks of an artifact GC pod: the list of artifacts
// in the pod's arguments, and the report of what was deleted. It links no driver.
package gcrequest

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/workflow"
)

// Command is the agent's subcommand.
const Command = "delete-artifacts"

const (
	// MaxKeys and MaxCause keep a Report within the 4 KiB of a termination message.
	MaxKeys  = 400
	MaxCause = 400
	// MaxKeyBytes keeps a List within the 128 KiB of one argument.
	MaxKeyBytes = 80 << 10
)

// List is the artifacts to delete.
type List struct {
	// Buckets have no keys.
	Buckets []workflow.ArtifactLocation `json:"buckets"`
	Keys    []Key                       `json:"keys"`
}

// Key is one artifact. Bucket is an index in the list's.
type Key struct {
	storeapi.Deletion

	Bucket int `json:"bucket,omitempty"`
}

// Call is the command line. Its paths are plain text, so that a node which cannot mount volumes can rewrite them.
type Call struct {
	Access, TerminationLog string
	List                   List
}

// Args returns the agent's arguments, from Command on. The list is encoded, or the kubelet would expand a $(NAME) in a key.
func (c *Call) Args() ([]string, error) {
	list, err := json.Marshal(c.List)
	return []string{Command, c.Access, c.TerminationLog, base64.RawURLEncoding.EncodeToString(list)}, err
}

// ParseCall parses the arguments that follow Command.
func ParseCall(args []string) (*Call, error) {
	if len(args) != 3 {
		return nil, errors.New("usage: " + Command + " ACCESS-DIR TERMINATION-LOG LIST")
	}
	c := &Call{Access: args[0], TerminationLog: args[1]}
	list, err := base64.RawURLEncoding.DecodeString(args[2])
	if err == nil {
		err = json.Unmarshal(list, &c.List)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the list: %w", err)
	}
	for _, key := range c.List.Keys {
		listed := key.Bucket >= 0 && key.Bucket < len(c.List.Buckets)
		if !listed || c.List.Buckets[key.Bucket].Collector() != workflow.CollectorPod {
			return nil, fmt.Errorf("reading the list: key %q has no bucket", key.Key)
		}
	}
	return c, nil
}

// Report is the termination message of a pod that failed.
type Report struct {
	// Deleted holds the indexes of the keys that are gone all the same.
	Deleted []int `json:"deleted,omitempty"`
	// Cause is that of the first failure.
	Cause string `json:"cause"`
}
