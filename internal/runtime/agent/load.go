package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"syscall"

	"github.com/tiphys-io/tiphys/internal/protocol/agenttask"
	"github.com/tiphys-io/tiphys/internal/runtime/artifact"
)

// load fetches the inputs in order, since one may go inside another.
func (a *agent) load(ctx context.Context) error {
	for i := range a.task.Inputs {
		input := &a.task.Inputs[i]
		switch err := a.loadAsUser(ctx, input, filepath.Join(a.Inputs, agenttask.InputName(i))); {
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

// loadAsUser loads an input as the step's user, so that this user owns it, or as root if only root may write there.
func (a *agent) loadAsUser(ctx context.Context, input *agenttask.Item, stagingPath string) error {
	// A policy may have dropped CAP_SETUID. The input is then owned by root, as under Argo.
	if a.task.User == nil || syscall.Seteuid(int(*a.task.User)) != nil {
		return a.loadInput(ctx, input, stagingPath)
	}
	err := a.loadInput(ctx, input, stagingPath)
	if err := syscall.Seteuid(0); err != nil {
		return fmt.Errorf("become root again: %w", err)
	}
	if errors.Is(err, fs.ErrPermission) {
		return a.loadInput(ctx, input, stagingPath)
	}
	return err
}

func (a *agent) loadInput(ctx context.Context, input *agenttask.Item, stagingPath string) error {
	place := input.Volume
	if place == nil {
		return a.mover.Load(ctx, &input.Artifact, stagingPath)
	}
	dest, err := prepareDestination(a.Mounts[place.Mount], place.Path)
	if err == nil {
		err = a.mover.Load(ctx, &input.Artifact, dest)
		if !errors.Is(err, fs.ErrPermission) {
			return err
		}
	}
	if !place.Fallback {
		return fmt.Errorf("user %d cannot write %s on its volume, for which the pod may need an fsGroup: %w",
			os.Geteuid(), input.Path, err)
	}
	a.logf("leaving it to the main container to put %s on its volume: %v", input.Name, err)
	return a.mover.Load(ctx, &input.Artifact, stagingPath)
}

// prepareDestination creates the parents of name on a volume and returns its path. Links left by earlier steps cannot
// lead it off the volume, and no container of this step runs yet to race with it.
func prepareDestination(mount, name string) (string, error) {
	root, err := os.OpenRoot(mount)
	if err != nil {
		return "", err
	}
	defer func() { _ = root.Close() }()
	if err := root.MkdirAll(path.Dir(name), 0o755); err != nil {
		return "", err
	}
	dest := filepath.Join(mount, name)
	if info, err := root.Lstat(name); err == nil && info.Mode()&fs.ModeSymlink != 0 {
		return dest, root.Remove(name)
	}
	return dest, nil
}
