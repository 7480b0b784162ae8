package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/internal/runtime/artifact"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/transform"
)

// processData runs a data step.
func (a *agent) processData(ctx context.Context, source *workflow.Artifact) (*execapi.Report, error) {
	keys, err := a.mover.List(ctx, &source.ArtifactLocation)
	if excused := source.Optional && errors.Is(err, artifact.ErrNotFound); err != nil && !excused {
		return nil, fmt.Errorf("data.source.artifactPaths: %w", err)
	}
	a.logf("listed %d keys", len(keys))
	result, err := transform.Apply(a.task.Data.Transformation, keys, time.Now())
	if err != nil {
		return nil, err
	}
	if len(result) > execapi.MaxValue {
		return nil, fmt.Errorf("the result has %d bytes, and the limit is %d: list a longer key, or filter the data",
			len(result), execapi.MaxValue)
	}
	return &execapi.Report{Result: &result}, nil
}
