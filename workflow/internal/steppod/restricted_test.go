package steppod

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/testing/podsecuritytest"
	"github.com/tiphys-io/tiphys/workflow"
)

func TestPodIsRestrictedIfTheStepsOwnContainersAre(t *testing.T) {
	const (
		own    = "allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}"
		shared = "runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}"
	)
	for where, security := range map[string]struct{ pod, container string }{
		"on the pod":        {shared, own},
		"on each container": {"", own + ", " + shared},
	} {
		fields := "image: i, command: [c], securityContext: {" + security.container + "}"
		for kind, test := range map[string]struct{ template, order string }{
			"script":    {"script: {source: s, " + fields + "}", "[init] [main]"},
			"outputs":   {"container: {" + fields + "}\noutputs: {parameters: [{name: p, valueFrom: {path: /p}}]}", "[] [tiphys-report main]"},
			"shutdown":  {"container: {" + fields + "}\nmetadata: {annotations: {tiphys.io/shutdown: wait}}", "[init] [main]"},
			"set":       {"containerSet: {containers: [{name: main, " + fields + "}, {name: b, dependencies: [main], " + fields + "}]}", "[init] [main b]"},
			"artifacts": {"container: {" + fields + "}\nsidecars: [{name: db, " + fields + "}]", "[tiphys-load] [main wait db]"},
			"resource":  {"resource: {action: get, flags: [pods]}", "[] [main]"},
			"http":      {"http: {url: u, headers: [{name: A, valueFrom: {secretKeyRef: {name: keys, key: id}}}]}", "[] [main tiphys-report]"},
		} {
			r := request(t, "securityContext: {"+security.pod+"}", test.template)
			if kind == "artifacts" {
				all := everything(t, plain)
				r.Inputs, r.Outputs, r.Logs = all.Inputs, all.Outputs, all.Logs
			}
			pod := build(t, r)
			same(t, kind+" containers", order(pod), test.order)
			same(t, kind+" with security "+where, podsecuritytest.Violations(t, &pod.ObjectMeta, &pod.Spec), "")
		}
	}
}

func TestPatchReachesNothingButTheSpec(t *testing.T) {
	pod := build(t, request(t, `{podMetadata: {labels: {tiphys.io/pod-gc: "1", tiphys.io/detached: shutdown}},
		podSpecPatch: '{metadata: {name: x, namespace: other, finalizers: [], ownerReferences: [], labels: {tiphys.io/workflow-uid: other}}, restartPolicy: Always}'}`, plain))
	same(t, "name", pod.Namespace+"/"+pod.Name, "ns/wf-a-1")
	same(t, "finalizers", pod.Finalizers, []string{workflow.PodFinalizer})
	same(t, "owner", string(pod.OwnerReferences[0].UID), "uid")
	same(t, "labels", pod.Labels, map[string]string{workflow.LabelWorkflow: "wf", workflow.LabelWorkflowUID: "uid", workflow.LabelCompleted: "false"})
	same(t, "restart policy", pod.Spec.RestartPolicy, corev1.RestartPolicyNever)
}
