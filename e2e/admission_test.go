package e2e

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tiphys-io/tiphys/workflow"
)

// installPolicy applies an admission policy to the pods of the test's namespace, or skips the test if the cluster has no such kind.
func (h *harness) installPolicy(kind, policy, binding string) {
	h.Helper()
	mapping, err := kindMapper().RESTMapping(schema.GroupKind{Group: "admissionregistration.k8s.io", Kind: kind})
	if err != nil {
		h.Skipf("the cluster has no %s: %v", kind, err)
	}
	head := "apiVersion: " + mapping.GroupVersionKind.GroupVersion().String() + "\nmetadata: {name: " + h.namespace + "}\nkind: " + kind
	h.createObjects(head + `
spec:
  matchConstraints:
    namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: ` + h.namespace + `}}
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]` + policy + `
---
` + head + `Binding
spec: {policyName: ` + h.namespace + `, ` + binding + `}`)
}

// tryRootPod returns what admission makes of a pod with an init container that asks to be root.
func (h *harness) tryRootPod() (*corev1.Pod, error) {
	return h.kube.CoreV1().Pods(h.namespace).Create(h.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "probe"},
		Spec: corev1.PodSpec{
			InitContainers: []corev1.Container{{Name: "root", Image: "busybox", SecurityContext: &corev1.SecurityContext{RunAsUser: new(int64(0))}}},
			Containers:     []corev1.Container{{Name: "probe", Image: "busybox"}},
		},
	}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
}

func TestStepSharesNoProcessesWithAnInjectedSidecar(t *testing.T) {
	h := start(t)
	h.installPolicy("MutatingAdmissionPolicy", `
  reinvocationPolicy: Never
  mutations:
  - patchType: JSONPatch
    jsonPatch:
      expression: >-
        [JSONPatch{op: "add", path: "/spec/containers/-", value: Object.spec.containers{
          name: "proxy", image: "busybox", imagePullPolicy: "IfNotPresent", command: ["sleep", "600"]}}]`, "")
	h.eventually("the policy is in force", func() bool {
		pod, err := h.tryRootPod()
		return err == nil && len(pod.Spec.Containers) == 2
	})
	wf := h.run(workflow.Succeeded, `
  templates:
  - {name: main, container: {image: busybox, command: [sh, -c, 'cut -d" " -f4 /proc/self/stat; true']}}`)
	pod := h.pod(wf, "")
	equal(h, "the containers", len(pod.Spec.Containers), 2)
	equal(h, "shareProcessNamespace", pod.Spec.ShareProcessNamespace, nil)
	equal(h, "the command is PID 1", h.log(wf, "") == "1\n", false)
}

func TestInputsArriveWhereAPolicyForbidsRoot(t *testing.T) {
	h := start(t)
	h.installPolicy("ValidatingAdmissionPolicy", `
  validations:
  - expression: object.spec.?initContainers.orValue([]).all(c, c.?securityContext.?runAsUser.orValue(1) != 0)
    message: runAsUser must not be 0`, "validationActions: [Deny]")
	h.eventually("the policy is in force", func() bool {
		_, err := h.tryRootPod()
		return err != nil && strings.Contains(err.Error(), "must not be 0")
	})
	wf := h.run(workflow.Succeeded, `
  templates:
  - name: main
    inputs: {artifacts: [{name: in, path: /mnt/in, raw: {data: fleece}}]}
    container: {image: busybox, command: [cat, /mnt/in]}`)
	equal(h, "what the step saw", h.log(wf, ""), "fleece")
}
