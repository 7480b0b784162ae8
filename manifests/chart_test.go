package manifests

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	gocmp "github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/internal/config"
)

const chart = "helm/tiphys"

// helm runs that program with values in YAML, and returns all that it prints.
func helm(t *testing.T, values string, args ...string) ([]byte, error) {
	t.Helper()
	if _, err := exec.LookPath("helm"); err != nil {
		if os.Getenv("TIPHYS_REQUIRE_HELM") != "" {
			t.Fatal(err)
		}
		t.Skip("helm is not installed")
	}
	command := exec.CommandContext(t.Context(), "helm", append(args, "--values=-")...)
	command.Stdin = strings.NewReader(values)
	command.Env = append(os.Environ(), "KUBECONFIG="+filepath.Join(t.TempDir(), "none"))
	return command.CombinedOutput()
}

func render(t *testing.T, dir, values string) []byte {
	t.Helper()
	out, err := helm(t, values, "template", "release", dir, "--namespace=flows", "--kube-version=1.34.0")
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return out
}

// objects are keyed by kind, namespace and name. They lack what only says how they were installed, and have their rules spelt out.
func objects(t *testing.T, manifests []byte) map[string]map[string]any {
	t.Helper()
	found := map[string]map[string]any{}
	for document := range bytes.SplitSeq(manifests, []byte("\n---\n")) {
		var object unstructured.Unstructured
		var role rbacv1.Role
		if err := cmp.Or(yaml.UnmarshalStrict(document, &object.Object), yaml.Unmarshal(document, &role)); err != nil {
			t.Fatalf("%v:\n%s", err, document)
		}
		if object.Object == nil || object.GetKind() == "Namespace" {
			continue
		}
		object.SetLabels(without(object.GetLabels(), "app.kubernetes.io/instance", "app.kubernetes.io/managed-by", "app.kubernetes.io/part-of"))
		object.SetAnnotations(without(object.GetAnnotations(), "helm.sh/resource-policy"))
		if role.Rules != nil {
			object.Object["rules"] = rightsOf(role.Rules)
		}
		found[object.GetKind()+" "+object.GetNamespace()+"/"+object.GetName()] = object.Object
	}
	return found
}

func without(values map[string]string, keys ...string) map[string]string {
	maps.DeleteFunc(values, func(key, _ string) bool { return slices.Contains(keys, key) })
	if len(values) == 0 {
		return nil
	}
	return values
}

func rightsOf(rules []rbacv1.PolicyRule) []string {
	rights := sets.New[string]()
	for _, rule := range rules {
		for _, resource := range rule.Resources {
			for _, verb := range rule.Verbs {
				rights.Insert(fmt.Sprint(verb, " ", rule.APIGroups, resource, rule.ResourceNames))
			}
		}
	}
	return sets.List(rights)
}

func TestChartRendersWhatTheKustomizeTreesDo(t *testing.T) {
	const database = "database: {persistence: {archive: true}}"
	for _, test := range []struct{ values, resources, components string }{
		{"{}", "base", ""},
		{"namespaced: true", "overlays/namespaced", ""},
		{"replicas: 2", "overlays/ha", ""},
		{"rbac: {readPullSecrets: true}", "overlays/private-registry", ""},
		{"{store: {type: volume}, rbac: {cloneForCleanup: true}}", "overlays/store", "on-delete"},
		{"store: {type: volume, volume: {chown: false}, tlsSecretName: tiphys-store-tls}", "overlays/store-restricted", "store-tls"},
		{"{store: {type: s3}, replicas: 2}", "overlays/store-s3", "ha"},
		{database, "base", "database"},
		{"monitoring: {enabled: true}", "base monitoring", ""},
	} {
		t.Run(test.values, func(t *testing.T) {
			t.Parallel()
			got := objects(t, render(t, chart, test.values))
			delete(got, "ConfigMap flows/workflow-controller-configmap")
			kustomization := "namespace: flows\nresources:\n"
			for resource := range strings.FieldsSeq(test.resources) {
				kustomization += "- manifests/" + resource + "\n"
			}
			kustomization += "components:\n"
			for component := range strings.FieldsSeq(test.components) {
				kustomization += "- manifests/components/" + component + "\n"
			}
			if diff := gocmp.Diff(objects(t, kustomize(t, writeOverlay(t, kustomization))), got); diff != "" {
				t.Errorf("edit the chart's templates, or run make generate for its files (-kustomize +chart):\n%s", diff)
			}
		})
	}
}

func TestChartPassesLint(t *testing.T) {
	const everything = "{store: {type: volume}, database: {persistence: {archive: true}}, monitoring: {enabled: true}}"
	if out, err := helm(t, everything, "lint", "--strict", "--kube-version=1.34.0", chart); err != nil {
		t.Errorf("%v: %s", err, out)
	}
}

func TestChartRefusesValuesThatCannotWork(t *testing.T) {
	for values, want := range map[string]string{
		"replica: 2":                           "replica",
		"store: {type: disk}":                  "/store/type",
		"{store: {type: volume}, replicas: 2}": "is for one replica",
		"store: {tlsSecretName: s}":            "needs a store.type",
		"config: {persistence: {a: b}}":        "set it as database.persistence",
	} {
		if out, err := helm(t, values, "template", "--kube-version=1.34.0", chart); err == nil || !bytes.Contains(out, []byte(want)) {
			t.Errorf("%s: want an error with %q, got %v: %.300s", values, want, err, out)
		}
	}
}

func TestChartWritesAConfigMapThatTheControllerReads(t *testing.T) {
	out := render(t, chart, `
config: {instanceID: blue, parallelism: 2000000, namespaceParallelism: "  # text\n5",
  workflowDefaults: {metadata: {labels: {step: "{{workflow.name}}"}}}}
database: {persistence: {archive: true, postgresql: {host: db, database: argo,
  userNameSecret: {name: db, key: user}, passwordSecret: {name: db, key: password}}}}`)
	got, findings, err := config.Parse(objectOf[corev1.ConfigMap](t, out, "ConfigMap").Data)
	if err != nil || findings != nil {
		t.Fatal(err, findings)
	}
	if got.InstanceID != "blue" || got.Parallelism != 2000000 || got.WorkflowDefaults.Labels["step"] != "{{workflow.name}}" ||
		!got.Persistence.Archive {
		t.Errorf("got %+v", got)
	}
	if !bytes.Contains(out, []byte("tiphys.io/instanceID: blue")) {
		t.Error("a change of instanceID would not restart the controller")
	}
}

func TestUninstallKeepsWhatHoldsData(t *testing.T) {
	for document := range bytes.SplitSeq(render(t, chart, "store: {type: volume}"), []byte("\n---\n")) {
		holdsData := bytes.Contains(document, []byte("\nkind: CustomResourceDefinition\n")) ||
			bytes.Contains(document, []byte("\nkind: PersistentVolumeClaim\n"))
		if holdsData != bytes.Contains(document, []byte("helm.sh/resource-policy: keep")) {
			t.Errorf("holds data: %t\n%.300s", holdsData, document)
		}
	}
}

func TestValuesForArgosChartAddOnlyWhatBaseHas(t *testing.T) {
	// This chart has what those values use of Argo's.
	dir := t.TempDir()
	err := os.CopyFS(dir, fstest.MapFS{
		"Chart.yaml":  {Data: []byte("{apiVersion: v2, name: stand-in, version: 1.0.0}")},
		"values.yaml": {Data: []byte("{singleNamespace: false, crds: {install: true}}")},
		"templates/all.yaml": {Data: []byte(`{{ define "argo-workflows.controller.fullname" }}argo{{ end }}
{{ define "argo-workflows.controllerServiceAccountName" }}argo{{ end }}{{ define "argo-workflows.namespace" }}flows{{ end }}
{{ range .Values.extraObjects }}
---
{{ tpl . $ }}{{ end }}`)},
	})
	values, readErr := os.ReadFile("helm/argo-workflows-values.yaml")
	if err := cmp.Or(err, readErr); err != nil {
		t.Fatal(err)
	}
	base := objects(t, kustomize(t, "base"))
	for extra, role := range map[string]string{"": "ClusterRole /argo-tiphys", "singleNamespace: true": "Role flows/argo-tiphys"} {
		got := objects(t, render(t, dir, string(values)+extra))
		const crd = "CustomResourceDefinition /workflowsegments.tiphys.io"
		if diff := gocmp.Diff(base[crd], got[crd]); diff != "" {
			t.Error(diff)
		}
		for theirs, ours := range map[string]string{
			role: "ClusterRole /tiphys-workflows", "Role flows/argo-tiphys-own": "Role tiphys/tiphys-controller",
		} {
			if rights, _ := got[theirs]["rules"].([]string); rights == nil || !sets.New(base[ours]["rules"].([]string)...).HasAll(rights...) {
				t.Errorf("%s has %q", theirs, rights)
			}
		}
	}
}
