// Command tiphys-exec runs inside a step's pod, to stage its files and capture its outputs.
package main

import (
	"os"

	"github.com/tiphys-io/tiphys/internal/runtime/executor"
)

func main() {
	os.Exit(executor.Main(os.Args[1:]))
}
