package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/tiphys-io/tiphys/internal/testing/doctest"
)

const repositoryRoot = "../.."

// argumentsOf returns what a command of the manual passes to tiphys, if that is what it calls.
func argumentsOf(c doctest.Command) (args []string, isTiphys bool) {
	if slices.Contains([]string{"tiphys", "./tiphys", "bin/tiphys"}, c.Words[0]) {
		return c.Words[1:], true
	}
	if len(c.Words) > 1 && c.Words[0] == "kubectl" && c.Words[1] == "tiphys" {
		return c.Words[2:], true
	}
	return nil, false
}

// resolveLine does all that cobra does before it runs a command. A mention in
// a sentence need not be whole: it may lack arguments, and its last flag's value.
func resolveLine(args []string, whole bool) (*cobra.Command, error) {
	root := newRootCommand()
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	cmd, rest, err := root.Find(args)
	if err != nil {
		return nil, err
	}
	cmd.InitDefaultHelpFlag()
	cmd.InitDefaultVersionFlag()
	if err := cmd.ParseFlags(rest); err != nil && (whole || !strings.HasPrefix(err.Error(), "flag needs an argument")) {
		return nil, err
	}
	switch rest = cmd.Flags().Args(); {
	case cmd.HasSubCommands() && len(rest) > 0:
		return nil, fmt.Errorf("%s has no command %q", cmd.CommandPath(), rest[0])
	case !whole || cmd.Flags().Changed("help"):
		return cmd, nil
	}
	return cmd, errors.Join(cmd.ValidateArgs(rest), cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
}

func checkLines(t *testing.T, commands []doctest.Command, whole bool) (checked int) {
	t.Helper()
	for _, c := range commands {
		if args, ok := argumentsOf(c); ok {
			checked++
			if _, err := resolveLine(args, whole); err != nil {
				t.Errorf("%s: %s\n%v", c.Place(), c.Text, err)
			}
		}
	}
	return checked
}

func TestManualNamesRealCommandsAndFlags(t *testing.T) {
	manual := doctest.Read(t, repositoryRoot)
	var mentions []doctest.Command
	for _, span := range manual.Spans {
		inline, _ := span.Commands() // most spans are not shell
		mentions = append(mentions, inline...)
	}
	if checkLines(t, manual.Commands(t), true) == 0 || checkLines(t, mentions, false) == 0 {
		t.Error("found no tiphys command in the manual")
	}
}

func TestHelpExamplesNameRealCommandsAndFlags(t *testing.T) {
	for todo := newRootCommand().Commands(); len(todo) > 0; todo = append(todo[1:], todo[0].Commands()...) {
		examples := doctest.Snippet{File: "the examples of " + todo[0].CommandPath(), Line: 1, Text: todo[0].Example}
		commands, err := examples.Commands()
		if err != nil {
			t.Errorf("%s: %v", examples.File, err)
		}
		checkLines(t, commands, true)
	}
}

func TestWrongCommandLinesDoNotResolve(t *testing.T) {
	for _, line := range []string{"lsit", "list --colour", "list -o", "list -o morse", "lint", "package sell", "release-pods now"} {
		if _, err := resolveLine(strings.Fields(line), true); err == nil {
			t.Errorf("tiphys %s resolves", line)
		}
	}
}
