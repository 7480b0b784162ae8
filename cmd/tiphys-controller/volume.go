package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"github.com/spf13/cobra"
)

// newClaimVolumeCommand serves an init container, since the image has no chown.
func newClaimVolumeCommand() *cobra.Command {
	var user, group int
	command := &cobra.Command{
		Use:   "claim-volume DIR",
		Short: "Hand a new volume to the controller's user, where Kubernetes does not apply fsGroup",
		Args:  cobra.ExactArgs(1),
		RunE:  func(_ *cobra.Command, args []string) error { return claimVolume(args[0], user, group) },
	}
	command.Flags().IntVar(&user, "user", 65532, "the controller's user ID")
	command.Flags().IntVar(&group, "group", 65532, "the controller's group ID")
	return command
}

// claimVolume changes the owner of the directory alone, and only if the user cannot write in it.
func claimVolume(dir string, user, group int) error {
	info, err := os.Stat(dir)
	if err != nil {
		return err
	}
	owner := info.Sys().(*syscall.Stat_t)
	mode := info.Mode().Perm()
	if int(owner.Uid) == user || int(owner.Gid) == group && mode&0o070 == 0o070 || mode&0o007 == 0o007 {
		return nil
	}
	if err := os.Chown(dir, user, group); err != nil {
		return fmt.Errorf("user %d cannot write in the volume, and it cannot be given to them: %w", user, err)
	}
	return nil
}

// withVolumeAdvice says what to do if the store did not start because it may not write in its directory.
func withVolumeAdvice(err error) error {
	if failure, ok := errors.AsType[*fs.PathError](err); !ok || !errors.Is(failure, fs.ErrPermission) {
		return err
	}
	return fmt.Errorf("%w. Kubernetes does not apply fsGroup to a hostPath or NFS volume: "+
		"give its directory to user %d, or add manifests/components/store-claim-volume", err, os.Getuid())
}
