package cli

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane"
)

// greetsWho needs the parameter that defaultsIn supplies.
var greetsWho = manifestOf(shellSpec("echo Hello {{workflow.parameters.who}}"))

func TestRunAppliesTheDefaultsAmongItsFiles(t *testing.T) {
	t.Parallel()
	p := command(t, greetsWho+defaultsIn("workflow-controller-configmap"), "run", "--allow-unconfined", "-").start().exits(0)
	inOrder(t, p.stdout.String(), "Hello Argonauts\n")
}

func TestRunAppliesTheNamespacesDefaultsOverTheControllers(t *testing.T) {
	t.Parallel()
	files := greetsWho + defaultsIn("workflow-controller-configmap") + strings.Replace(namespaceDefaults("team", ""), "Argonauts", "crew", 1)
	p := command(t, files, "run", "--allow-unconfined", "-").start().exits(0)
	inOrder(t, p.stdout.String(), "Hello crew\n")
}

func TestSubmitAppliesTheControllersDefaults(t *testing.T) {
	t.Parallel()
	plane, err := controlplane.Start(t.Context(), controlplane.Options{Dir: t.TempDir()})
	must(t, err)
	t.Cleanup(func() { must(t, plane.Close()) })
	s := newSite(t, plane.Config(), plane.Kubeconfig(), "argo")
	file := fileWith(t, greetsWho)
	inOrder(t, s.fails("submit", file), `no parameter "who"`)

	team := &corev1.ConfigMap{}
	must(t, yaml.Unmarshal([]byte(namespaceDefaults("team", "")), team))
	_, err = s.core.ConfigMaps("argo").Create(t.Context(), team, metav1.CreateOptions{})
	must(t, err)
	inOrder(t, s.succeeds("submit", "--dry-run=server", file), "dry run")
	must(t, s.core.ConfigMaps("argo").Delete(t.Context(), "team", metav1.DeleteOptions{}))

	storeHelmConfig(t, s.core)
	inOrder(t, s.succeeds("submit", file), "/wf created")

	// With no cluster, they come from the files.
	both := fileWith(t, greetsWho+defaultsIn("workflow-controller-configmap"))
	inOrder(t, s.succeeds("submit", "--dry-run", both), "created (dry run)")
}

func storeHelmConfig(t *testing.T, core corev1client.CoreV1Interface) {
	t.Helper()
	_, err := core.ConfigMaps("argo").Create(t.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{
			Name:   "release-argo-workflows-workflow-controller-configmap",
			Labels: map[string]string{"app.kubernetes.io/part-of": "argo-workflows"},
		},
		Data: map[string]string{"config": "workflowDefaults: {spec: {arguments: {parameters: [{name: who, value: Argonauts}]}}}"},
	}, metav1.CreateOptions{})
	must(t, err)
}
