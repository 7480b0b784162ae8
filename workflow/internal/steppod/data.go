package steppod

import (
	"github.com/tiphys-io/tiphys/internal/protocol/agenttask"
	"github.com/tiphys-io/tiphys/workflow"
)

// describeData makes the source the task's input, so that the pod gets whatever reading from there takes.
func (b *builder) describeData(t *agenttask.Task) {
	const field = "data.source.artifactPaths"
	data := expand(b, "data", b.Template.Data, b.Scope)
	if data.Source.ArtifactPaths == nil {
		b.failf("%s: it is required", field)
		return
	}
	var archive *workflow.ArtifactLocation
	source := *data.Source.ArtifactPaths
	if source.KeyOnly() && b.Template.ArchiveLocation != nil {
		archive = expand(b, "archiveLocation", b.Template.ArchiveLocation, b.Scope)
	}
	var err error
	source.ArtifactLocation, err = b.Workflow.LocateIn(archive, &source.ArtifactLocation)
	b.checkField(field, err)
	t.Inputs = []agenttask.Item{{Artifact: source}}
	t.Data = &workflow.Data{Transformation: data.Transformation}
}
