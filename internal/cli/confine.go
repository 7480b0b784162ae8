//go:build linux

package cli

import (
	"fmt"

	"github.com/spf13/cobra"
)

// confinement is the decision on how steps are to run.
type confinement struct {
	allowUnconfined bool
	unconfined      bool
}

func (c *confinement) addFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&c.allowUnconfined, "allow-unconfined", false,
		"if Linux namespaces are not available, run steps as plain processes, which can change your files")
}

// decide takes the result of sandbox.Check, and returns the line that tells the user.
func (c *confinement) decide(unavailable error) (notice string, err error) {
	const standIn = "This machine's programs stand in for images"
	switch {
	case unavailable == nil:
		return standIn + "; steps cannot change its files.", nil
	case !c.allowUnconfined:
		return "", fmt.Errorf("cannot confine steps on this machine: %w\n"+
			"Pass --allow-unconfined to run them as plain processes, which can change your files", unavailable)
	}
	c.unconfined = true
	return fmt.Sprintf("%s, and steps run unconfined and can change its files (%v).", standIn, unavailable), nil
}
