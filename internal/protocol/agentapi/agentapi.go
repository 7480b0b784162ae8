// Package agentapi owns what passes between the controller and the agent pod, in which a workflow's HTTP and plugin steps run.
//
// The controller runs Attach there through pods/exec, so the pod needs no rights and no route to the controller. Each side
// then writes a line of JSON for each message. The agent holds a step, and so does not start it again, until it is told to drop it.
package agentapi

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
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
	// MaxStep bounds the JSON of a step.
	MaxStep = 16 << 20
	// maxLine has room for that, and for a plugin's reply of which each byte is escaped.
	maxLine = 32 << 20
	// A few bytes of JSON can take hundreds in memory. So a report has a limit on its objects, and on its values, which may be node IDs.
	maxObjects, maxValues = 10_000, workflow.MaxNodes + workflow.MaxExitNodes + 10
	objectSize            = 512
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
	// Size is that of its JSON.
	Size int `json:"-"`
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

// Weigh estimates the memory that a report, or a plugin's reply, takes once it is decoded. It refuses one with too many parts.
func Weigh(data []byte) (size int, err error) {
	objects, values, inString := 0, 0, false
	for i := 0; i < len(data); i++ {
		switch c := data[i]; {
		case c == '"':
			inString = !inString
		case inString && c == '\\':
			i++
		case inString:
		case c == '{':
			objects++
		case c == ',':
			values++
		}
	}
	if objects > maxObjects || values > maxValues {
		return 0, fmt.Errorf("it has more than %d objects or %d values", maxObjects, maxValues)
	}
	return len(data) + objects*objectSize + values*16, nil
}

// ReadOrders calls handle with each order, until either fails. It returns io.EOF at the end of the stream.
func ReadOrders(from io.Reader, handle func(*Order) error) error {
	return eachLine(from, func(line []byte) error {
		order := &Order{}
		if err := json.Unmarshal(line, order); err != nil {
			return err
		}
		return handle(order)
	})
}

// ReadReports is ReadOrders for the other side, which the author of a workflow can replace. It passes on each report's weight.
func ReadReports(from io.Reader, handle func(report *Report, size int) error) error {
	return eachLine(from, func(line []byte) error {
		report := &Report{}
		size, err := Weigh(line)
		if err == nil {
			err = json.Unmarshal(line, report)
		}
		if err != nil {
			return fmt.Errorf("the agent's report: %w", err)
		}
		return handle(report, size)
	})
}

func eachLine(from io.Reader, handle func([]byte) error) error {
	lines := bufio.NewScanner(from)
	lines.Buffer(nil, maxLine)
	for lines.Scan() {
		if err := handle(lines.Bytes()); err != nil {
			return err
		}
	}
	return cmp.Or(lines.Err(), io.EOF)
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
