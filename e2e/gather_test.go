package e2e

import (
	"fmt"
	"testing"

	"github.com/tiphys-io/tiphys/workflow"
)

func TestALoopsArtifactsAreGatheredByIndex(t *testing.T) {
	h := start(t)
	h.run(workflow.Succeeded, `
  artifactGC: {strategy: OnWorkflowCompletion}
  templates:
  - name: main
    steps:
    - - name: shard
        template: shard
        withItems: [first, skipped, failed, last]
        when: "{{item}} != skipped"
        continueOn: {failed: true}
        arguments: {parameters: [{name: text, value: "{{item}}"}]}
      - {name: never, template: shard, withParam: "[]", arguments: {parameters: [{name: text, value: ""}]}}
    - - name: merge
        template: merge
        arguments:
          artifacts:
          - {name: files, from: "{{steps.shard.outputs.artifacts.file}}"}
          - {name: zips, from: "{{steps.shard.outputs.artifacts.zip}}"}
          - {name: loose, from: "{{steps.shard.outputs.artifacts.loose}}"}
          - {name: some, from: "{{steps.shard.outputs.artifacts.some}}"}
          - {name: one, from: "{{steps.shard.outputs.artifacts.zip}}", subPath: 3/sub/run}
          - {name: empty, from: "{{steps.never.outputs.artifacts.file}}"}
  - name: shard
    inputs: {parameters: [{name: text}]}
    container:
      image: busybox
      env: [{name: TEXT, value: "{{inputs.parameters.text}}"}]
      command: [sh, -c, 'mkdir -p /tmp/out/sub; cd /tmp/out; echo "echo $TEXT" > sub/run; touch /tmp/$TEXT; test $TEXT != failed']
    outputs:
      artifacts:
      - {name: file, path: /tmp/out/sub/run}
      - {name: zip, path: /tmp/out, archive: {zip: {}}}
      - {name: loose, path: /tmp/out, archive: {none: {}}}
      - {name: some, path: /tmp/last, optional: true}
  - name: merge
    volumes: [{name: work, emptyDir: {}}]
    inputs:
      artifacts:
      - {name: files, path: /tmp/files, mode: 0555}
      - {name: zips, path: /tmp/zips}
      - {name: loose, path: /work/loose}
      - {name: some, path: /tmp/some}
      - {name: one, path: /tmp/one}
      - {name: empty, path: /tmp/empty}
    container:
      image: busybox
      volumeMounts: [{name: work, mountPath: /work}]
      command: [sh, -ec, 'cd /tmp; find files zips /work/loose some empty -type f | sort; files/0; files/3; sh one; ls -A empty']`)
	wf := h.awaitState("the finalizer is gone", func(wf *workflow.Workflow) bool { return len(wf.Finalizers) == 0 })
	equal(h, "the log", h.log(wf, "[1].merge"),
		"/work/loose/0/sub/run\n/work/loose/3/sub/run\nfiles/0\nfiles/3\nsome/3\nzips/0/sub/run\nzips/3/sub/run\nfirst\nlast\nlast\n")
	equal(h, "the artifacts", h.storedKeys(), "")
	equal(h, "the progress", wf.Status.Progress, "4/4")
}

// One pod saves all the files, and each item passes one of them on, so that a long loop needs no more pods than a short one.
func TestALongLoopIsGathered(t *testing.T) {
	const items = 300
	h := start(t)
	wf := h.run(workflow.Succeeded, fmt.Sprintf(`
  templates:
  - name: main
    dag:
      tasks:
      - {name: split, template: split}
      - name: shard
        template: pass
        depends: split
        withSequence: {count: %d}
        arguments: {artifacts: [{name: in, from: "{{tasks.split.outputs.artifacts.all}}", subPath: "part-{{item}}"}]}
      - name: merge
        template: merge
        depends: shard
        arguments: {artifacts: [{name: parts, from: "{{tasks.shard.outputs.artifacts.out}}"}]}
  - name: split
    container: {image: busybox, command: [sh, -c, 'mkdir /tmp/all; for i in $(seq 0 %d); do echo $i > /tmp/all/part-$i; done']}
    outputs: {artifacts: [{name: all, path: /tmp/all, archive: {none: {}}}]}
  - name: pass
    inputs: {artifacts: [{name: in}]}
    dag: {tasks: [{name: nothing, template: split, when: "false"}]}
    outputs: {artifacts: [{name: out, from: "{{inputs.artifacts.in}}"}]}
  - name: merge
    inputs: {artifacts: [{name: parts, path: /tmp/parts}]}
    container: {image: busybox, command: [sh, -c, 'cd /tmp/parts; for i in *; do read n < $i; test $n = $i && echo; done | wc -l']}`,
		items, items-1))
	equal(h, "the entries that hold their index", h.log(wf, ".merge"), fmt.Sprintln(items))
	loader := h.pod(wf, ".merge").Status.InitContainerStatuses[0].State.Terminated
	t.Logf("the loader took %s", loader.FinishedAt.Sub(loader.StartedAt.Time))
}
