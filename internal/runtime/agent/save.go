package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/tiphys-io/tiphys/internal/protocol/agenttask"
	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/internal/runtime/artifact"
	"github.com/tiphys-io/tiphys/internal/runtime/artifact/archive"
	"github.com/tiphys-io/tiphys/internal/runtime/containersync"
	"github.com/tiphys-io/tiphys/workflow"
)

// errAbsent is the only error that is ignored for an optional output.
var errAbsent = errors.New("does not exist")

// save stores all that it can, however the step ended. SIGTERM does not interrupt it, so it uses the grace period.
func (a *agent) save(stopping context.Context) (*execapi.Report, error) {
	a.logf("Executor waiting for %s to end", strings.Join(a.task.Await, ", "))
	for !a.pod.AllDone(a.task.Await) {
		if stopping.Err() != nil {
			a.pod.MarkStopping()
		}
		time.Sleep(containersync.Interval)
	}
	// If its hook fails, the kubelet stops this container and starts the step all the same. That must not pass for a step with no outputs.
	if !slices.ContainsFunc(a.task.Await, a.pod.Joined) {
		return nil, fmt.Errorf("stopped before %s had started", strings.Join(a.task.Await, ", "))
	}
	ctx := context.WithoutCancel(stopping)
	outputs, logs := a.task.Outputs, a.task.Logs
	saved := make([]bool, len(outputs)+len(logs))
	failures := make([]error, len(saved))
	// Logs go first, since they are small and most wanted when time is short.
	for i := range logs {
		name := containersync.LogName(logs[i].Container)
		at := len(outputs) + i
		if _, err := a.pod.Root().Lstat(name); errors.Is(err, fs.ErrNotExist) {
			continue // the container never started
		}
		failures[at] = a.saveLog(ctx, &logs[i], a.pod.Root().FS(), name)
		saved[at] = failures[at] == nil
	}
	for i := range outputs {
		output := &outputs[i]
		switch err := a.saveOutput(ctx, i, output); {
		case err == nil:
			saved[i] = true
			a.logf("saved %s from %s", output.Name, output.Path)
		case output.Optional && errors.Is(err, errAbsent):
			a.logf("skipped %s, which is optional: %v", output.Name, err)
		default:
			failures[i] = fmt.Errorf("outputs.artifacts.%s: %w", output.Name, err)
		}
	}
	return &execapi.Report{Saved: saved}, errors.Join(failures...)
}

func (a *agent) saveLog(ctx context.Context, log *agenttask.Log, fsys fs.FS, name string) error {
	if log.Archive == nil {
		log.Archive = &workflow.ArchiveStrategy{None: &workflow.Empty{}}
	}
	if err := a.mover.Save(ctx, &log.Artifact, fsys, name, nil); err != nil {
		return fmt.Errorf("archive the log of container %q: %w", log.Container, err)
	}
	return nil
}

func (a *agent) saveOutput(ctx context.Context, index int, output *agenttask.Item) error {
	switch staging := a.pod.Staging(index); {
	case staging == containersync.Missing:
		return fmt.Errorf("%s %w", output.Path, errAbsent)
	case staging == containersync.Copied:
		modes, err := a.pod.Modes(index)
		if err != nil {
			return err
		}
		name := containersync.CopyName(index, output.Path)
		return a.mover.Save(ctx, &output.Artifact, archive.RootFS(a.pod.Root()), name, modes)
	case output.Volume != nil && (staging == containersync.InPlace || staging == ""): // A volume outlives a killed container.
		return a.saveFromVolume(ctx, output)
	case staging == "":
		return fmt.Errorf("%s %w any more: its container was killed", output.Path, errAbsent)
	default:
		return errors.New(string(staging))
	}
}

func (a *agent) saveFromVolume(ctx context.Context, output *agenttask.Item) error {
	root, err := os.OpenRoot(a.Mounts[output.Volume.Mount])
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	err = a.mover.Save(ctx, &output.Artifact, archive.RootFS(root), output.Volume.Path, nil)
	if errors.Is(err, artifact.ErrNotFound) {
		if _, statErr := root.Stat(output.Volume.Path); statErr != nil {
			return fmt.Errorf("%s %w", output.Path, errAbsent)
		}
	}
	return err
}
