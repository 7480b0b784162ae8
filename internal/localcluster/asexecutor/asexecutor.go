// Package asexecutor makes the program that imports it act as the executor when it is
// called by the executor's name.
//
// That happens in an init function, and in a package of its own, so that a step does
// not wait for the Kubernetes libraries to initialise.
package asexecutor

import (
	"os"
	"path/filepath"

	"github.com/tiphys-io/tiphys/internal/localcluster/sandbox"
	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/internal/runtime/executor"
)

func init() {
	if len(os.Args) > 0 && filepath.Base(os.Args[0]) == execapi.Executable {
		sandbox.RestoreEnvironment()
		os.Exit(executor.Main(os.Args[1:]))
	}
}
