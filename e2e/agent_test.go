package e2e

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tiphys-io/tiphys/workflow"
)

// makeThenUse begins a spec whose step "use" gets the artifacts of those names from the step "make".
func makeThenUse(names ...string) string {
	spec := `
  templates:
  - name: main
    steps:
    - [{name: make, template: make, continueOn: {failed: true}}]
    - - name: use
        template: use
        arguments:
          artifacts:`
	for _, name := range names {
		spec += `
          - {name: ` + name + `, from: "{{steps.make.outputs.artifacts.` + name + `}}"}`
	}
	return spec
}

func TestFailedStepsPrivateFilesAndLogReachTheNext(t *testing.T) {
	h := start(t)
	wf := h.run(workflow.Succeeded, makeThenUse("own", "shared", "main-logs")+`
  - name: make`+workVolume+`
    archiveLocation: {archiveLogs: true}
    container:
      image: busybox
      workingDir: /maker
      command: [sh, -c, 'umask 077; mkdir own; echo a >own/key; echo b >/mnt/work/key; echo c; exit 3']
      `+mountsWork+`
    outputs:
      artifacts: [{name: own, path: own}, {name: shared, path: /mnt/work/key}, {name: spare, path: /no/such, optional: true}]
  - name: use`+workVolume+`
    inputs:
      artifacts: [{name: own, path: /mnt/own}, {name: shared, path: /mnt/work/in/key}, {name: main-logs, path: /mnt/log}]
    initContainers: [{name: look, mirrorVolumeMounts: true, image: busybox, command: [cat, /mnt/own/key, /mnt/work/in/key]}]
    container:
      image: busybox
      command: [sh, -c, 'cat /mnt/own/key /mnt/work/in/key /mnt/log; stat -c %a /mnt/own /mnt/own/key /mnt/work/in/key']
      `+mountsWork)
	equal(h, "the first step's message", h.node(wf, "[0].make").Message, "main: Error (exit code 3)")
	equal(h, "the absent optional output", workflow.FindArtifact(h.outputs(wf, "[0].make").Artifacts, "spare") == nil, true)
	equal(h, "what the init container saw", h.containerLog(h.pod(wf, "[1].use"), "look"), "a\nb\n")
	equal(h, "what the step saw", h.log(wf, "[1].use"), "a\nb\nc\n755\n600\n600\n")
}

func TestMissingOutputIsAnErrorByName(t *testing.T) {
	h := start(t)
	wf := h.run(workflow.Error, `
  templates:
  - name: main
    container: {image: busybox, command: ["true"]}
    outputs: {artifacts: [{name: model, path: /no/such}]}`)
	h.contains("the message", h.node(wf, "").Message, "outputs.artifacts.model: /no/such does not exist")
}

// On a real cluster the directory is root's, and closed to the agent.
func TestInputReachesADirectoryOfAClaim(t *testing.T) {
	h := start(t)
	wf := h.run(workflow.Succeeded, `
  volumeClaimTemplates: [{metadata: {name: work}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}]
  templates:
  - {name: main, steps: [[{name: make, template: make}], [{name: use, template: use}]]}
  - {name: make, container: {`+h.sh(`mkdir -m 755 in`)+`, `+mountsWork+`}}
  - name: use
    inputs: {artifacts: [{name: in, path: /mnt/work/in/file, raw: {data: fleece}}]}
    container: {`+h.sh(`cat in/file`)+`, `+mountsWork+`}`)
	equal(h, "what the step saw", h.log(wf, "[1].use"), "fleece")
}

// The embedded cluster has no admission, so there this shows only that the files arrive.
func TestArtifactsPassInARestrictedNamespace(t *testing.T) {
	h := start(t)
	_, err := h.kube.CoreV1().Namespaces().Patch(h.Context(), h.namespace, types.MergePatchType,
		[]byte(`{"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}`), metav1.PatchOptions{})
	h.must(err)
	const restricted = `securityContext: {runAsUser: 1234, runAsNonRoot: true, allowPrivilegeEscalation: false,
      capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}}`
	wf := h.run(workflow.Succeeded, makeThenUse("key")+`
  - name: make`+workVolume+`
    container: {`+h.sh(`umask 077; echo fleece >key`)+`, `+mountsWork+`, `+restricted+`}
    outputs: {artifacts: [{name: key, path: /mnt/work/key}]}
  - name: use
    inputs: {artifacts: [{name: key, path: /mnt/key}]}
    container: {image: busybox, command: [cat, /mnt/key], `+restricted+`}`)
	equal(h, "what the step saw", h.log(wf, "[1].use"), "fleece\n")
}

func TestStepThatShutsDownSafelyKeepsItsArtifacts(t *testing.T) {
	h := start(t)
	h.submit(`
  templates:` + h.annotatedMain(annotations{workflow.AnnotationShutdown: workflow.ShutdownWait}) + workVolume + `
    container: {` + h.sh(`trap 'echo last >state; exit 0' TERM; echo serving; sleep 600 & wait`) + `, ` + mountsWork + `}
    outputs: {artifacts: [{name: state, path: /mnt/work/state}]}`)
	h.awaitLine("", "serving")
	h.patch(stop)
	saved := workflow.FindArtifact(h.outputs(h.awaitEnd(workflow.Failed), "").Artifacts, "state")
	equal(h, "the artifact has a key", saved != nil && saved.Key() != "", true)
}
