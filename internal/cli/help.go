package cli

import (
	"regexp"
	"slices"

	"github.com/spf13/cobra"

	"github.com/tiphys-io/tiphys/internal/cli/display"
)

// groups are the sections of the help, each with its commands in order.
var groups = []struct {
	title    string
	commands []string
}{
	{"On this machine, with no cluster:", []string{"run", "up", "lint"}},
	{"Start and follow:", []string{"submit", "watch", "wait", "logs"}},
	{"Look:", []string{"list", "get", "why", "graph", "ui"}},
	{"Steer:", []string{"approve", "reject", "suspend", "resume", "stop", "terminate", "retry", "resubmit", "delete"}},
	{"Administer:", []string{"package", "check", "release-pods"}},
}

func init() { cobra.EnableCommandSorting = false }

// addGrouped adds commands in the order of the groups. One that no group names comes last.
func addGrouped(root *cobra.Command, commands ...*cobra.Command) {
	for _, group := range groups {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, name := range group.commands {
			if i := slices.IndexFunc(commands, func(cmd *cobra.Command) bool { return cmd.Name() == name }); i >= 0 {
				commands[i].GroupID = group.title
				root.AddCommand(commands[i])
				commands = slices.Delete(commands, i, i+1)
			}
		}
	}
	root.AddCommand(commands...)
}

// invocation matches the program's name where an example runs it.
var invocation = regexp.MustCompile(`(?m)(^ +|\| |\$\()tiphys `)

// rename makes the examples of a command, and of all below it, call the program as it was called.
func rename(cmd *cobra.Command) {
	cmd.Example = invocation.ReplaceAllString(cmd.Example, "${1}"+display.Program()+" ")
	for _, sub := range cmd.Commands() {
		rename(sub)
	}
}
