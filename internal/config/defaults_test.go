package config

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestFaultsInANamespacesDefaultsAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"":                                        "",
		"spec: {parallelism: 2}":                  "",
		"spec: [":                                 "yaml: line 1",
		"spec: {parallelism: many}":               "spec.parallelism: want an integer",
		"spec: {serviceAcountName: a}":            `did you mean "serviceAccountName"?`,
		"serviceAccountName: a":                   `unknown field "serviceAccountName"`,
		"spec: {suspend: true}":                   "only a workflow itself",
		"spec: {workflowTemplateRef: {name: a}}":  "only a workflow itself",
		"metadata: {finalizers: [a/b]}":           "only labels and annotations",
		"metadata: {labels: {team: rowing crew}}": `metadata.labels: Invalid value: "rowing crew"`,
		"metadata: {labels: {workflows.argoproj.io/controller-instanceid: b}}": "another controller",
	} {
		team := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "team"}, Data: map[string]string{"workflowDefaults": text}}
		switch _, err := new(Config).DefaultsWith([]*corev1.ConfigMap{team}); {
		case want == "" && err == nil:
		case want == "" || err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), `"team"`):
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
	if _, err := new(Config).DefaultsWith([]*corev1.ConfigMap{{}}); err == nil || !strings.Contains(err.Error(), "no key workflowDefaults") {
		t.Errorf("a ConfigMap without the key gave %v", err)
	}
}
