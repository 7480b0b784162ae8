package argoinstall

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func TestReadFindsTheConfigMapTheScopeAndTheElection(t *testing.T) {
	const argo = "image: quay.io/argoproj/workflow-controller:v4.1.2, "
	configMaps := func(name string) (map[string]string, bool) {
		return map[string]string{"ARGO_CONFIGMAP": "from-map", "LEADER_ELECTION_DISABLE": "true"}, name == "settings"
	}
	for container, want := range map[string]string{
		argo: "home/workflow-controller-configmap all elects",
		"image: mirror/copy@sha256:0, command: [/bin/workflow-controller]":              "home/workflow-controller-configmap all elects",
		argo + "args: [--namespaced, --configmap, chart, --gloglevel, '0']":             "home/chart home elects",
		argo + "args: [--namespaced=false, --managed-namespace=team]":                   "home/workflow-controller-configmap all elects",
		argo + "args: [--namespaced, --managed-namespace, team, '-n', other]":           "other/workflow-controller-configmap team elects",
		argo + "args: [--configmap=flag], env: [{name: ARGO_CONFIGMAP, value: env}]":    "home/flag all elects",
		argo + "env: [{name: ARGO_NAMESPACED, value: 'true'}]":                          "home/workflow-controller-configmap home elects",
		argo + "args: ['--configmap=$(A)-$$(A)'], env: [{name: A, value: a}]":           "home/a-$(A) all elects",
		argo + "envFrom: [{configMapRef: {name: settings}}]":                            "home/from-map all alone",
		argo + "envFrom: [{secretRef: {name: s}}]":                                      "home/workflow-controller-configmap all alone",
		"image: i, command: [sh, -c, 'exec workflow-controller --configmap \"shell\"']": "home/shell all elects",

		argo + "args: [--namespaced], env: [{name: ARGO_MANAGED_NAMESPACE, valueFrom: {secretKeyRef: {name: s, key: k}}}]": "" +
			"home/workflow-controller-configmap all elects",

		"image: quay.io/argoproj/argocli, args: [server]":               "",
		"image: tiphys-controller:dev, command: [workflow-controller]":  "",
		"image: team/workflow-controller, args: [--agent-image=agent]":  "",
		"image: busybox, command: [echo, workflow-controller, is, far]": "",
	} {
		var spec corev1.PodSpec
		if err := yaml.UnmarshalStrict([]byte("containers: [{image: proxy}, {"+container+"}]"), &spec); err != nil {
			t.Fatal(container, err)
		}
		var got string
		if install := Read("home", &spec, configMaps); install != nil {
			managed := install.Scope(nil).Namespace
			if managed == "" {
				managed = "all"
			}
			election := map[bool]string{true: "elects", false: "alone"}[install.Elects()]
			got = fmt.Sprintf("%s/%s %s %s", install.Home(), install.ConfigMap(), managed, election)
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", container, got, want)
		}
	}
}

func TestScopeIsReadFromEitherFormOfTheConfigMap(t *testing.T) {
	for _, data := range []map[string]string{
		{"config": "instanceID: 7\nnamespace: team\nparallelism: many"},
		{"instanceID": "7", "namespace": "team\n", "parallelism": "many"},
	} {
		if got := ScopeOf(data); got != (Scope{InstanceID: "7", Namespace: "team"}) {
			t.Errorf("%v: got %+v", data, got)
		}
	}
}
