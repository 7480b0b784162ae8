// Package exectest lets tests and the simulation read what a pod asks of its executor.
package exectest

import (
	"path"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
)

// Wanted parses a container's command, and returns nil unless it is "tiphys-exec run".
func Wanted(command []string) *execapi.Run {
	if len(command) < 2 || path.Base(command[0]) != execapi.Executable || command[1] != "run" {
		return nil
	}
	r, err := execapi.ParseRun(command[2:])
	if err != nil { // the executor would refuse it too
		return nil
	}
	return r
}
