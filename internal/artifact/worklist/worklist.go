// Package worklist is what the controller and a pod that deletes artifacts agree
// on: the pod's arguments and its report. It links no driver.
package worklist

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/tiphys-io/tiphys/workflow"
)

// Command is the agent's subcommand.
const Command = "delete-artifacts"

const (
	// MaxKeys and MaxCause keep a Report within the 4 KiB of a termination message.
	MaxKeys  = 400
	MaxCause = 400
	// MaxKeyBytes keeps a List within the 128 KiB of one argument.
	MaxKeyBytes = 64 << 10
)

// List is the keys to delete from one bucket. A key that ends in a slash stands for all below it.
type List struct {
	Bucket workflow.ArtifactLocation `json:"bucket"`
	Keys   []string                  `json:"keys"`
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
	return c, nil
}

// Report is the termination message of a pod that failed.
type Report struct {
	// Deleted holds the indexes of the keys that are gone all the same.
	Deleted []int `json:"deleted,omitempty"`
	// Cause is that of the first failure.
	Cause string `json:"cause"`
}
