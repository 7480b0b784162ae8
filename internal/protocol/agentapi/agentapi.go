// Package agentapi owns what passes between the controller and the agent pod, in which a workflow's HTTP and plugin steps run.
//
// The controller runs Attach there through pods/exec, so the pod needs no rights and no route to the controller. Each side
// then writes a line of JSON for each message. The agent holds a step, and so does not start it again, until it is told to drop it.
package agentapi

import (
	"bufio"
	"encoding/json"
	"io"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/workflow"
)

// These are commands of tiphys-agent. Each takes Dir, and Serve then any artifactcreds.Dir.
const (
	// Tokens is the init container of a pod with plugins.
	Tokens = "tokens"
	// Serve is the main container.
	Serve = "serve"
	// Attach joins its standard input and output to Serve.
	Attach = "attach"
)

const (
	// Dir has a directory with a token for each plugin, which sees its own at this same path.
	Dir = "/var/run/argo"
	// PodUIDVariable tells the agent which pod it is in.
	PodUIDVariable = "TIPHYS_POD_UID"
	// Heartbeat is the longest that the agent stays silent.
	Heartbeat = 5 * time.Second
	// MaxOutputs bounds the JSON of a plugin's reply.
	MaxOutputs = 2 * execapi.MaxTotal
	// maxLine has room for a step whose strings are at their limit, even if each byte is escaped.
	maxLine = 32 << 20
)

// AttachCommand is what the controller runs in the main container.
func AttachCommand() []string { return []string{"/" + execapi.AgentExecutable, Attach, Dir} }

// Setup is what the agent is told when its pod is made.
type Setup struct {
	Workflow WorkflowMeta `json:"workflow"`
	// Plugins are offered each plugin step in this order.
	Plugins []Plugin `json:"plugins,omitempty"`
	// Ignored says of each plugin that was left out why, for a step that no other takes.
	Ignored []string `json:"ignored,omitempty"`
}

// WorkflowMeta is what a plugin learns of the workflow.
type WorkflowMeta struct {
	Name      string    `json:"name"`
	Namespace string    `json:"namespace"`
	UID       types.UID `json:"uid"`
}

// Plugin is a container of the pod.
type Plugin struct {
	Container string `json:"container"`
	Port      int32  `json:"port"`
}

// Variables returns the environment that carries the setup.
func (s *Setup) Variables() []execapi.Variable {
	data, _ := json.Marshal(s) // it has only text and numbers
	return execapi.StageFile(0, string(data))
}

// ReadSetup returns what Variables has put in the environment.
func ReadSetup(getenv func(string) string) (*Setup, error) {
	data, err := execapi.StagedFile(0, getenv)
	if err != nil {
		return nil, err
	}
	setup := &Setup{}
	return setup, json.Unmarshal(data, setup)
}

// Order is a message from the controller. One of its fields is set.
type Order struct {
	Start *Step `json:"start,omitempty"`
	// Drop names a step whose end is stored. If it still runs, it is cancelled.
	Drop string `json:"drop,omitempty"`
}

// Step is a node's work, with its tags filled in.
type Step struct {
	ID     string                `json:"id"`
	HTTP   *workflow.HTTPRequest `json:"http,omitempty"`
	Plugin *workflow.Template    `json:"plugin,omitempty"`
}

// Report is a message from the agent. With neither field it is a heartbeat.
type Report struct {
	Hello  *Hello  `json:"hello,omitempty"`
	Answer *Answer `json:"answer,omitempty"`
}

// Hello comes first, and is followed by the last answer to each step that has one.
type Hello struct {
	Pod  types.UID `json:"pod"`
	Held []string  `json:"held,omitempty"`
}

// Answer is how far a step has come. Its fields from Phase to Progress are those of a plugin's reply.
type Answer struct {
	ID       string            `json:"id"`
	Phase    workflow.Phase    `json:"phase,omitempty"`
	Message  string            `json:"message,omitempty"`
	Outputs  *workflow.Outputs `json:"outputs,omitempty"`
	Progress string            `json:"progress,omitempty"`
	// ResultTooLarge says that an HTTP step's result was left out for its size.
	ResultTooLarge bool `json:"resultTooLarge,omitempty"`
}

// Read calls handle with each message and its size, until either fails. It returns io.EOF at the end of the stream.
func Read[Message Order | Report](from io.Reader, handle func(message *Message, size int) error) error {
	lines := bufio.NewScanner(from)
	lines.Buffer(nil, maxLine)
	for lines.Scan() {
		message := new(Message)
		if err := json.Unmarshal(lines.Bytes(), message); err != nil {
			return err
		}
		if err := handle(message, len(lines.Bytes())); err != nil {
			return err
		}
	}
	if err := lines.Err(); err != nil {
		return err
	}
	return io.EOF
}

// Write sends messages in as few writes as it can.
func Write[Message Order | Report](to io.Writer, messages []Message) error {
	buffer := bufio.NewWriterSize(to, 32<<10)
	encoder := json.NewEncoder(buffer)
	encoder.SetEscapeHTML(false)
	for i := range messages {
		if err := encoder.Encode(&messages[i]); err != nil {
			return err
		}
	}
	return buffer.Flush()
}
