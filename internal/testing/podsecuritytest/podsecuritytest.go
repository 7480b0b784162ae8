// Package podsecuritytest judges pods in tests by the checks of Kubernetes' Pod Security admission.
package podsecuritytest

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/pod-security-admission/api"
	"k8s.io/pod-security-admission/policy"
)

// Violations says why the latest restricted standard forbids a pod. It is empty if the pod is allowed.
func Violations(t testing.TB, meta *metav1.ObjectMeta, spec *corev1.PodSpec) string {
	t.Helper()
	evaluator, err := policy.NewEvaluator(policy.DefaultChecks(), nil)
	if err != nil {
		t.Fatal(err)
	}
	restricted := api.LevelVersion{Level: api.LevelRestricted, Version: api.LatestVersion()}
	result := policy.AggregateCheckResults(evaluator.EvaluatePod(restricted, meta, spec))
	if result.Allowed {
		return ""
	}
	return result.ForbiddenDetail()
}
