package agent

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/tiphys-io/tiphys/internal/protocol/agenttask"
	"github.com/tiphys-io/tiphys/internal/protocol/artifactcreds"
	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/internal/runtime/apistep"
)

const (
	// maxManifest is several times what an API server takes in one request.
	maxManifest = 16 << 20

	manifestFile = "manifest"
	logFile      = "main.log"
)

// act runs a resource, data or HTTP step, and archives its log.
func (a *agent) act(ctx context.Context) (*execapi.Report, error) {
	if len(a.task.Logs) == 0 {
		return a.perform(ctx)
	}
	var log bytes.Buffer
	a.log = io.MultiWriter(&log, os.Stdout)
	outputs, err := a.perform(ctx)
	a.log = os.Stdout
	if err != nil {
		fmt.Fprintf(&log, "error: %v\n", err)
	}
	logErr := os.WriteFile(filepath.Join(a.Scratch, logFile), log.Bytes(), 0o644)
	if logErr == nil {
		logErr = a.saveLog(context.WithoutCancel(ctx), &a.task.Logs[0], os.DirFS(a.Scratch), logFile)
	}
	outputs = cmp.Or(outputs, &execapi.Report{})
	outputs.Saved = []bool{logErr == nil}
	return outputs, errors.Join(err, logErr)
}

func (a *agent) perform(ctx context.Context) (*execapi.Report, error) {
	t := a.task
	if t.HTTP != nil {
		return apistep.HTTP(ctx, t.HTTP, artifactcreds.Dir(a.Access))
	}
	if t.Data != nil && len(t.Inputs) == 1 {
		return a.processData(ctx, &t.Inputs[0].Artifact)
	}
	if t.Resource == nil {
		return nil, errors.New("the task has nothing to act on")
	}
	cluster, err := apistep.InCluster()
	if err != nil {
		return nil, err
	}
	if len(t.Inputs) > 0 {
		if t.Resource.Manifest, err = a.readManifest(ctx, &t.Inputs[0]); err != nil {
			return nil, fmt.Errorf("inputs.artifacts.%s: %w", t.Inputs[0].Name, err)
		}
	}
	return (&apistep.Resource{Step: t.Resource, Outputs: t.Parameters, Owner: t.Owner, Log: a.log}).Run(ctx, cluster)
}

func (a *agent) readManifest(ctx context.Context, input *agenttask.Item) (string, error) {
	path := filepath.Join(a.Scratch, manifestFile)
	if err := a.mover.Load(ctx, &input.Artifact, path); err != nil {
		return "", err
	}
	// An archive may contain a symbolic link in place of a file, which could point at this container's credentials.
	switch info, err := os.Lstat(path); {
	case err != nil:
		return "", err
	case !info.Mode().IsRegular():
		return "", errors.New("a manifest must be one regular file")
	case info.Size() > maxManifest:
		return "", fmt.Errorf("the manifest is larger than %d MiB", maxManifest>>20)
	}
	data, err := os.ReadFile(path)
	return string(data), err
}
