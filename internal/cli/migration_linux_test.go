package cli

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/internal/localcluster/controlplane"
	"github.com/tiphys-io/tiphys/internal/testing/clustertest"
	"github.com/tiphys-io/tiphys/workflow"
)

// An idleCluster has no controller, so what a test stores in it stays as it is.
type idleCluster struct {
	*site
	core corev1client.CoreV1Interface
}

func newIdleCluster(t *testing.T) *idleCluster {
	t.Helper()
	plane := clustertest.Start(t, controlplane.Options{})
	core, err := corev1client.NewForConfig(plane.Config())
	must(t, err)
	return &idleCluster{newSite(t, plane.Config(), plane.Kubeconfig(), "argo"), core}
}

// store takes the fields of an object that come after its kind, in flow style.
func (c *idleCluster) store(apiVersion, kind, fields string) {
	c.Helper()
	manifest, err := yaml.YAMLToJSON(fmt.Appendf(nil, "{apiVersion: %s, kind: %s, %s}", apiVersion, kind, fields))
	must(c.T, err)
	root := "/apis"
	if apiVersion == "v1" {
		root = "/api"
	}
	must(c.T, c.core.RESTClient().Post().AbsPath(root, apiVersion).NamespaceIfScoped(c.namespace, kind != workflow.ClusterTemplateKind).
		Resource(strings.ToLower(kind)+"s").SetHeader("Content-Type", "application/json").Body(manifest).Do(c.Context()).Error())
}

const argoVersion = "argoproj.io/v1alpha1"

func TestCheckReadsACluster(t *testing.T) {
	t.Parallel()
	c := newIdleCluster(t)
	const waits = "{entrypoint: a, templates: [{name: a, suspend: {}}]}"
	c.store(argoVersion, workflow.ClusterTemplateKind, "metadata: {name: shared}, spec: "+waits)
	for i := range 201 { // more than a page
		c.store(argoVersion, workflow.Kind, fmt.Sprintf("metadata: {name: sound-%d}, spec: {workflowTemplateRef: {name: shared, clusterScope: true}}", i))
	}
	inOrder(t, c.succeeds("check"), "configmap argo/workflow-controller-configmap: warning: does not exist", "0 errors and 1 warning in 201 workflows, 1 template\n")

	c.store("v1", "ConfigMap", "metadata: {name: workflow-controller-configmap}, data: {persistence: 'archive: true'}")
	c.store(argoVersion, workflow.TemplateKind, "metadata: {name: odd}, spec: {templates: 7}")
	c.store(argoVersion, workflow.CronKind, "metadata: {name: nightly}, spec: {schedules: ['@daily'], workflowSpec: {workflowTemplateRef: {name: gone}}}")
	c.store(argoVersion, workflow.Kind, "metadata: {name: pinned}, spec: "+waits+", status: {phase: Running, artifactRepositoryRef: {artifactRepository: {archiveLogs: true, oss: {bucket: b}}}}")
	c.store(argoVersion, workflow.Kind, "metadata: {name: theirs, labels: {"+workflow.LabelInstanceID+": other}}, spec: {}")
	p := c.start("check").exits(1)
	inOrder(t, p.stdout.String(),
		"configmap argo/workflow-controller-configmap: error: data: the controller would not start: key \"persistence\": set exactly one of",
		"workflowtemplate argo/odd: error: spec.templates: want a list",
		`cronworkflow argo/nightly: error: spec.workflowSpec.workflowTemplateRef.name: there is no WorkflowTemplate "gone"`,
		"workflow argo/pinned: error: status.artifactRepositoryRef")
	inOrder(t, p.stderr.String(), "4 errors and 0 warnings in 202 workflows", "skipped 1 ", "would not work: 1 workflow, 1 template, 1 cron workflow, 1 config map")
}

func TestReleasePods(t *testing.T) {
	t.Parallel()
	c := newIdleCluster(t)
	const foreign = "example.com/other"
	for name, labels := range map[string]string{"ours": "", "theirs": ", " + workflow.LabelInstanceID + ": other"} {
		c.store("v1", "Pod", fmt.Sprintf("metadata: {name: %s, labels: {%s: held%s}, finalizers: [%s, %s]}, spec: {containers: [{name: main, image: i}]}",
			name, workflow.LabelWorkflow, labels, workflow.PodFinalizer, foreign))
	}
	all := []string{workflow.OnDeleteFinalizer, foreign, workflow.ShutdownFinalizer, workflow.ArtifactGCFinalizer}
	c.store(argoVersion, workflow.Kind, "metadata: {name: held, finalizers: ["+strings.Join(all, ", ")+"]}, spec: {templates: 7}")
	held, free := []string{workflow.PodFinalizer, foreign}, []string{foreign}
	for _, step := range []struct {
		flags, says            string
		ours, theirs, workflow []string
	}{
		{"--dry-run --workflows", "1 pod and 1 workflow would be released", held, held, all},
		{"", "workflow argo/held keeps tiphys.io/on-delete and tiphys.io/shutdown", free, held, all},
		{"--workflows", "0 pods and 1 workflow released", free, held, []string{foreign, workflow.ArtifactGCFinalizer}},
		{"--artifact-gc", "Left 1 object held for another instanceID", free, held, free},
		{"--instance-id other", "pod argo/theirs released", free, free, free},
	} {
		p := c.start(strings.Fields("release-pods " + step.flags)...).exits(0)
		inOrder(t, p.stdout.String()+p.stderr.String(), step.says)
		for name, want := range map[string][]string{"ours": step.ours, "theirs": step.theirs} {
			pod, err := c.core.Pods(c.namespace).Get(t.Context(), name, metav1.GetOptions{})
			if must(t, err); !slices.Equal(pod.Finalizers, want) {
				t.Errorf("after %q, pod %s has %q", step.flags, name, pod.Finalizers)
			}
		}
		if got := c.read("held").Finalizers; !slices.Equal(got, step.workflow) {
			t.Errorf("after %q, the workflow has %q", step.flags, got)
		}
	}

	c.store(argoVersion, workflow.Kind, "metadata: {name: unarchived, finalizers: ["+workflow.ArchiveFinalizer+"]}, spec: {}")
	c.succeeds("release-pods")
	if got := c.read("unarchived").Finalizers; len(got) > 0 {
		t.Errorf("with no flag, a workflow that waits for its record keeps %q", got)
	}
}

func TestRunTakesTemplatesFromADirectory(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	for name, text := range map[string]string{
		"main.yaml":  `{apiVersion: argoproj.io/v1alpha1, kind: Workflow, metadata: {name: wf}, spec: {workflowTemplateRef: {name: local}}}`,
		"other.yaml": `{apiVersion: argoproj.io/v1alpha1, kind: Workflow, metadata: {name: other}, spec: {}}`,
		"templates.yaml": `
apiVersion: argoproj.io/v1alpha1
kind: WorkflowTemplate
metadata: {name: local, namespace: team, resourceVersion: "7"}
spec:
  entrypoint: main
  templates: [{name: main, steps: [[{name: a, templateRef: {name: shared, template: say, clusterScope: true}}]]}]
---
apiVersion: argoproj.io/v1alpha1
kind: ClusterWorkflowTemplate
metadata: {name: shared}
spec:
  templates: [{name: say, container: {image: busybox, command: [sh, -c, 'echo $WORD $0', 007], envFrom: [{secretRef: {name: words}}]}}]
---
{apiVersion: v1, kind: Secret, metadata: {name: words}, stringData: {WORD: agent}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: nothing}}`,
	} {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	first := filepath.Join(dir, "main.yaml")
	inOrder(t, command(t, "", "run", first).start().exits(1).stderr.String(), `main.yaml:1: spec.workflowTemplateRef.name: there is no WorkflowTemplate "local"`)
	inOrder(t, command(t, "", "run", dir).start().exits(1).stderr.String(), "other.yaml:1: this is a second workflow")
	inOrder(t, command(t, "", "run", "--allow-unconfined", first, dir).start().exits(0).stdout.String(), "a | agent 007\n")
}
