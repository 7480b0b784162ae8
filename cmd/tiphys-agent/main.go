// Command tiphys-agent runs inside a step's pod, to move its artifacts or to be a resource or HTTP step.
package main

import (
	"os"

	"github.com/tiphys-io/tiphys/internal/runtime/agent"
)

func main() {
	os.Exit(agent.Main(os.Args[1:]))
}
