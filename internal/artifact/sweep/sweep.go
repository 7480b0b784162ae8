// Package sweep is the agent's subcommand that deletes collected artifacts.
package sweep

import (
	"context"
	"errors"
)

// Command is the subcommand's name.
const Command = "delete-artifacts"

// Run deletes the artifacts that the arguments describe.
func Run(ctx context.Context, args []string) error { return errors.ErrUnsupported }
