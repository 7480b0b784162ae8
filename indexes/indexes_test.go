package indexes

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tiphys-io/tiphys/workflow"
)

func TestPodsOfFindsOneWorkflowsPodsAlone(t *testing.T) {
	index := cache.NewIndexer(cache.MetaNamespaceKeyFunc, Pods())
	for _, pod := range []struct{ namespace, name, workflow, uid string }{
		{"a", "ours", "wf", "1"},
		{"a", "of-a-predecessor", "wf", "0"},
		{"a", "of-a-neighbour", "other", "1"},
		{"b", "elsewhere", "wf", "1"},
		{"a", "unlabelled", "", "1"},
	} {
		if err := index.Add(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{
			Namespace: pod.namespace, Name: pod.name,
			Labels: map[string]string{workflow.LabelWorkflow: pod.workflow, workflow.LabelWorkflowUID: pod.uid},
		}}); err != nil {
			t.Fatal(err)
		}
	}
	if pods := PodsOf(index, cache.NewObjectName("a", "wf"), "1"); len(pods) != 1 || pods[0].Name != "ours" {
		t.Errorf("got %v", pods)
	}
	if keys := index.ListIndexFuncValues(byWorkflow); len(keys) != 3 {
		t.Errorf("keys = %v, want none for the unlabelled pod", keys)
	}
}
