package e2e

import (
	"strings"
	"testing"

	"github.com/tiphys-io/tiphys/workflow"
)

func TestCollectionLeavesOthersFilesInTheSameFolder(t *testing.T) {
	h := start(t)
	_, err := h.storeClient().PutArtifact(h.Context(), h.namespace, "reports/theirs", strings.NewReader("x"), 1)
	h.must(err)
	wf := h.run(workflow.Succeeded, `
  artifactGC: {strategy: OnWorkflowDeletion}
  templates:
  - name: main
    container: {image: busybox, command: [sh, -c, 'mkdir /tmp/out && touch /tmp/out/ours']}
    outputs: {artifacts: [{name: out, path: /tmp/out, s3: {key: reports}, archive: {none: {}}}]}`)
	equal(h, "the artifacts", h.storedKeys(), "reports/ours reports/theirs")
	h.awaitGone(h.remove(wf, background), workflow.ConditionArtifactGCError)
	equal(h, "the artifacts that are left", h.storedKeys(), "reports/theirs")
}
