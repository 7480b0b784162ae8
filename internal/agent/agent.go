// Package agent is tiphys-agent, the program that moves a step's artifacts and runs resource and HTTP steps.
package agent

import (
	"fmt"
	"os"

	"github.com/tiphys-io/tiphys/internal/report"
)

// Main runs the agent with the arguments that follow the program's name, and returns its exit code.
func Main(args []string) int {
	fmt.Fprintf(os.Stderr, "%s: unknown command %q\n", report.AgentExecutable, args)
	return 2
}
