//go:build !linux

package cli

import "github.com/spf13/cobra"

const needsLinux = "the local cluster needs Linux; here, lint checks a workflow and submit starts it on a cluster"

func newRunCommand() *cobra.Command { return redirect("run", needsLinux) }

func newUpCommand() *cobra.Command { return redirect("up", needsLinux) }
