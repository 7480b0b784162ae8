package archive

import (
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tiphys-io/tiphys/internal/protocol/gathered"
	"github.com/tiphys-io/tiphys/workflow"
)

func TestWhatACacheHasGatheredOutlastsTheRecord(t *testing.T) {
	inStore := func(key string) workflow.ArtifactLocation {
		return workflow.ArtifactLocation{Plugin: &workflow.PluginArtifact{Name: workflow.StoreName, Key: key}}
	}
	outputs := func(l workflow.ArtifactLocation) *workflow.Outputs {
		return &workflow.Outputs{Artifacts: []workflow.Artifact{{Name: "part", ArtifactLocation: l}}}
	}
	listing, err := (&gathered.Entry{Items: []*gathered.Entry{{ArtifactLocation: inStore("w/w-0/part.tgz")}}}).Pack()
	if err != nil {
		t.Fatal(err)
	}
	wf := &workflow.Workflow{Spec: workflow.Spec{Templates: []workflow.Template{{Name: "shard"}}}}
	wf.Status.Nodes = workflow.Nodes{
		"gathered": {Type: workflow.NodePod, TemplateName: "shard", Outputs: outputs(inStore("w/w-0/part.tgz"))},
		"other":    {Type: workflow.NodePod, TemplateName: "shard", Outputs: outputs(inStore("w/w-1/part.tgz"))},
		"cached":   {Type: workflow.NodeDAG, Memoization: &workflow.MemoizationStatus{}, Outputs: outputs(listing)},
	}
	generated, kept := sortArtifacts(wf)
	if expiring := sets.List(generated.Difference(kept)); !slices.Equal(expiring, []string{"w/w-1/part.tgz"}) {
		t.Errorf("%q go with the record", expiring)
	}
}
