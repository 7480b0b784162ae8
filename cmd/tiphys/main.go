// Command tiphys checks workflows and runs them with no cluster.
package main

import (
	"os"

	"github.com/tiphys-io/tiphys/internal/cli"
)

func main() {
	os.Exit(cli.Main(os.Args[1:]))
}
