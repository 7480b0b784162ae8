package controlplane_test

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

const kubectlObjects = `
apiVersion: v1
kind: List
items:
  - apiVersion: argoproj.io/v1alpha1
    kind: Workflow
    metadata: {name: hello}
    spec: {entrypoint: main}
    status: {phase: Succeeded, progress: 1/1}
  - apiVersion: v1
    kind: Pod
    metadata: {name: step}
    spec:
      containers:
        - name: main
          image: busybox
          readinessProbe: {tcpSocket: {port: 80}}
          resources: {limits: {cpu: 100m}}
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {key: one}}
  - {apiVersion: v1, kind: Secret, metadata: {name: token}, stringData: {key: one}}
  - {apiVersion: v1, kind: ServiceAccount, metadata: {name: runner}}
  - apiVersion: v1
    kind: PersistentVolumeClaim
    metadata: {name: work}
    spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
  - {apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: leader}, spec: {holderIdentity: me}}
  - {apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: budget}, spec: {minAvailable: 50%}}
`

func TestStockKubectlWorks(t *testing.T) {
	if _, err := exec.LookPath("kubectl"); err != nil {
		t.Skip("kubectl is not installed")
	}
	f := newFixture(t)
	flags := []string{"--kubeconfig", shared.Kubeconfig(), "--cache-dir", t.TempDir(), "--namespace", f.namespace}
	changed := strings.ReplaceAll(kubectlObjects, "key: one", "key: two")
	for _, step := range []struct {
		args, stdin, want string
		fails             bool
	}{
		{args: "create --save-config -f -", stdin: kubectlObjects, want: `workflow.argoproj.io/hello created`},
		{args: "apply -f -", stdin: changed, want: `configmap/settings configured`},
		{args: "apply --server-side -f -", stdin: changed, want: `pod/step serverside-applied`},
		{args: "create -f -", stdin: "apiVersion: v1\nkind: ConfigMap\ndta: {}", want: `unknown field "dta"`, fails: true},
		{args: "get wf", want: `NAME +STATUS +PROGRESS +AGE +SUSPENDED +SPEC.SUSPEND +MESSAGE\nhello +Succeeded +1/1`},
		{args: "get pods", want: `NAME +READY +STATUS +RESTARTS +AGE\nstep +0/1 +Pending +0`},
		{args: "get cm,secrets,sa,pvc,leases,pdb,ev,wftmpl,cwft,cwf", want: `(?s)token +Opaque +1.*work +Bound +1Gi.*leader +me.*budget +50%`},
		{args: "describe pod step", want: `Image: +busybox`},
		{args: "describe wf hello", want: `Entrypoint: +main`},
		{args: "explain pod.spec.activeDeadlineSeconds", want: `duration in seconds`},
		{args: "logs step --tail 2", want: `step/main tail=2`},
		{args: "wait wf/hello --for jsonpath={.status.phase}=Succeeded", want: `condition met`},
		{args: "delete -f -", stdin: kubectlObjects, want: `pod "step" deleted`},
	} {
		cmd := exec.CommandContext(f.ctx, "kubectl", append(strings.Fields(step.args), flags...)...)
		cmd.Stdin = strings.NewReader(step.stdin)
		out, err := cmd.CombinedOutput()
		if (err != nil) != step.fails || !regexp.MustCompile(step.want).Match(out) || strings.Contains(strings.ToLower(string(out)), "warning") {
			t.Errorf("kubectl %s: %v\n%s\nwant %s", step.args, err, out, step.want)
		}
	}
}
