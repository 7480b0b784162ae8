//go:build linux

package cli

import (
	"fmt"

	"github.com/spf13/cobra"
)

// confinement holds the flags of run and up that say how steps are isolated from this machine.
type confinement struct {
	pull            bool
	allowUnconfined bool
	unconfined      bool
}

func (c *confinement) addFlags(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&c.pull, "pull", false,
		"run each step in its own image, pulled with your registry credentials and cached")
	cmd.Flags().BoolVar(&c.allowUnconfined, "allow-unconfined", false,
		"if Linux namespaces are not available, run steps as plain processes, which can change your files")
}

// decide takes the result of sandbox.Check, and returns a line that tells the user how steps will run.
func (c *confinement) decide(unavailable error) (notice string, err error) {
	const standIn = "This machine's programs stand in for images"
	switch {
	case unavailable == nil && c.pull:
		return "Steps run in their own images, on this machine's network.", nil
	case unavailable == nil:
		return standIn + "; steps cannot change its files.", nil
	case c.pull:
		return "", fmt.Errorf("--pull needs Linux 5.12 with user namespaces, which this machine withholds: %w\n"+
			"Allow them (a container must be privileged), or replace "+
			"--pull by --allow-unconfined to run this machine's programs",
			unavailable)
	case !c.allowUnconfined:
		return "", fmt.Errorf("cannot confine steps on this machine: %w\n"+
			"Pass --allow-unconfined to run them as plain processes, which can change your files", unavailable)
	}
	c.unconfined = true
	return fmt.Sprintf("%s, and steps run unconfined and can change its files (%v).", standIn, unavailable), nil
}
