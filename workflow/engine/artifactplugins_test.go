package engine_test

import (
	"strings"
	"testing"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
)

// storingIn returns the input for a step with one output, in a workflow whose repository is that plugin.
func storingIn(t *testing.T, plugin workflow.PluginRepository) engine.Input {
	in := newWorld(t, parse(t, "templates: [{name: main, container: {image: i, command: [c]}, outputs: {artifacts: [{name: a, path: /a}]}}]")).in
	in.Facts.Repository = &facts.Repository{Status: &workflow.RepositoryStatus{Repository: &workflow.Repository{Plugin: &plugin}}}
	in.Settings.ArtifactDrivers = []workflow.ArtifactDriver{{Name: "vault", Image: "vault:1"}}
	in.Settings.StoreGrantKey = []byte("key")
	return in
}

func TestPluginMustBeAmongTheDrivers(t *testing.T) {
	result := engine.Step(storingIn(t, workflow.PluginRepository{Name: "vault", Configuration: "c"}))
	if pods := result.After.Create; len(pods) != 1 || pods[0].Spec.InitContainers[1].Image != "vault:1" {
		t.Errorf("with a known plugin the pods are %v", pods)
	}
	if got := result.Workflow.Status.ArtifactRepositoryRef.Repository.Plugin.Configuration; got != "c" {
		t.Errorf("the plugin's configuration has become %q", got)
	}
	status := engine.Step(storingIn(t, workflow.PluginRepository{Name: "valut"})).Workflow.Status
	const want = `the artifact plugin "valut" is not among the artifactDrivers`
	if status.Phase != workflow.Error || !strings.Contains(status.Message, want) {
		t.Errorf("with an unknown plugin the workflow is %s: %s", status.Phase, status.Message)
	}
}

func TestStoreIsGrantedToTheWorkflowItself(t *testing.T) {
	in := storingIn(t, workflow.PluginRepository{Name: workflow.StoreName, Configuration: "grant: copied"})
	wf := engine.Step(in).Workflow
	want := storeapi.GrantField + storeapi.Grant{Namespace: wf.Namespace, WorkflowUID: string(wf.UID)}.Sign([]byte("key"))
	if got := wf.Status.ArtifactRepositoryRef.Repository.Plugin.Configuration; got != want {
		t.Errorf("the configuration is %q, want %q", got, want)
	}
	if shared := in.Facts.Repository.Status.Repository.Plugin.Configuration; shared != "grant: copied" {
		t.Errorf("the repository that all workflows share now has %q", shared)
	}
}
