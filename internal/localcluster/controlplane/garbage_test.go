package controlplane_test

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func podRef(pod *corev1.Pod) metav1.OwnerReference {
	return *metav1.NewControllerRef(pod, corev1.SchemeGroupVersion.WithKind("Pod"))
}

func TestBackgroundDeletionCascades(t *testing.T) {
	f := newFixture(t)
	child := f.create(newPod("child", f.createWorkflow("a")))
	f.create(newPod("grandchild", podRef(child)))
	f.create(newPod("bystander", f.createWorkflow("b")))
	f.create(newPod("foreign", metav1.OwnerReference{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "a", UID: "1"}))

	f.deleteWorkflow("a", metav1.DeletePropagationBackground)
	f.waitGone("child")
	f.waitGone("grandchild")
	if f.pod("bystander") == nil || f.pod("foreign") == nil {
		t.Error("a pod of another owner was deleted")
	}
}

func TestForegroundDeletionWaitsForBlockingDependentsOnly(t *testing.T) {
	f := newFixture(t)
	owner := f.createWorkflow("a")
	child := f.create(newPod("child", owner))
	f.create(held(newPod("grandchild", podRef(child))))
	owner.BlockOwnerDeletion = nil
	f.create(held(newPod("lax", owner)))
	f.settleCollector()

	f.deleteWorkflow("a", metav1.DeletePropagationForeground)
	f.eventually("the deletion reaches the leaves", func() bool {
		return f.pod("grandchild").DeletionTimestamp != nil && f.pod("lax").DeletionTimestamp != nil
	})
	f.settleCollector()
	if !f.hasWorkflow("a") || f.pod("child") == nil {
		t.Fatal("an owner went before its blocking dependent")
	}
	f.release("grandchild")
	f.eventually("the workflow is gone", func() bool { return !f.hasWorkflow("a") })
}

// settleCollector returns once the collector has seen every earlier pod and has made a
// pass over the namespace's waiting owners.
func (f *fixture) settleCollector() {
	f.t.Helper()
	f.create(newPod("marker", f.createWorkflow("marker")))
	f.deleteWorkflow("marker", metav1.DeletePropagationForeground)
	f.eventually("the marker is collected", func() bool { return !f.hasWorkflow("marker") })
}

func TestForegroundDeletionEndsInAnOwnerCycle(t *testing.T) {
	f := newFixture(t)
	a := f.create(newPod("a"))
	a.OwnerReferences = []metav1.OwnerReference{podRef(f.create(newPod("b", podRef(a))))}
	_, err := f.pods.Update(f.ctx, a, metav1.UpdateOptions{})
	f.check(err)
	foreground := metav1.DeletePropagationForeground
	f.check(f.pods.Delete(f.ctx, "a", metav1.DeleteOptions{PropagationPolicy: &foreground}))
	f.waitGone("a")
	f.waitGone("b")
}

func TestOrphanedDependentsStay(t *testing.T) {
	f := newFixture(t)
	f.create(newPod("child", f.createWorkflow("a")))
	f.deleteWorkflow("a", metav1.DeletePropagationOrphan)
	f.eventually("the workflow is gone", func() bool { return !f.hasWorkflow("a") })
	f.settleCollector()
	if pod := f.pod("child"); pod == nil || len(pod.OwnerReferences) > 0 {
		t.Errorf("the orphan is %v", pod)
	}
}

func TestDependentsOfAMissingOrReplacedOwnerAreCollected(t *testing.T) {
	f := newFixture(t)
	former := f.createWorkflow("a")
	f.deleteWorkflow("a", metav1.DeletePropagationBackground)
	f.create(newPod("late", former))
	f.waitGone("late")

	current := f.createWorkflow("a")
	f.create(newPod("current", current))
	current.UID = "never-seen"
	f.create(newPod("replaced", current))
	f.waitGone("replaced")
	if f.pod("current") == nil {
		t.Error("the new owner's pod was deleted")
	}
}

func TestADependentLivesUntilItsLastOwnerGoes(t *testing.T) {
	f := newFixture(t)
	f.create(newPod("shared", f.createWorkflow("a"), f.createWorkflow("b")))
	f.deleteWorkflow("a", metav1.DeletePropagationForeground)
	f.eventually("the first owner is gone", func() bool { return !f.hasWorkflow("a") })
	if pod := f.pod("shared"); pod == nil || len(pod.OwnerReferences) != 1 || pod.OwnerReferences[0].Name != "b" {
		t.Fatalf("the shared pod is %v", pod)
	}
	f.deleteWorkflow("b", metav1.DeletePropagationBackground)
	f.waitGone("shared")
}

func TestManyOwnersAreCollectedAtOnce(t *testing.T) {
	for _, policy := range []metav1.DeletionPropagation{metav1.DeletePropagationBackground, metav1.DeletePropagationForeground} {
		t.Run(string(policy), func(t *testing.T) {
			f := newFixture(t)
			for i := range 100 {
				name := fmt.Sprint("w", i)
				f.create(newPod(name, f.createWorkflow(name)))
			}
			f.check(f.workflows.DeleteCollection(f.ctx, metav1.DeleteOptions{PropagationPolicy: &policy}, metav1.ListOptions{}))
			f.eventually("nothing is left", func() bool {
				pods, err := f.pods.List(f.ctx, metav1.ListOptions{Limit: 1})
				f.check(err)
				workflows, err := f.workflows.List(f.ctx, metav1.ListOptions{Limit: 1})
				f.check(err)
				return len(pods.Items)+len(workflows.Items) == 0
			})
		})
	}
}
