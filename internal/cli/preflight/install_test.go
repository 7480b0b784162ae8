package preflight

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"
	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/internal/cli/manifestfile"
	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane"
	"github.com/tiphys-io/tiphys/internal/testing/clustertest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expect(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

func deployment(version, metadata, container string) string {
	return "{apiVersion: " + version + ", kind: Deployment, metadata: {" + metadata + "}, spec: {template: {spec: {containers: [" +
		"{name: controller, image: 'quay.io/argoproj/workflow-controller:v4.1.2', command: [workflow-controller], " + container + "}]}}}}\n"
}

// run runs a plan's commands with a kubectl that only prints them, and returns that and what they would apply.
func run(t *testing.T, plan *Plan, kubectlFlags ...string) (calls, applied string) {
	commands, err := plan.Commands(kubectlFlags...)
	must(t, err)
	dir := t.TempDir()
	must(t, os.CopyFS(filepath.Join(dir, "manifests"), os.DirFS("../../../manifests")))
	shell := exec.CommandContext(t.Context(), "sh", "-ec", `kubectl() { printf '%s|' "$@"; echo; }`+"\n"+commands)
	shell.Dir = dir
	output, err := shell.Output()
	must(t, err)
	_, overlay, _ := strings.Cut(string(output), "apply|-k|")
	overlay, _, _ = strings.Cut(overlay, "|")
	objects, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(filesys.MakeFsOnDisk(), filepath.Join(dir, overlay))
	must(t, err)
	manifest, err := objects.AsYaml()
	must(t, err)
	return string(output), string(manifest)
}

func TestClusterWithArgosChart(t *testing.T) {
	config := clustertest.WithDeployments(t, clustertest.Start(t, controlplane.Options{}).Config())
	namespace := clustertest.Namespace(t, config)
	core, err := corev1client.NewForConfig(config)
	must(t, err)
	store := func(api, resource, manifest string) {
		body, err := yaml.YAMLToJSON([]byte(manifest))
		must(t, err)
		must(t, core.RESTClient().Post().AbsPath(api).Namespace(namespace).Resource(resource).
			SetHeader("Content-Type", "application/json").Body(body).Do(t.Context()).Error())
	}
	check := func(options Options) (Summary, string, error) {
		var found strings.Builder
		summary, err := Cluster(t.Context(), config, "", options, func(f Finding) { found.WriteString(f.String() + "\n") })
		return summary, found.String(), err
	}

	store("/api/v1", "configmaps", configMap("ci-workflow-controller-configmap", "config: 'workflowRestrictions: {templateReferencing: Strict}'"))
	_, found, err := check(Options{Namespace: namespace})
	must(t, err)
	expect(t, found, "error: the controller would not start", "--configmap=ci-workflow-controller-configmap")

	store("/apis/argoproj.io/v1alpha1", "workflows", strings.Replace(object("Workflow", "", sound, ""), ", status: {}", "", 1))
	store("/apis/"+clustertest.DeploymentVersion, "deployments", deployment(clustertest.DeploymentVersion,
		"name: ci-workflow-controller, labels: {app.kubernetes.io/managed-by: Helm}", `
  args: [--configmap, ci-workflow-controller-configmap, --executor-image, argoexec, --gloglevel, "0", --namespaced, --novel],
  env: [
    {name: ARGO_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}, {name: LEADER_ELECTION_DISABLE, value: "true"},
    {name: ARGO_ARTIFACT_GC_ENABLED, value: "false"},
    {name: ARGO_QPS, value: "50"}, {name: DEFAULT_REQUEUE_TIME, value: 2s}, {name: TRANSIENT_ERROR_PATTERN, value: "it's $(gone)\nEOF\n|$"}]`))
	summary, found, err := check(Options{Waived: []string{"persistence"}})
	must(t, err)
	expect(t, found, "error: has no workflowTemplateRef", "ignores the flag --executor-image", "ignores the flag --gloglevel",
		"ignores the flag --novel", "ignores the variable DEFAULT_REQUEUE_TIME", "ignores the variable LEADER_ELECTION_DISABLE")
	if lines := strings.Count(found, "\n"); lines != 6 {
		t.Errorf("made %d findings:\n%s", lines, found)
	}
	calls, applied := run(t, summary.Plan, "--context=it's $HOME")
	expect(t, calls, "--context=it's $HOME|-n|"+namespace+"|scale|deployment|ci-workflow-controller|--replicas=0|")
	expect(t, applied, "name: tiphys-controller\n  namespace: "+namespace+"\nspec:", "- --configmap=ci-workflow-controller-configmap\n",
		"- --namespaced\n", "- --qps=50\n", "- --waive-config-keys=persistence\n", "name: TRANSIENT_ERROR_PATTERN", "name: ARGO_ARTIFACT_GC_ENABLED", "it's $$(gone)")

	store("/apis/"+clustertest.DeploymentVersion, "deployments", deployment(clustertest.DeploymentVersion, "name: second", "args: []"))
	if _, _, err = check(Options{}); err == nil || !strings.Contains(err.Error(), "--deployment") {
		t.Errorf("with two Deployments: %v", err)
	}
	summary, found, err = check(Options{Deployment: "second"})
	must(t, err)
	expect(t, summary.Plan.Deployment.Name+found, "second", "/ci-workflow-controller: warning: not checked")
}

func TestFilesWithArgosDeployment(t *testing.T) {
	check := func(container string) (Summary, string) {
		documents, _ := manifestfile.Read(strings.NewReader(deployment("apps/v1", "name: workflow-controller", container)), "-")
		var found string
		summary, err := Files(documents, Options{}, func(f Finding) { found += f.String() })
		must(t, err)
		return summary, found
	}
	summary, found := check("env: [{name: LEADER_ELECTION_IDENTITY, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]")
	calls, _ := run(t, summary.Plan)
	expect(t, calls, "apply|-k|manifests/overlays/in-place|", "-n|argo|scale|deployment|workflow-controller|")
	if found != "" {
		t.Errorf("found %s", found)
	}
	for container, want := range map[string]string{
		"env: [{name: ARGO_CONFIGMAP, valueFrom: {secretKeyRef: {name: s, key: k}}}]": "error: the value of --configmap cannot be read",
		"envFrom: [{secretRef: {name: s}}]":                                           "warning: not checked: the variables from the Secret s",
	} {
		_, found := check(container)
		expect(t, found, want)
	}
}

func TestReleaseOfArgosChartGetsOneHelmCommand(t *testing.T) {
	documents, _ := manifestfile.Read(strings.NewReader(deployment("apps/v1", `name: ci-workflow-controller, namespace: flows,
  labels: {helm.sh/chart: argo-workflows-1.0.18}, annotations: {meta.helm.sh/release-name: ci, meta.helm.sh/release-namespace: ops}`, `
  args: [--configmap, ci, --executor-image, argoexec, --gloglevel, "0", --cron-workflow-workers, "8"],
  env: [{name: LEADER_ELECTION_DISABLE, value: "true"}, {name: DEFAULT_REQUEUE_TIME, value: 2s}]`)+"---\n"+
		configMap("ci", "metricsConfig: 'port: 8080'")), "-")
	var found []string
	summary, err := Files(documents, Options{}, func(f Finding) { found = append(found, f.String()) })
	must(t, err)
	if len(found) != 1 || !strings.Contains(found[0], "warning: Tiphys ignores the variable DEFAULT_REQUEUE_TIME") {
		t.Errorf("found %q", found)
	}
	commands, err := summary.Plan.Commands("--context=it's $HOME")
	must(t, err)
	calls, err := exec.CommandContext(t.Context(), "sh", "-ec", `helm() { printf '%s|' "$@"; }`+"\n"+commands).Output()
	must(t, err)
	const want = "--kube-context=it's $HOME|-n|ops|upgrade|ci|argo/argo-workflows|--version|1.0.18|--reuse-values|--set-string|" +
		"controller.image.registry=,controller.image.repository=tiphys-controller,controller.image.tag=dev|"
	if string(calls) != want {
		t.Errorf("ran %s", calls)
	}
}

func TestChartsConfigMapIsFoundAmongFilesWithNoDeployment(t *testing.T) {
	documents, _ := manifestfile.Read(strings.NewReader(configMap("ci-workflow-controller-configmap", "parallelism: many")), "-")
	var found string
	_, err := Files(documents, Options{}, func(f Finding) { found += f.String() })
	must(t, err)
	expect(t, found, `the controller would not start: key "parallelism"`)
}
