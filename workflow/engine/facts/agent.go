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
	// Err is why the last connection failed. Unreachable says that there never was one, and that none is to be hoped for.
	Err         error
	Unreachable bool
	// Steps has those that the agent has, or is sure to be sent, by node ID. Each has its last answer, or nil.
	Steps map[string]*agentapi.Answer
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
