package artifactgc

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tiphys-io/tiphys/internal/testing/podsecuritytest"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/platform"
)

func TestSweeperMeetsTheRestrictedStandard(t *testing.T) {
	w := newWorld(t)
	w.submit(onCompletion, step("a", inBucket("k", "")))
	pod := w.awaitSweeper("k")
	if got := podsecuritytest.Violations(t, &pod.ObjectMeta, &pod.Spec); got != "" {
		t.Error(got)
	}
}

// sweeperOf builds the pod for a workflow whose artifacts make one batch.
func sweeperOf(wf *workflow.Workflow, settings platform.Settings) (*corev1.Pod, error) {
	return buildPod(wf, batches(takeSurvey(wf).inBuckets)[0], settings)
}

func TestAnothersPodOfTheSweepersNameIsNotBelieved(t *testing.T) {
	w := newWorld(t)
	w.stop()
	pod, err := sweeperOf(w.submit(onCompletion, step("a", inBucket("k", ""))), platform.Settings{AgentImage: "agent"})
	w.must(err)
	pod.OwnerReferences, pod.Labels = nil, map[string]string{workflow.LabelWorkflowUID: "another"}
	pod, err = w.pods.Create(t.Context(), pod, metav1.CreateOptions{})
	w.must(err)
	w.exit(pod, 0, "")
	w.start()
	w.same("marks", marks(w.awaitCondition(workflow.ConditionArtifactGCError, "not this workflow's")))
	_, err = w.pods.Get(t.Context(), pod.Name, metav1.GetOptions{})
	w.must(err)
}

func TestSweeperCannotHaveTheControllersAccount(t *testing.T) {
	w := newWorld(t)
	w.stop()
	wf := w.submit(`artifactGC: {strategy: OnWorkflowCompletion, podSpecPatch: '{serviceAccountName: own}'}`, step("a", inBucket("k", "")))
	_, err := sweeperOf(wf, platform.Settings{OwnAccount: types.NamespacedName{Namespace: w.namespace, Name: "own"}})
	if err == nil || !strings.Contains(err.Error(), "the controller's") {
		t.Errorf("got %v", err)
	}
}
