package manifests

import (
	"bytes"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"
)

func objectOf[T any](t *testing.T, manifests []byte, kind string) *T {
	t.Helper()
	for doc := range bytes.SplitSeq(manifests, []byte("\n---\n")) {
		if bytes.Contains(doc, []byte("\nkind: "+kind+"\n")) {
			object := new(T)
			if err := yaml.UnmarshalStrict(doc, object); err != nil {
				t.Fatal(err)
			}
			return object
		}
	}
	t.Fatalf("there is no %s", kind)
	return nil
}

func TestHAOverlayAlwaysKeepsAReplica(t *testing.T) {
	out := kustomize(t, "overlays/ha")
	deployment, budget := objectOf[appsv1.Deployment](t, out, "Deployment"), objectOf[policyv1.PodDisruptionBudget](t, out, "PodDisruptionBudget")
	spec, pod := deployment.Spec, deployment.Spec.Template
	if *spec.Replicas != 2 || spec.Strategy.RollingUpdate.MaxUnavailable.IntValue() != 0 {
		t.Errorf("%d replicas, updated by %v", *spec.Replicas, spec.Strategy)
	}
	if budget.Namespace != deployment.Namespace || budget.Spec.MaxUnavailable.IntValue() != 1 {
		t.Errorf("the budget is in %q and allows %v to be down", budget.Namespace, budget.Spec.MaxUnavailable)
	}
	for what, selector := range map[string]*metav1.LabelSelector{
		"the budget":        budget.Spec.Selector,
		"the spread":        pod.Spec.TopologySpreadConstraints[0].LabelSelector,
		"the anti-affinity": pod.Spec.Affinity.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution[0].PodAffinityTerm.LabelSelector,
	} {
		if s, err := metav1.LabelSelectorAsSelector(selector); err != nil || s.Empty() || !s.Matches(labels.Set(pod.Labels)) {
			t.Errorf("%s selects %v (%v), and the pods have %v", what, selector, err, pod.Labels)
		}
	}
}
