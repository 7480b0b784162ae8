// Package cli holds the commands of tiphys.
package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/tiphys-io/tiphys/internal/cli/display"
	"github.com/tiphys-io/tiphys/internal/logging"
	"github.com/tiphys-io/tiphys/internal/version"
)

// errReported fails a command that has already said why.
var errReported = errors.New("the command failed")

// Main runs the command that args name, and returns the process's exit code.
func Main(args []string) int {
	root := newRootCommand()
	// kubectl completes a plugin's arguments by calling a program of this name.
	if filepath.Base(os.Args[0]) == "kubectl_complete-tiphys" {
		args = append([]string{cobra.ShellCompRequestCmd}, args...)
	}
	root.SetArgs(args)
	err := root.Execute()
	if err == nil {
		return 0
	}
	if stop, ok := errors.AsType[interruption](err); ok {
		return stop.exitCode()
	}
	if !errors.Is(err, errReported) {
		printError(root, err)
	}
	return 1
}

func newRootCommand() *cobra.Command {
	var level string
	root := &cobra.Command{
		Use:   "tiphys",
		Short: "Check, run and manage Argo workflows",
		Example: `  tiphys run examples/dag.yaml
  tiphys submit examples/dag.yaml --watch
  tiphys why @latest`,
		Annotations:       map[string]string{cobra.CommandDisplayNameAnnotation: display.Program()},
		Version:           version.String(),
		SilenceUsage:      true,
		SilenceErrors:     true,
		PersistentPreRunE: func(*cobra.Command, []string) error { return logging.Configure(level, "text") },
	}
	root.PersistentFlags().StringVar(&level, "loglevel", "error", "level of the local cluster's own log: debug, info, warn or error")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	addGrouped(root, newRunCommand(), newUpCommand(), newLintCommand(),
		newListCommand(), newGetCommand(), newSuspendCommand(), newResumeCommand(), newDeleteCommand(),
		newSubmitCommand(), newWatchCommand(), newWaitCommand(), newLogsCommand(), newWhyCommand(), newApproveCommand(), newRejectCommand(),
		newStopCommand(), newTerminateCommand(), newRetryCommand(), newResubmitCommand(), newVersionCommand(), newGraphCommand(), newUICommand(),
		newPackageCommand(), newCheckCommand(), newReleaseCommand())
	root.AddCommand(argoSignposts()...)
	completeConnections(root)
	rename(root)
	return root
}
