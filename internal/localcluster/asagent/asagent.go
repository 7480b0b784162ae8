// Package asagent makes the program that imports it act as the agent when it is called by
// the agent's name. It is apart from asexecutor so that the executor does not wait for the
// agent's libraries to initialise.
package asagent

import (
	"os"
	"path/filepath"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/internal/runtime/agent"
)

func init() {
	if len(os.Args) > 0 && filepath.Base(os.Args[0]) == execapi.AgentExecutable {
		os.Exit(agent.Main(os.Args[1:]))
	}
}
