package e2e

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

const workVolume = `
    volumes: [{name: work, emptyDir: {}}]`

// sh returns the fields of a container that runs a script in the volume "work", where it can await a file.
func (h *harness) sh(script string) string {
	script = `await() { until [ -e "$1" ]; do sleep 0.1; done; }; ` + script
	return `image: busybox, workingDir: /mnt/work, env: [{name: WORK, value: /mnt/work}], command: [sh, -c, ` + h.quote(script) + `]`
}

const mountsWork = `volumeMounts: [{name: work, mountPath: /mnt/work}]`

func (h *harness) awaitAtRest(wf *workflow.Workflow, path string) (pod *corev1.Pod) {
	h.Helper()
	h.eventually("nothing runs in the pod", func() bool {
		pod = h.pod(wf, path)
		return !slices.ContainsFunc(pod.Status.ContainerStatuses, func(s corev1.ContainerStatus) bool { return s.State.Terminated == nil })
	})
	return pod
}

func TestSidecarServesMainAndIsStoppedAfterIt(t *testing.T) {
	h := start(t)
	wf := h.run(workflow.Succeeded, `
  templates:
  - name: main`+workVolume+`
    container: {`+h.sh(`await served; cat served`)+`, `+mountsWork+`}
    sidecars:
    - {name: tidy, mirrorVolumeMounts: true, `+h.sh(`trap 'echo leaving; exit 0' TERM; echo fleece >draft; mv draft served; sleep 600 & wait`)+`}
    - {name: stubborn, mirrorVolumeMounts: true, `+h.sh(`trap '' TERM; await never`)+`}
    podSpecPatch: '{"terminationGracePeriodSeconds": 3}'`)
	equal(h, "main's log", h.log(wf, ""), "fleece\n")
	equal(h, "the sidecar's log", h.containerLog(h.awaitAtRest(wf, ""), "tidy"), "leaving\n")
}

func TestSidecarsFailureFailsTheStep(t *testing.T) {
	h := start(t)
	wf := h.run(workflow.Failed, `
  templates:
  - name: main`+workVolume+`
    container: {`+h.sh(`await broken`)+`, `+mountsWork+`}
    sidecars: [{name: db, mirrorVolumeMounts: true, `+h.sh(`trap '' TERM; touch broken; exit 3`)+`}]`)
	equal(h, "the message", h.node(wf, "").Message, "db: Error (exit code 3)")
	equal(h, "the exit code", text(h.outputs(wf, "").ExitCode), "0")
}

// A patch adds the container as an admission webhook would: the executor does not wrap it.
func TestInjectedSidecarIsStoppedOnceTheStepHasEnded(t *testing.T) {
	h := start(t)
	wf := h.run(workflow.Succeeded, `
  templates:
  - name: main`+workVolume+`
    container: {`+h.sh(`await proxy; echo fleece >out`)+`, `+mountsWork+`}
    outputs: {artifacts: [{name: out, path: /mnt/work/out}]}
    podSpecPatch: `+h.quote(`containers: [{name: proxy, `+h.sh(`trap 'exit 0' TERM; touch proxy; sleep 600 & wait`)+`, `+mountsWork+`}]`))
	equal(h, "the number of artifacts", len(h.outputs(wf, "").Artifacts), 1)
	h.awaitAtRest(wf, "")
}

// daemonSpec uses a daemon that is ready once it has made a file, and has an exit handler.
func (h *harness) daemonSpec(annotated, daemon, client string) string {
	return `
  onExit: last
  templates:
  - {name: last, container: {image: busybox, command: ["true"]}}
  - name: main
    steps:
    - [{name: db, template: db}]
    - [{name: use, template: use, arguments: {parameters: [{name: ip, value: "{{steps.db.ip}}"}]}}]
  - name: use
    inputs: {parameters: [{name: ip}]}
    container: {image: busybox, command: [sh, -c, ` + h.quote(client) + `]}
  - name: db
    daemon: true
    metadata: {annotations: {` + annotated + `}}
    podSpecPatch: '{"terminationGracePeriodSeconds": 1}'` + workVolume + `
    container: {` + h.sh(daemon) + `, ` + mountsWork + `,
      readinessProbe: {exec: {command: [test, -e, /mnt/work/ready]}, periodSeconds: 1, timeoutSeconds: 30}}`
}

func TestDaemonIsUsedOnceReadyAndStoppedWithItsSteps(t *testing.T) {
	h := start(t)
	h.submit(h.daemonSpec("", `trap 'exit 143' TERM; echo starting; await open; touch ready; sleep 600 & wait`, "echo {{inputs.parameters.ip}}"))
	starting := h.awaitLine("[0].db", "starting")
	equal(h, "the next step, before the daemon is ready,", find(h.current(), "[1].use"), nil)
	pod := h.pod(starting, "[0].db")
	h.open(pod)

	wf := h.awaitEnd(workflow.Succeeded)
	db := h.node(wf, "[0].db")
	equal(h, "the daemon's phase", db.Phase, workflow.Succeeded)
	if db.PodIP == "" || h.log(wf, "[1].use") != db.PodIP+"\n" {
		t.Errorf("the daemon's address is %q, and the next step was given %q", db.PodIP, h.log(wf, "[1].use"))
	}
	h.awaitAtRest(wf, "[0].db")
}

func TestDaemonThatExitsHasFailed(t *testing.T) {
	h := start(t)
	wf := h.run(workflow.Failed, h.daemonSpec("", "exit 0", "true"))
	equal(h, "the daemon's phase", h.node(wf, "[0].db").Phase, workflow.Failed)
	equal(h, "the next step", find(wf, "[1].use"), nil)
}

func TestDaemonShutsDownSafelyBeforeTheExitHandler(t *testing.T) {
	h := start(t)
	wf := h.run(workflow.Succeeded, h.daemonSpec(`tiphys.io/shutdown: wait, tiphys.io/shutdown-command: '["echo", "handing over"]'`,
		`trap 'sleep 3; echo saved; exit 0' TERM; touch ready; sleep 600 & wait`, "true"))
	equal(h, "the daemon's phase", h.node(wf, "[0].db").Phase, workflow.Succeeded)
	equal(h, "the daemon's log", h.log(wf, "[0].db"), "handing over\nsaved\n")
	exit := h.pod(wf, "[0].db").Status.ContainerStatuses[0].State.Terminated
	if handler := h.pod(wf, ".onExit"); exit == nil || handler.CreationTimestamp.Before(&exit.FinishedAt) {
		t.Errorf("the exit handler began at %v, and the daemon's end is %+v", handler.CreationTimestamp, exit)
	}
}

func TestContainerSetRunsInOrderAndRetries(t *testing.T) {
	h := start(t)
	wf := h.run(workflow.Succeeded, `
  templates:
  - name: main`+workVolume+`
    containerSet:
      `+mountsWork+`
      retryStrategy: {retries: 3, duration: 10ms}
      containers:
      - {name: last, dependencies: [main], `+h.sh(`echo last >>trail`)+`}
      - {name: main, dependencies: [flaky], `+h.sh(`echo main >>trail`)+`}
      - {name: flaky, `+h.sh(`echo try >>trail; [ $(wc -l <trail) -eq 2 ]`)+`}
    outputs:
      parameters: [{name: trail, valueFrom: {path: /mnt/work/trail}}]`)
	equal(h, "the trail", parameter(h.outputs(wf, ""), "trail"), "try\ntry\nmain\nlast")
	for _, member := range []string{".flaky", ".main", ".last"} {
		equal(h, member+"'s type", h.node(wf, member).Type, workflow.NodeContainer)
		equal(h, member+"'s phase", h.node(wf, member).Phase, workflow.Succeeded)
	}
	equal(h, "the number of pods", len(h.pods()), 1)
}

func TestContainerSetEndsAtItsFirstFailure(t *testing.T) {
	h := start(t)
	wf := h.run(workflow.Failed, `
  templates:
  - name: main`+workVolume+`
    containerSet:
      `+mountsWork+`
      containers:
      - {name: long, `+h.sh(`touch begun; await never`)+`}
      - {name: bad, `+h.sh(`await begun; exit 3`)+`}
      - {name: next, dependencies: [bad], `+h.sh(`true`)+`}`)
	equal(h, "the message", h.node(wf, "").Message, "bad: Error (exit code 3)")
	equal(h, "the running member's message", h.node(wf, ".long").Message, "long: Error (exit code 143)")
	equal(h, "the dependent's phase", h.node(wf, ".next").Phase, workflow.Error)
	h.contains("the dependent's message", h.node(wf, ".next").Message, `not run, because container "bad" exited with code 3`)
}

func TestContainerSetShutsDownSafelyAfterMainHasEnded(t *testing.T) {
	h := start(t)
	h.submit(`
  templates:` + h.annotatedMain(annotations{workflow.AnnotationShutdown: workflow.ShutdownWait}) + workVolume + `
    podSpecPatch: '{"terminationGracePeriodSeconds": 1}'
    containerSet:
      ` + mountsWork + `
      containers:
      - {name: main, ` + h.sh(`true`) + `}
      - {name: db, dependencies: [main], ` + h.sh(`trap 'sleep 3; echo saved; exit 0' TERM; echo serving; sleep 600 & wait`) + `}`)
	pod := h.pod(h.await("the second member runs", func(wf *workflow.Workflow) bool {
		node := find(wf, ".db")
		return node != nil && node.Phase == workflow.Running
	}), "")
	h.eventually("it serves", func() bool { return h.containerLog(pod, "db") != "" })
	h.patch(stop)
	h.awaitEnd(workflow.Failed)
	equal(h, "the log", h.containerLog(pod, "db"), "serving\nsaved\n")
}
