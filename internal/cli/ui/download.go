package ui

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"os"
	"path"
	"reflect"
	"slices"
	"sync/atomic"

	"github.com/tiphys-io/tiphys/internal/cli/steps"
	"github.com/tiphys-io/tiphys/internal/protocol/gathered"
	"github.com/tiphys-io/tiphys/workflow"
)

// A download has two parts, since a browser saves only what a link leads to, and a link cannot carry the token.
// First the page has the artifact fetched, and sees the progress or the error. It gets a ticket, which then opens the file once.

type downloadState struct {
	Bytes  int64  `json:"bytes"`
	Ticket string `json:"ticket,omitempty"`
}

func (s *Server) fetchArtifact(ctx context.Context, query url.Values, out *stream) error {
	wf, node, err := s.readNode(ctx, query)
	if err != nil {
		return err
	}
	artifact := findArtifact(wf, node, query.Get("side"), query.Get("artifact"))
	if artifact == nil {
		return errors.New("there is no such artifact; the step may have begun again")
	}
	file := fetched{name: artifact.Name}
	if file.dir, err = os.MkdirTemp("", "tiphys-ui-"); err != nil {
		return err
	}
	var progress byteCounter
	progress.changed = out.whenFired(ctx, minSendInterval, func() { out.send(downloadState{Bytes: progress.total.Load()}) })
	saver, output := origin(wf, node, artifact)
	if err := s.downloads().Artifact(ctx, wf, saver, *output, file.content(), &progress); err != nil {
		file.remove()
		return err
	}
	if extension := path.Ext(output.Path); path.Ext(file.name) == "" && !file.isDirectory() {
		file.name += extension
	}
	out.send(downloadState{Bytes: progress.total.Load(), Ticket: s.tickets.issue(file)})
	return nil
}

// findArtifact looks among a step's inputs or outputs, or with no step among the workflow's.
func findArtifact(wf *workflow.Workflow, node *workflow.Node, side, name string) *workflow.Artifact {
	var artifacts []workflow.Artifact
	switch {
	case node == nil && side == "inputs":
		artifacts = wf.EffectiveSpec().Arguments.Artifacts
	case node == nil:
		artifacts = slices.Concat(artifactsOf(wf.Status.Outputs), artifactsOf(cmp.Or(wf.Status.Nodes[wf.Name], &workflow.Node{}).Outputs))
	case side != "inputs":
		artifacts = artifactsOf(node.Outputs)
	case node.Inputs != nil:
		artifacts = node.Inputs.Artifacts
	}
	if i := slices.IndexFunc(artifacts, func(a workflow.Artifact) bool { return a.Name == name }); i >= 0 && isDownloadable(&artifacts[i]) {
		return &artifacts[i]
	}
	return nil
}

func artifactsOf(outputs *workflow.Outputs) []workflow.Artifact {
	return cmp.Or(outputs, &workflow.Outputs{}).Artifacts
}

// isDownloadable leaves out URLs and Git repositories, for which the page shows the address, and a loop, whose items each have theirs.
func isDownloadable(artifact *workflow.Artifact) bool {
	_, isLoop := gathered.LoopAt(&artifact.ArtifactLocation)
	return !isLoop && artifact.Keyed() && !artifact.Blank() && !artifact.Deleted
}

// origin returns the step that saved an artifact, and its output. Only those say in which bucket a bare key is, and whether
// artifact GC has deleted it. If no step did, as for an input from outside, they are the given ones.
func origin(wf *workflow.Workflow, node *workflow.Node, artifact *workflow.Artifact) (*workflow.Node, *workflow.Artifact) {
	if node != nil && steps.HasOwnOutputs(node) {
		if i := slices.IndexFunc(node.Outputs.Artifacts, sameAs(artifact)); i >= 0 {
			return node, &node.Outputs.Artifacts[i]
		}
	}
	for _, other := range steps.Ordered(wf, steps.HasOwnOutputs) {
		if i := slices.IndexFunc(other.Outputs.Artifacts, sameAs(artifact)); i >= 0 {
			return other, &other.Outputs.Artifacts[i]
		}
	}
	return cmp.Or(node, &workflow.Node{}), artifact
}

func sameAs(a *workflow.Artifact) func(workflow.Artifact) bool {
	return func(b workflow.Artifact) bool {
		return a.SubPath == b.SubPath && reflect.DeepEqual(a.ArtifactLocation, b.ArtifactLocation)
	}
}

type byteCounter struct {
	total   atomic.Int64
	changed trigger
}

func (c *byteCounter) Write(data []byte) (int, error) {
	c.total.Add(int64(len(data)))
	c.changed.fire()
	return len(data), nil
}
