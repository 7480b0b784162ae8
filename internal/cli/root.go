// Package cli holds the commands of tiphys.
package cli

import (
	"errors"
	"fmt"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/logging"
)

// errReported fails a command that has already said why.
var errReported = errors.New("the command failed")

// Main runs the command that args name, and returns the process's exit code.
func Main(args []string) int {
	root := newRootCommand()
	root.SetArgs(args)
	err := root.Execute()
	if err == nil {
		return 0
	}
	if stop, ok := errors.AsType[interruption](err); ok {
		return stop.exitCode()
	}
	if !errors.Is(err, errReported) {
		lines := strings.Split(strings.TrimSpace(err.Error()), "\n")
		for i, line := range lines {
			lines[i] = display.Clean(line)
		}
		root.PrintErrln("tiphys: " + strings.Join(lines, "\n"))
	}
	return 1
}

func newRootCommand() *cobra.Command {
	var level string
	root := &cobra.Command{
		Use:               "tiphys",
		Short:             "Check, run and manage Argo workflows",
		Version:           version(),
		SilenceUsage:      true,
		SilenceErrors:     true,
		PersistentPreRunE: func(*cobra.Command, []string) error { return logging.Configure(level, "text") },
	}
	root.PersistentFlags().StringVar(&level, "loglevel", "error", "level of the local cluster's own log: debug, info, warn or error")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	root.AddCommand(newRunCommand(), newUpCommand(), newLintCommand(),
		newListCommand(), newGetCommand(), newSuspendCommand(), newResumeCommand(), newDeleteCommand(),
		newPackageCommand(), newCheckCommand(), newReleaseCommand())
	return root
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "unknown"
}
