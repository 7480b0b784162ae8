// Package agenttask owns what the controller asks of tiphys-agent: its command line, and the
// task that travels in its environment. It links no driver, so whatever builds a pod can import it.
package agenttask

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/workflow"
)

// The agent's verbs.
const (
	// Load fetches Inputs, in an init container.
	Load = "load"
	// Save stores Outputs and Logs once the containers in Await have ended.
	Save = "save"
	// Act is the main container of a resource, data or HTTP step.
	Act = "act"
)

// Command is the agent's command line. Every path of the agent's container is
// in it as plain text, so that a node which cannot mount volumes can rewrite them.
type Command struct {
	Verb           string
	TerminationLog string
	// Limit is the size that the termination message must fit.
	Limit int
	// Access is the artifactcreds.Dir, if any credentials are needed.
	Access string
	// Scratch is writable, and out of reach of the step's own containers.
	Scratch string
	// Peers is the pod's containersync directory, if it has one, and Name this container's name.
	Peers, Name string
	// Inputs is where an input is loaded, under its InputName, unless it goes on a volume.
	Inputs string
	// Mounts are where the step's own volumes are.
	Mounts []string
}

// InputName is the name in Command.Inputs of the input with that index.
func InputName(index int) string { return "input-" + strconv.Itoa(index) }

func (c *Command) flags() *execapi.Flags {
	f := execapi.NewFlags(c.Verb)
	f.Int("limit", &c.Limit)
	f.String("termination-log", &c.TerminationLog)
	f.String("access", &c.Access)
	f.String("scratch", &c.Scratch)
	f.String("peers", &c.Peers)
	f.String("name", &c.Name)
	f.String("inputs", &c.Inputs)
	return f
}

// Args returns the agent's arguments, from the verb on.
func (c Command) Args() []string { return append(c.flags().Args, c.Mounts...) }

// ParseCommand parses the arguments that follow the program's name.
func ParseCommand(args []string) (c *Command, err error) {
	if len(args) == 0 {
		return nil, errors.New("no command given")
	}
	c = &Command{Verb: args[0], Limit: execapi.MaxMessage}
	c.Mounts, err = c.flags().Parse(args[1:])
	switch {
	case c.Verb != Load && c.Verb != Save && c.Verb != Act:
		return nil, fmt.Errorf("unknown command %q", c.Verb)
	case err != nil:
		return nil, err
	case c.TerminationLog == "" || c.Scratch == "":
		return nil, errors.New("--termination-log and --scratch are required")
	case c.Verb == Load && c.Inputs == "":
		return nil, errors.New("--inputs is required")
	case (c.Verb == Save || c.Peers != "") && (c.Peers == "" || c.Name == ""):
		return nil, errors.New("--peers and --name are required")
	}
	return c, nil
}

// Task is the work of one agent container. Its variables are already substituted.
type Task struct {
	Namespace string `json:"namespace,omitempty"`
	StoreURL  string `json:"storeURL,omitempty"`
	StoreCA   string `json:"storeCA,omitempty"`
	// WorkflowUID marks what is saved, for artifact GC.
	WorkflowUID string `json:"workflowUID,omitempty"`

	// Inputs holds, for Act, only the manifest of a Resource or the source of Data.
	Inputs []Item `json:"inputs,omitempty"`
	// User is the UID that owns the inputs, where an agent that runs as root can arrange that.
	User *int64 `json:"user,omitempty"`
	// execapi.Report.Saved has one entry for each of Outputs, and then for each of Logs.
	Outputs []Item   `json:"outputs,omitempty"`
	Logs    []Log    `json:"logs,omitempty"`
	Await   []string `json:"await,omitempty"`

	Data *workflow.Data `json:"data,omitempty"`

	Resource   *workflow.ResourceAction `json:"resource,omitempty"`
	Parameters []workflow.Parameter     `json:"parameters,omitempty"`
	Owner      metav1.OwnerReference    `json:"owner,omitzero"`
	HTTP       *workflow.HTTPRequest    `json:"http,omitempty"`
}

// Item is an input or output artifact.
type Item struct {
	workflow.Artifact `json:",inline"`

	// Volume is set if its path is on one of the step's volumes.
	Volume *Place `json:"volume,omitempty"`
}

// Place is a path below one of Command.Mounts.
type Place struct {
	Mount int    `json:"mount"`
	Path  string `json:"path"`
	// Fallback says that the executor copies the input here if the agent lacks the permission.
	Fallback bool `json:"fallback,omitempty"`
}

// Log is where a container's log is archived.
type Log struct {
	workflow.Artifact `json:",inline"`

	Container string `json:"container"`
}

// Variables returns the environment that carries the task.
func (t *Task) Variables() ([]execapi.Variable, error) {
	data, err := json.Marshal(t)
	if err != nil {
		return nil, err
	}
	return execapi.StageFile(0, string(data)), nil
}

// Read returns the task that Variables put in the environment, and checks it against the command line.
func Read(c *Command, getenv func(name string) string) (*Task, error) {
	data, err := execapi.StagedFile(0, getenv)
	t := &Task{}
	if err == nil {
		err = json.Unmarshal(data, t)
	}
	if err != nil {
		return nil, fmt.Errorf("read the task: %w", err)
	}
	for _, item := range slices.Concat(t.Inputs, t.Outputs) {
		if place := item.Volume; place != nil && (place.Mount < 0 || place.Mount >= len(c.Mounts)) {
			return nil, fmt.Errorf("read the task: the volume of artifact %q is not among the arguments", item.Name)
		}
	}
	return t, nil
}
