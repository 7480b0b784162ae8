package e2e

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/internal/protocol/storeapi"
	storeclient "github.com/tiphys-io/tiphys/internal/store/client"
	"github.com/tiphys-io/tiphys/internal/testing/s3test"
	"github.com/tiphys-io/tiphys/workflow"
)

func (h *harness) storedKeys() string {
	h.Helper()
	artifacts, err := h.storeClient().ListArtifacts(h.Context(), h.namespace, "")
	h.must(err)
	var keys []string
	for _, a := range artifacts {
		keys = append(keys, a.Key)
	}
	return strings.Join(keys, " ")
}

func TestArtifactsPassBetweenStepsInEveryPacking(t *testing.T) {
	h := start(t)
	wf := h.run(workflow.Succeeded, `
  templates:
  - name: main
    steps:
    - - {name: make, template: make}
    - - name: use
        template: use
        arguments:
          artifacts:
          - {name: tar, from: "{{steps.make.outputs.artifacts.tar}}"}
          - {name: zip, from: "{{steps.make.outputs.artifacts.zip}}"}
          - {name: loose, from: "{{steps.make.outputs.artifacts.loose}}"}
          - {name: part, from: "{{steps.make.outputs.artifacts.loose}}", subPath: sub/b}
          - {name: unmade, from: "{{steps.make.outputs.artifacts.unmade}}"}
  - name: make
    container:
      image: busybox
      command: [sh, -c, 'mkdir -p /tmp/out/sub && cd /tmp/out && echo a > a && echo b > sub/b && ln -s a link && echo "echo ran" > run && chmod +x run']
    outputs:
      artifacts:
      - {name: tar, path: /tmp/out}
      - {name: zip, path: /tmp/out, archive: {zip: {}}}
      - {name: loose, path: /tmp/out, archive: {none: {}}}
      - {name: unmade, path: /tmp/unmade, optional: true}
  - name: use
    inputs:
      artifacts:
      - {name: tar, path: /tmp/tar}
      - {name: zip, path: /tmp/zip}
      - {name: loose, path: /tmp/loose}
      - {name: part, path: /tmp/part}
      - {name: unmade, path: /tmp/unmade, optional: true}
      - {name: absent, path: /tmp/absent, optional: true, s3: {key: nothing}}
      - {name: script, path: /tmp/script, mode: 0755, raw: {data: "echo raw"}}
    container:
      image: busybox
      command: [sh, -c, 'cd /tmp && cat tar/link zip/sub/b loose/a part; tar/run; ./script; test ! -f absent -a ! -e unmade']`)
	equal(h, "the log", h.log(wf, "[1].use"), "a\nb\na\nb\nran\nraw\n")
}

func TestMissingArtifactFailsItsStepByName(t *testing.T) {
	h := start(t)
	h.submit(`
  templates:
  - name: main
    steps: [[{name: input, template: input}, {name: output, template: output}]]
  - name: input
    inputs: {artifacts: [{name: wanted, path: /tmp/in, s3: {key: no/such/key}}]}
    container: {image: busybox, command: ["true"]}
  - name: output
    outputs: {artifacts: [{name: promised, path: /tmp/never}]}
    container: {image: busybox, command: ["true"]}`)
	wf := h.await("the workflow ends badly", func(wf *workflow.Workflow) bool { return wf.Status.Phase.Unsuccessful() })
	for step, words := range map[string][]string{"[0].input": {"wanted", "no/such/key"}, "[0].output": {"promised", "/tmp/never"}} {
		for _, word := range words {
			h.contains("the message of "+step, h.node(wf, step).Message, word)
		}
	}
}

func TestStepReadsAndPublishesPackagesThatAreNeverCollected(t *testing.T) {
	h := start(t)
	store := h.storeClient()
	_, err := store.PutPackage(h.Context(), storeapi.Ref{Namespace: h.namespace, Name: "words", Version: "1"}, strings.NewReader("hello"), storeclient.Upload{})
	h.must(err)
	h.run(workflow.Succeeded, `
  artifactGC: {strategy: OnWorkflowCompletion}
  templates:
  - name: main
    steps: [[{name: first, template: publish}], [{name: again, template: publish}]]
  - name: publish
    inputs:
      artifacts: [{name: in, path: /tmp/in, plugin: {name: packages, key: words@latest, configuration: "kind: package"}}]
    container: {image: busybox, command: [sh, -c, 'mkdir /tmp/out && tr a-z A-Z < /tmp/in > /tmp/out/loud']}
    outputs:
      artifacts:
      - {name: file, path: /tmp/out/loud, plugin: {name: packages, key: file@2, configuration: "kind: package"}}
      - {name: directory, path: /tmp/out, plugin: {name: packages, key: directory@2, configuration: "kind: package"}}
      - {name: scratch, path: /tmp/out}`)
	h.awaitState("the finalizer is gone", func(wf *workflow.Workflow) bool { return len(wf.Finalizers) == 0 })
	equal(h, "the artifacts", h.storedKeys(), "")
	download, err := store.GetPackage(h.Context(), storeapi.Ref{Namespace: h.namespace, Name: "file", Version: "2"})
	h.must(err)
	defer func() { _ = download.Close() }()
	content, err := io.ReadAll(download)
	h.must(err)
	equal(h, "the package", string(content), "HELLO")
}

// threeFates saves the keys early, kept and late/file.
const threeFates = `
  artifactGC: {strategy: OnWorkflowDeletion}
  templates:
  - name: main
    container: {image: busybox, command: [sh, -c, 'mkdir /tmp/out && env > /tmp/out/file']}
    outputs:
      artifacts:
      - {name: early, path: /tmp/out, s3: {key: early}, artifactGC: {strategy: OnWorkflowCompletion}}
      - {name: kept, path: /tmp/out, s3: {key: kept}, artifactGC: {strategy: Never}}
      - {name: late, path: /tmp/out, s3: {key: late}, archive: {none: {}}}`

func (h *harness) collectsThreeFates(cascade metav1.DeletionPropagation, keys func() string) {
	h.Helper()
	h.run(workflow.Succeeded, threeFates)
	wf := h.awaitState("early is marked", func(wf *workflow.Workflow) bool {
		return workflow.FindArtifact(h.outputs(wf, "").Artifacts, "early").Deleted
	})
	equal(h, "what is left after the end", keys(), "kept late/file")
	h.awaitGone(h.remove(wf, cascade), workflow.ConditionArtifactGCError)
	equal(h, "what is left after the deletion", keys(), "kept")
}

func TestArtifactsInTheStoreAreCollected(t *testing.T) {
	h := start(t)
	h.collectsThreeFates(background, h.storedKeys)
}

func TestArtifactsInABucketAreCollected(t *testing.T) {
	if kubeconfig() != "" {
		t.Skip("only the embedded cluster's pods reach the test's loopback")
	}
	h := start(t)
	server := s3test.Start(t, false)
	h.createObjects(fmt.Sprintf(`
apiVersion: v1
kind: Secret
metadata: {name: keys}
stringData: {id: %s, secret: hidden}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: artifact-repositories, annotations: {workflows.argoproj.io/default-artifact-repository: bucket}}
data:
  bucket: |
    s3: {endpoint: %q, bucket: %s, insecure: true, accessKeySecret: {name: keys, key: id}, secretKeySecret: {name: keys, key: secret}}`,
		s3test.AccessKey, server.Endpoint(), s3test.Bucket))
	h.collectsThreeFates(foreground, func() string { return strings.Join(server.Keys(), " ") })
	equal(h, "the built-in store's artifacts", h.storedKeys(), "")
}

func TestWorkflowDeletedWhileRunningLeavesNoArtifact(t *testing.T) {
	t.Parallel()
	for _, cascade := range []metav1.DeletionPropagation{background, foreground} {
		t.Run(string(cascade), func(t *testing.T) {
			h := start(t)
			h.submit(`
  artifactGC: {strategy: OnWorkflowDeletion}
  templates:
  - name: main
    steps: [[{name: done, template: done}], [{name: busy, template: busy}]]
  - name: done
    container: {image: busybox, command: [touch, /tmp/out]}
    outputs: {artifacts: [{name: out, path: /tmp/out, s3: {key: done}}]}
  - name: busy
    container: {image: busybox, command: [sh, -c, 'touch /tmp/out; trap "exit 143" TERM; echo idling; sleep 600 & wait']}
    outputs: {artifacts: [{name: out, path: /tmp/out}]}`)
			wf := h.awaitLine("[1].busy", "idling")
			equal(h, "the artifacts", h.storedKeys(), "done")
			h.awaitGone(h.remove(wf, cascade), workflow.ConditionArtifactGCError)
			h.eventually("the pods are gone", func() bool { return len(h.pods()) == 0 })
			equal(h, "the artifacts that are left", h.storedKeys(), "")
		})
	}
}

// The artifact is moved to a bucket by an edit of the status. With no Secret, nothing ever connects to the endpoint.
func TestFailedCollectionSaysWhyAndHasAWayOut(t *testing.T) {
	h := start(t)
	done := h.run(workflow.Succeeded, `
  artifactGC: {strategy: OnWorkflowDeletion}
  templates:
  - name: main
    container: {image: busybox, command: [touch, /tmp/out]}
    outputs: {artifacts: [{name: out, path: /tmp/out}]}`)
	h.patch(fmt.Sprintf(`{"status": {"nodes": {%q: {"outputs": {"artifacts": [{"name": "out", "s3": {
		"endpoint": "localhost", "bucket": "bucket", "key": "k",
		"accessKeySecret": {"name": "lost", "key": "id"}, "secretKeySecret": {"name": "lost", "key": "secret"}}}]}}}}}`, done.Name))
	h.remove(done, background)
	wf := h.awaitCondition(workflow.ConditionArtifactGCError, `key "id" of Secret "lost"`)
	h.awaitEvent("ArtifactGCFailed", `Secret "lost"`)
	equal(h, "whether the finalizer holds it", slices.Contains(wf.Finalizers, workflow.ArtifactGCFinalizer), true)
	h.patch(`{"spec": {"artifactGC": {"forceFinalizerRemoval": true}}}`)
	h.awaitGone(wf)
}
