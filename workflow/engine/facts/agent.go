package facts

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/tiphys-io/tiphys/internal/protocol/agentapi"
	"github.com/tiphys-io/tiphys/workflow/internal/steppod"
)

// Agent is what is known of the connection to a workflow's agent pod.
type Agent struct {
	Pod       types.UID
	Connected bool
	// Err is why there is no connection. Unreachable says that this has lasted, or that it is Forbidden.
	Err                    error
	Unreachable, Forbidden bool
	// Steps has those that the agent has or is being sent, by node ID. Each has its last answer, or nil.
	Steps map[string]*agentapi.Answer
	// Unsent is the size of those that are being sent.
	Unsent int
}

// Plugin is an executor plugin.
type Plugin = steppod.Plugin

// Plugins are those of a workflow's agent pod, or the reason why they cannot be had.
type Plugins struct {
	List []Plugin
	// Ignored says of each that is declared and left out why.
	Ignored []string
	Err     error
}

// TaskSet is the work of Argo's agent.
type TaskSet struct {
	// Steps is as in Agent.
	Steps map[string]*agentapi.Answer
}
