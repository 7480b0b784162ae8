// Package takeover makes the program that imports it act as the executor when it is
// called by the executor's name.
//
// That happens in an init function, and in a package of its own, so that a step does
// not wait for the Kubernetes libraries to initialise.
package takeover

import (
	"os"
	"path/filepath"

	"github.com/tiphys-io/tiphys/internal/cluster/sandbox"
	"github.com/tiphys-io/tiphys/internal/executor"
	"github.com/tiphys-io/tiphys/internal/report"
)

func init() {
	if len(os.Args) > 0 && filepath.Base(os.Args[0]) == report.Executable {
		sandbox.RestoreEnvironment()
		os.Exit(executor.Main(os.Args[1:]))
	}
}
