package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/tiphys-io/tiphys/internal/agent/task"
	"github.com/tiphys-io/tiphys/internal/artifact"
)

// load fetches the inputs in order, since one may go inside another.
func (a *agent) load(ctx context.Context) error {
	for i := range a.task.Inputs {
		input := &a.task.Inputs[i]
		switch err := a.loadInput(ctx, input, filepath.Join(a.Inputs, task.InputName(i))); {
		case err == nil:
			a.logf("loaded %s at %s", input.Name, input.Path)
		case input.Optional && errors.Is(err, artifact.ErrNotFound):
			a.logf("skipped %s, which is optional: %v", input.Name, err)
		default:
			return fmt.Errorf("inputs.artifacts.%s: %w", input.Name, err)
		}
	}
	return nil
}

func (a *agent) loadInput(ctx context.Context, input *task.Item, aside string) error {
	place := input.Volume
	if place == nil {
		return a.mover.Load(ctx, &input.Artifact, aside)
	}
	dest, err := makeRoom(a.Mounts[place.Mount], place.Path)
	if err == nil {
		if err = a.mover.Load(ctx, &input.Artifact, dest); !errors.Is(err, fs.ErrPermission) {
			return err
		}
	}
	if !place.Fallback {
		return fmt.Errorf("user %d cannot write %s on its volume, for which the pod may need an fsGroup: %w", os.Geteuid(), input.Path, err)
	}
	a.logf("leaving it to the main container to put %s on its volume: %v", input.Name, err)
	return a.mover.Load(ctx, &input.Artifact, aside)
}

// makeRoom returns the path of name on a volume, in a directory that is writable and on that
// volume, whatever links earlier steps have left there. No container of the step runs yet.
func makeRoom(mount, name string) (string, error) {
	root, err := os.OpenRoot(mount)
	if err != nil {
		return "", err
	}
	defer func() { _ = root.Close() }()
	if err := root.MkdirAll(path.Dir(name), 0o755); err != nil {
		return "", err
	}
	dest := filepath.Join(mount, name)
	if err := unix.Access(filepath.Dir(dest), unix.W_OK|unix.X_OK); err != nil {
		return "", err
	}
	if info, err := root.Lstat(name); err == nil && info.Mode()&fs.ModeSymlink != 0 {
		return dest, root.Remove(name)
	}
	return dest, nil
}
