package engine_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/protocol/agenttask"
	"github.com/tiphys-io/tiphys/internal/protocol/gathered"
	"github.com/tiphys-io/tiphys/workflow"
)

// loadsOf returns the task of a pod's loader, as that would read it, and the size of its variables.
func loadsOf(t tester, pod *corev1.Pod) (inputs []agenttask.Item, size int) {
	t.Helper()
	variables := map[string]string{}
	for _, container := range pod.Spec.InitContainers {
		for _, variable := range container.Env {
			if container.Name == "tiphys-load" {
				variables[variable.Name], size = variable.Value, size+len(variable.Value)
			}
		}
	}
	if len(variables) == 0 {
		return nil, 0
	}
	task, err := agenttask.Read(&agenttask.Command{}, func(name string) string { return variables[name] })
	if err != nil {
		t.Fatalf("%v", err)
	}
	return task.Inputs, size
}

// describeLoads lists the entries of a pod's inputs, and their keys.
func describeLoads(t tester, pod *corev1.Pod) string {
	inputs, _ := loadsOf(t, pod)
	var words []string
	for _, input := range inputs {
		root := &gathered.Entry{ArtifactLocation: input.ArtifactLocation}
		if gathered.IsListing(&input.ArtifactLocation) {
			var err error
			if root, err = gathered.Unpack(&input.ArtifactLocation); err != nil {
				t.Fatalf("%v", err)
			}
		}
		for name, entry := range root.All() {
			name = strings.TrimSuffix(input.Name+"/"+name, "/.")
			if entry.IsDirectory() {
				words = append(words, name+"/")
			} else {
				words = append(words, name+"="+strings.TrimSuffix(entry.Key()+"#"+entry.SubPath, "#"))
			}
		}
	}
	return strings.Join(words, " ")
}

const gatherTemplates = `
- {name: save, container: {image: i, command: [exit, "0"]}, outputs: {artifacts: [{name: f, path: /f}]}}
- {name: read, inputs: {artifacts: [{name: in, path: /in}]}, container: {image: i, command: [exit, "0"]}}`

func inBucket(w *world) {
	secret := &corev1.SecretKeySelector{LocalObjectReference: corev1.LocalObjectReference{Name: "bucket-credentials"}, Key: "id"}
	w.repository = &workflow.RepositoryStatus{Repository: &workflow.Repository{S3: &workflow.S3Repository{
		S3Artifact: workflow.S3Artifact{Endpoint: "s3.example", Bucket: "workflows", AccessKeySecret: secret, SecretKeySecret: secret},
	}}}
	w.forget()
}

func TestALongLoopIsGatheredWithinThePodsLimitAndAddsNothingToANode(t *testing.T) {
	const items = 5000
	w := newWorld(t, parse(t, fmt.Sprintf(`
templates:
- name: main
  steps:
  - [{name: a, template: save, withSequence: {count: %d}}]
  - [{name: b, template: read, arguments: {artifacts: [{name: in, from: "{{steps.a.outputs.artifacts.f}}"}]}}]`, items)+gatherTemplates))
	w.unchecked = true
	inBucket(w)
	var reader *corev1.Pod
	w.onAction = func(_ string, pod *corev1.Pod) { reader = pod }
	w.drain()
	node, _ := w.status().Nodes.Find("w", "w[1].b")
	if stored, _ := json.Marshal(node.Inputs); node.Phase != workflow.Succeeded || len(stored) > 200 {
		t.Fatalf("the reader is %s, with %d bytes of inputs: %s", node.Phase, len(stored), node.Message)
	}
	inputs, size := loadsOf(t, reader)
	t.Logf("%d bytes an item", size/items)
	if most := size * (workflow.MaxGathered / items); most > 1<<20 {
		t.Errorf("the longest loop would take %d bytes of its pod", most)
	}
	root, err := gathered.Unpack(&inputs[0].ArtifactLocation)
	w.must(err)
	for index := range items {
		item, _ := w.status().Nodes.Find("w", fmt.Sprintf("w[0].a(%d:%[1]d)", index))
		if got := root.Items[index]; got.Key() != item.Outputs.Artifacts[0].Key() || got.S3.Bucket != "workflows" {
			t.Fatalf("entry %d is %+v", index, got.S3)
		}
	}
	hasSecret := func(v corev1.Volume) bool {
		return v.Projected != nil && v.Projected.Sources[0].Secret.Name == "bucket-credentials"
	}
	if !slices.ContainsFunc(reader.Spec.Volumes, hasSecret) {
		t.Errorf("the reader lacks the bucket's credentials: %+v", reader.Spec.Volumes)
	}
}

func TestEachItemTakesItsOwnEntryAtACostThatDoesNotGrowWithTheLoop(t *testing.T) {
	perItem := func(items int) uint64 {
		w := newWorld(t, parse(t, fmt.Sprintf(`
templates:
- name: main
  steps:
  - [{name: a, template: save, withSequence: {count: %d}}]
  - - name: b
      template: read
      withSequence: {count: %[1]d}
      arguments: {artifacts: [{name: in, from: "{{steps.a.outputs.artifacts.f}}", subPath: "{{item}}"}]}`, items)+gatherTemplates))
		w.unchecked = true
		inBucket(w)
		allocated := allocatedBy(w.drain)
		if w.status().Phase != workflow.Succeeded {
			w.fatal(w.in.Workflow, "the workflow did not succeed")
		}
		return allocated / uint64(items)
	}
	if short, long := perItem(32), perItem(512); long > short*5/4 {
		t.Errorf("an item allocates %d bytes in a loop of 32, and %d in one of 512", short, long)
	}
}
