package steps

import (
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/nodename"
)

// voyage has a dot in its name, two steps called test, and items that look like paths.
func voyage() *workflow.Workflow {
	wf := &workflow.Workflow{ObjectMeta: metav1.ObjectMeta{Name: "v.1"}, Status: workflow.Status{Nodes: workflow.Nodes{}}}
	for suffix, template := range map[string]string{
		"": "main", "[0].build": "inner", "[0].build[0].test": "unit", "[1].test": "smoke",
		"[2].each(1:a.b[0])": "item", "[2].each(10:test)": "item", "[2].each(10:test)(0)": "item",
	} {
		id := workflow.NodeID(wf.Name, wf.Name+suffix)
		wf.Status.Nodes[id] = &workflow.Node{ID: id, Name: wf.Name + suffix, TemplateName: template, Type: workflow.NodePod}
	}
	return wf
}

func TestFindTakesPathsIndexesAndTemplates(t *testing.T) {
	for text, want := range map[string][]string{
		"test":        {"build.test", "test"},
		"build.test":  {"build.test"},
		"build":       {"build"},
		"each":        {"each(10:test)", "each(1:a.b[0])"},
		"each(1)":     {"each(1:a.b[0])"},
		"each(10)(0)": {"each(10:test)(0)"},
		"smoke":       {"test"},
		"b":           nil,
		"":            nil,
	} {
		nodes, err := Find(voyage(), text)
		var got []string
		for _, node := range nodes {
			got = append(got, nodename.Readable("v.1", node.Name))
		}
		if !slices.Equal(got, want) || (err != nil) != (want == nil) {
			t.Errorf("Find(%q) = %q, %v, want %q", text, got, err, want)
		}
	}
}

func TestShortNameSelectsItsNodeAlone(t *testing.T) {
	wf := voyage()
	for _, node := range wf.Status.Nodes {
		if found, err := Find(wf, ShortName(wf, node)); err != nil || len(found) != 1 || found[0] != node {
			t.Errorf("%q, the short name of %s, finds %v, %v", ShortName(wf, node), node.Name, found, err)
		}
	}
}
