package unittest

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/internal/cli/stub"
	"github.com/tiphys-io/tiphys/internal/cli/unittest/world"
	"github.com/tiphys-io/tiphys/internal/protocol/gathered"
	"github.com/tiphys-io/tiphys/workflow"
)

// An artifact has no content in a test, so its value is where it comes from.

// A saver is the step whose output is at some address.
type saver struct {
	*world.Work
	output string
}

func addressOf(location *workflow.ArtifactLocation) string {
	if location.ByURL() && !location.KeyOnly() {
		return location.Address()
	}
	return cmp.Or(location.Key(), location.Address())
}

// saversOf returns the last step that saved to each address.
func saversOf(run *world.Run) map[string]saver {
	savers := map[string]saver{}
	for _, work := range run.Work {
		node := cmp.Or(run.Workflow.Status.Nodes[work.ID], work.Node)
		for _, output := range ptr.Deref(node.Outputs, workflow.Outputs{}).Artifacts {
			savers[addressOf(&output.ArtifactLocation)] = saver{work, output.Name}
		}
	}
	return savers
}

// loaded returns the input artifacts. A node only refers to the loop that one is gathered from, and its pod has the list.
func (s *step) loaded() []workflow.Artifact {
	inputs := slices.Clone(s.inputs.Artifacts)
	for _, listed := range s.work.Loads() {
		if input := workflow.FindArtifact(inputs, listed.Name); input != nil && gathered.IsListing(&listed.ArtifactLocation) {
			*input = listed
		}
	}
	return inputs
}

// valuesOf puts a parameter before an artifact of the same name.
func (s *step) valuesOf(parameters []workflow.Parameter, artifacts []workflow.Artifact) map[string]string {
	values := map[string]string{}
	for i := range artifacts {
		if artifacts[i].Kind() != "" {
			values[artifacts[i].Name] = s.sourceOf(&artifacts[i].ArtifactLocation)
		}
	}
	maps.Copy(values, parametersOf(parameters))
	return values
}

// sourceOf returns STEP.NAME for the output of another step, a list of those for a gathered artifact, and else a text, a key or a URL.
func (s *step) sourceOf(location *workflow.ArtifactLocation) string {
	if loop, ok := gathered.LoopAt(location); ok {
		return stub.StepOf(s.Workflow, &workflow.Node{Name: loop.Name}).ItemName() + "." + loop.Artifact
	}
	if gathered.IsListing(location) {
		return s.listedSources(location)
	}
	if location.Raw != nil {
		return location.Raw.Data
	}
	address := addressOf(location)
	for end := len(address); end > 0; end = strings.LastIndexByte(address[:end], '/') {
		if from, ok := s.savers[address[:end]]; ok && from.Work != s.work {
			return from.ItemName() + "." + from.output + address[end:]
		}
	}
	return address
}

func (s *step) listedSources(listing *workflow.ArtifactLocation) string {
	root, err := gathered.Unpack(listing)
	if err != nil {
		return err.Error()
	}
	sources := []string{}
	for _, entry := range root.All() {
		if !entry.IsDirectory() {
			sources = append(sources, strings.TrimSuffix(s.sourceOf(&entry.ArtifactLocation)+"/"+entry.SubPath, "/"))
		}
	}
	if !root.IsDirectory() { // a subPath has chosen one item
		return sources[0]
	}
	return *words(sources)
}
