// Package cli holds the commands of tiphys. Each is in the file of its name, and in those that begin with that name.
// The other files hold what commands share: flags, finding workflows, and printing.
package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"

	"github.com/spf13/cobra"

	"github.com/tiphys-io/tiphys/internal/base/logging"
	"github.com/tiphys-io/tiphys/internal/base/version"
	"github.com/tiphys-io/tiphys/internal/cli/display"
)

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
	root.PersistentFlags().StringVar(&level, "loglevel", "error",
		"level of the local cluster's own log: debug, info, warn or error")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see %s --help", err, cmd.CommandPath())
	})
	addGroup := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	addGroup("On this machine, with no cluster:", newRunCommand(), newUpCommand(), newLintCommand(), newTestCommand())
	addGroup("Start and follow:", newSubmitCommand(), newWatchCommand(), newWaitCommand(), newLogsCommand())
	addGroup("Look:", newListCommand(), newGetCommand(), newWhyCommand(), newGraphCommand(), newCopyCommand(), newUICommand())
	addGroup("Steer:", newApproveCommand(), newRejectCommand(), newSuspendCommand(), newResumeCommand(),
		newStopCommand(), newTerminateCommand(), newRetryCommand(), newResubmitCommand(), newDeleteCommand(), newCronCommand())
	addGroup("Administer:", newPackageCommand(), newCheckCommand(), newReleaseCommand())
	root.AddCommand(newVersionCommand())
	root.AddCommand(argoRedirects()...)
	finishCommands(root)
	return root
}

func init() { cobra.EnableCommandSorting = false }

// invocation matches the program's name where an example runs it.
var invocation = regexp.MustCompile(`(?m)(^ +|\| |\$\()tiphys `)

// finishCommands completes --context and -n, and makes the examples call the program as it was called, in a tree of commands.
func finishCommands(cmd *cobra.Command) {
	if own := cmd.LocalFlags(); own.Lookup("context") != nil && own.Lookup("namespace") != nil {
		completeFlag(cmd, "context", completeContexts)
		completeFlag(cmd, "namespace", completeNamespaces)
	}
	cmd.Example = invocation.ReplaceAllString(cmd.Example, "${1}"+display.Program()+" ")
	for _, sub := range cmd.Commands() {
		finishCommands(sub)
	}
}

// redirect is a hidden command that only fails, and says what to use instead.
func redirect(name, directions string) *cobra.Command {
	return &cobra.Command{
		Use:                name,
		Long:               directions,
		Hidden:             true,
		DisableFlagParsing: true,
		RunE:               func(*cobra.Command, []string) error { return errors.New(directions) },
	}
}

// argoRedirects cover the commands of Argo's CLI that kubectl, or one of ours, replaces.
func argoRedirects() []*cobra.Command {
	return []*cobra.Command{
		redirect("template", "kubectl applies, gets and deletes WorkflowTemplates (wftmpl); "+
			"lint checks one, and submit --from wftmpl/NAME starts it"),
		redirect("cluster-template", "kubectl applies, gets and deletes ClusterWorkflowTemplates (cwft); "+
			"lint checks one, and submit --from cwft/NAME starts it"),
		redirect("archive", "list --archived lists archived workflows; "+
			"get, why, logs, graph, cp, retry and resubmit take one by its name or its UID"),
		redirect("node", "approve NAME STEP -p OUTPUT=VALUE ends a suspend step with success, and reject with failure"),
	}
}
