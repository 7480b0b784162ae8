// Command tiphys-agent runs inside a step's pod, to move its artifacts or to be a resource, data or HTTP step.
// In a workflow's agent pod, it runs the HTTP and plugin steps.
// Beside Argo's server, it serves the built-in store's artifacts.
package main

import (
	"os"

	"github.com/tiphys-io/tiphys/internal/runtime/agent"
	"github.com/tiphys-io/tiphys/internal/runtime/storeplugin"
)

func main() {
	if len(os.Args) > 1 && os.Args[1] == storeplugin.Command {
		os.Exit(storeplugin.Main(os.Args[2:]))
	}
	os.Exit(agent.Main(os.Args[1:]))
}
