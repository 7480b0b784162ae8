package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/internal/kube/podexec"
	"github.com/tiphys-io/tiphys/internal/localcluster/sandbox"
	"github.com/tiphys-io/tiphys/workflow"
)

// needsNamespaces skips a test where steps are plain processes of this machine.
func needsNamespaces(t *testing.T) {
	t.Helper()
	if kubeconfig() == "" && (os.Getenv("TIPHYS_E2E_UNCONFINED") == "1" || sandbox.Check() != nil) {
		t.Skip("needs Kubernetes, or a local node with namespaces")
	}
}

// needsUsers skips a test where all containers are one user, as on a local node that is not root's.
func needsUsers(t *testing.T) {
	t.Helper()
	needsNamespaces(t)
	if kubeconfig() == "" && os.Geteuid() != 0 {
		t.Skip("needs Kubernetes, or a local node that runs as root")
	}
}

// execIn runs a shell command in a pod's main container.
func (h *harness) execIn(pod *corev1.Pod, script string) {
	h.Helper()
	client, err := podexec.New(config)
	h.must(err)
	result, err := client.Run(h.Context(), h.namespace, pod.Name, workflow.MainContainer, []string{"sh", "-c", script}, "")
	h.must(err)
	equal(h, "the errors of "+script, result.Stderr, "")
}

func TestPlainStepIsOneContainerAndNotTheFirstProcess(t *testing.T) {
	h := start(t)
	wf := h.run(workflow.Failed, `
  templates:
  - name: main
    container: {image: busybox, command: [sh, -c, 'sleep 600 & kill $(cut -d" " -f4 /proc/self/stat); sleep 60']}`)
	equal(h, "the message", h.node(wf, "").Message, "main: Error (exit code 143)")
	spec := h.pod(wf, "").Spec
	equal(h, "the containers", len(spec.InitContainers)+len(spec.Containers), 1)
	equal(h, "it shares a process namespace", spec.ShareProcessNamespace != nil && *spec.ShareProcessNamespace, true)
}

func TestStepSeesNothingOfAnAddedContainer(t *testing.T) {
	needsNamespaces(t)
	h := start(t)
	wf := h.run(workflow.Succeeded, `
  podSpecPatch: 'containers: [{name: proxy, image: busybox, command: [sleep, "600"], env: [{name: PROXY_KEY, value: k}]}]'
  templates:
  - name: main
    container: {image: busybox, command: [sh, -c, 'sleep 1; cat /proc/[0-9]*/environ 2>/dev/null | grep -c PROXY_KE[Y]; true']}`)
	equal(h, "the processes with the key", h.log(wf, ""), "0\n")
	equal(h, "shareProcessNamespace", h.pod(wf, "").Spec.ShareProcessNamespace, nil)
}

func TestScriptFindsArgosEnvironment(t *testing.T) {
	h := start(t)
	wf := h.run(workflow.Succeeded, `
  templates:
  - name: main
    script:
      image: busybox
      command: [sh, -e]
      source: |
        cp "$0" "$0.sh"
        test -x "$0"
        echo "$ARGO_WORKFLOW_NAME $ARGO_NODE_ID $ARGO_CONTAINER_NAME ${0##*/}" '$$ $(HOME)'`)
	equal(h, "the log", h.log(wf, ""), "wf wf main script $$ $(HOME)\n")
	pod := h.pod(wf, "")
	equal(h, "the init containers", len(pod.Spec.InitContainers), 0)
	equal(h, "the source is in an annotation", strings.Contains(fmt.Sprint(pod.Annotations), "test -x"), false)
}

func TestStepReportsItsProgress(t *testing.T) {
	h := start(t)
	h.submit(`
  templates:
  - {name: main, dag: {tasks: [{name: row, template: row}]}}
  - name: row
    container:
      image: busybox
      command: [sh, -c, 'echo 50/100 >$ARGO_PROGRESS_FILE; until [ -e /var/run/argo/done ]; do sleep 0.1; done']`)
	wf := h.await("it shows the figure", func(wf *workflow.Workflow) bool { return wf.Status.Progress == "50/100" })
	equal(h, "the step's progress", h.node(wf, ".row").Progress, "50/100")
	h.execIn(h.pod(wf, ".row"), "touch /var/run/argo/done")
	equal(h, "the progress at the end", h.node(h.awaitEnd(workflow.Succeeded), "").Progress, "100/100")
}

// The script builds the variable's name, so that nothing in the template shows its use, as with a program in an image.
func TestProgressOfAProgramInAnImage(t *testing.T) {
	h := start(t)
	const write = `eval file=\$ARGO_PROGRESS_"FILE"; echo 3/4 >$file`
	h.submit(`
  templates:
  - name: main
    dag: {tasks: [{name: annotated, template: annotated}, {name: silent, template: silent}]}
  - name: annotated
    metadata: {annotations: {workflows.argoproj.io/progress: 0/4}}
    container: {image: busybox, command: [sh, -c, '` + write + `; until [ -e /var/run/argo/done ]; do sleep 0.1; done']}
  - name: silent
    container: {image: busybox, command: [sh, -c, '` + write + `; exit 1']}
    outputs: {parameters: [{name: out, valueFrom: {path: /tmp/out, default: ""}}]}`)
	wf := h.await("both show their figures", func(wf *workflow.Workflow) bool { return wf.Status.Progress == "6/8" })
	h.execIn(h.pod(wf, ".annotated"), "touch /var/run/argo/done")
	equal(h, "the progress at the end", h.awaitEnd(workflow.Failed).Status.Progress, "7/8")
}

func TestStepPausesForDebugging(t *testing.T) {
	h := start(t)
	h.submit(`
  templates:
  - name: main
    container:
      image: busybox
      command: [echo, ran]
      env: [{name: ARGO_DEBUG_PAUSE_BEFORE, value: "true"}, {name: ARGO_DEBUG_PAUSE_AFTER, value: "true"}]`)
	wf := h.await("the step runs", func(wf *workflow.Workflow) bool { return find(wf, "") != nil && find(wf, "").Phase == workflow.Running })
	for _, marker := range []string{"before", "after"} {
		h.eventually("it is paused "+marker, func() bool { return strings.Contains(h.log(wf, ""), "/ctr/main/"+marker+" exists") })
		equal(h, "it has run", strings.Contains(h.log(wf, ""), "\nran\n"), marker == "after")
		h.execIn(h.pod(wf, ""), "touch /var/run/argo/ctr/main/"+marker)
	}
	h.awaitEnd(workflow.Succeeded)
}

func TestInputsBelongToTheStepsUser(t *testing.T) {
	needsUsers(t)
	h := start(t)
	const look = `command: [sh, -ec, 'stat -c "%u %a" /mnt/tree/key /mnt/tree/open; cat /mnt/tree/key; touch /mnt/tree/new']`
	wf := h.run(workflow.Succeeded, `
  templates:
  - name: main
    steps:
    - [{name: make, template: make}]
    - - {name: root, template: root, arguments: &tree {artifacts: [{name: tree, from: "{{steps.make.outputs.artifacts.tree}}"}]}}
      - {name: user, template: user, arguments: *tree}
  - name: make
    container: {image: busybox, command: [sh, -c, 'mkdir /tmp/tree; cd /tmp/tree; echo k >key; chmod 600 key; touch open']}
    outputs: {artifacts: [{name: tree, path: /tmp/tree}]}
  - name: root
    inputs: &inputs {artifacts: [{name: tree, path: /mnt/tree}]}
    container: {image: busybox, securityContext: {capabilities: {drop: [ALL]}}, `+look+`}
  - name: user
    inputs: *inputs
    container: {image: busybox, securityContext: {runAsUser: 1234}, `+look+`}`)
	equal(h, "what root saw", h.log(wf, "[1].root"), "0 600\n0 666\nk\n")
	equal(h, "what the user saw", h.log(wf, "[1].user"), "1234 600\n1234 666\nk\n")
}

func TestInputsAreOnARootOwnedClaimBeforeAnyContainerStarts(t *testing.T) {
	needsUsers(t)
	h := start(t)
	const user = `image: busybox, securityContext: {runAsUser: 1234}`
	wf := h.run(workflow.Succeeded, `
  volumeClaimTemplates: [{metadata: {name: work}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}]
  templates:
  - {name: main, steps: [[{name: close, template: close}], [{name: use, template: use}]]}
  - {name: close, container: {image: busybox, command: [sh, -c, 'chown 0:0 /mnt/work; chmod 755 /mnt/work'], `+mountsWork+`}}
  - name: use
    inputs: {artifacts: [{name: in, path: /mnt/work/new/file, raw: {data: fleece}}]}
    initContainers: [{name: look, `+user+`, command: [cat, /mnt/work/new/file], `+mountsWork+`}]
    containerSet:
      `+mountsWork+`
      containers:
      - {name: first, `+user+`, command: [cat, /mnt/work/new/file]}
      - {name: main, `+user+`, command: [sh, -c, 'touch /mnt/work/own 2>/dev/null || echo closed'], dependencies: [first]}`)
	pod := h.pod(wf, "[1].use")
	equal(h, "the logs", h.containerLog(pod, "look")+" "+h.containerLog(pod, "first")+" "+h.containerLog(pod, "main"), "fleece fleece closed\n")
}

func TestOurContainersFitTheNamespace(t *testing.T) {
	if kubeconfig() == "" {
		t.Skip("the embedded cluster has no admission control")
	}
	amounts := func(cpu, memory string) corev1.ResourceList {
		return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse(memory)}
	}
	meta := metav1.ObjectMeta{Name: "policy"}
	for name, restrict := range map[string]func(h *harness){
		"LimitRange": func(h *harness) {
			_, err := h.kube.CoreV1().LimitRanges(h.namespace).Create(h.Context(), &corev1.LimitRange{
				ObjectMeta: meta,
				Spec: corev1.LimitRangeSpec{Limits: []corev1.LimitRangeItem{{
					Type: corev1.LimitTypeContainer, Min: amounts("50m", "64Mi"), Max: amounts("200m", "128Mi"),
					MaxLimitRequestRatio: amounts("2", "2"),
				}}},
			}, metav1.CreateOptions{})
			h.must(err)
		},
		"ResourceQuota": func(h *harness) {
			quotas := h.kube.CoreV1().ResourceQuotas(h.namespace)
			hard := corev1.ResourceList{corev1.ResourceLimitsMemory: resource.MustParse("8Gi")}
			_, err := quotas.Create(h.Context(), &corev1.ResourceQuota{ObjectMeta: meta, Spec: corev1.ResourceQuotaSpec{Hard: hard}}, metav1.CreateOptions{})
			h.must(err)
			h.eventually("the quota is in force", func() bool {
				quota, err := quotas.Get(h.Context(), meta.Name, metav1.GetOptions{})
				return err == nil && len(quota.Status.Used) > 0
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := start(t)
			restrict(h)
			h.run(workflow.Succeeded, `
  templates:
  - name: main
    steps:
    - - {name: burstable, template: copy, arguments: {parameters: [{name: memory, value: 64Mi}]}}
      - {name: guaranteed, template: copy, arguments: {parameters: [{name: memory, value: 128Mi}]}}
  - name: copy
    inputs: {parameters: [{name: memory}], artifacts: [{name: in, path: /mnt/in, raw: {data: fleece}}]}
    podSpecPatch: |
      containers: [{name: main, resources: {limits: {cpu: 100m, memory: 128Mi}, requests: {cpu: 100m, memory: "{{inputs.parameters.memory}}"}}}]
    container: {image: busybox, command: [cp, /mnt/in, /tmp/out]}
    outputs: {artifacts: [{name: out, path: /tmp/out}], parameters: [{name: out, valueFrom: {path: /tmp/out}}]}`)
		})
	}
}
