package controlplane_test

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	applycorev1 "k8s.io/client-go/applyconfigurations/core/v1"
	"k8s.io/utils/ptr"
)

func TestPodsAreDefaulted(t *testing.T) {
	f := newFixture(t)
	pod := newPod("")
	pod.GenerateName = "step-"
	pod.Status.Phase = corev1.PodSucceeded
	pod = f.create(pod)
	if !strings.HasPrefix(pod.Name, "step-") || pod.Status.Phase != corev1.PodPending ||
		pod.Spec.RestartPolicy != corev1.RestartPolicyAlways || ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, 0) != 30 ||
		pod.Spec.Containers[0].TerminationMessagePath != "/dev/termination-log" {
		t.Errorf("defaults are missing from %v", pod)
	}
}

func TestInvalidPodsAreRefusedByField(t *testing.T) {
	f := newFixture(t)
	for field, spoil := range map[string]func(*corev1.Pod){
		"metadata.name":               func(p *corev1.Pod) { p.Name = "Not_A_Name" },
		"metadata.labels":             func(p *corev1.Pod) { p.Labels = map[string]string{"a": strings.Repeat("x", 64)} },
		"metadata.annotations":        func(p *corev1.Pod) { p.Annotations = map[string]string{"a": strings.Repeat("x", 257<<10)} },
		"spec.containers:":            func(p *corev1.Pod) { p.Spec.Containers = nil },
		"spec.containers[0].image":    func(p *corev1.Pod) { p.Spec.Containers[0].Image = "" },
		"spec.containers[0].name":     func(p *corev1.Pod) { p.Spec.Containers[0].Name = "a.b" },
		"spec.initContainers[0].name": func(p *corev1.Pod) { p.Spec.InitContainers = p.Spec.Containers },
		"spec.activeDeadlineSeconds":  func(p *corev1.Pod) { p.Spec.ActiveDeadlineSeconds = ptr.To[int64](0) },
		"volumeMounts[0].name": func(p *corev1.Pod) {
			p.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "missing", MountPath: "/a"}}
		},
	} {
		pod := newPod("a")
		spoil(pod)
		if _, err := f.pods.Create(f.ctx, pod, metav1.CreateOptions{}); !apierrors.IsInvalid(err) || !strings.Contains(err.Error(), field) {
			t.Errorf("bad %s: got %v", field, err)
		}
	}
}

func TestOnlyTheDeadlineAndAnEmptyNodeNameMayChange(t *testing.T) {
	f := newFixture(t)
	f.create(newPod("a"))
	for _, step := range []struct {
		patch   string
		allowed bool
	}{
		{`{"spec":{"activeDeadlineSeconds":10}}`, true},
		{`{"spec":{"activeDeadlineSeconds":11}}`, false},
		{`{"spec":{"activeDeadlineSeconds":null}}`, false},
		{`{"spec":{"activeDeadlineSeconds":0}}`, false},
		{`{"spec":{"activeDeadlineSeconds":1}}`, true},
		{`{"spec":{"nodeName":"local"}}`, true},
		{`{"spec":{"nodeName":"other"}}`, false},
		{`{"spec":{"containers":[{"name":"main","args":["x"]}]}}`, false},
		{`{"metadata":{"labels":{"a":"b"}}}`, true},
		{`{"metadata":{"labels":{"a":"b c"}}}`, false},
		{`{"metadata":{"uid":"another","labels":{"a":"c"}}}`, false},
	} {
		if _, err := f.patch("a", step.patch); (err == nil) != step.allowed || err != nil && !apierrors.IsInvalid(err) {
			t.Errorf("patch %s: got %v, want allowed = %t", step.patch, err, step.allowed)
		}
	}
}

func TestStatusChangesOnlyThroughItsSubresource(t *testing.T) {
	f := newFixture(t)
	stale := f.create(newPod("a"))
	pod, err := f.patch("a", `{"status":{"phase":"Failed"}}`)
	f.check(err)
	if pod.Status.Phase != corev1.PodPending || pod.ResourceVersion != stale.ResourceVersion {
		t.Errorf("a write to the pod changed it: %v", pod)
	}
	pod, err = f.patch("a", `{"spec":{"nodeName":"x"},"status":{"phase":"Running"}}`, "status")
	f.check(err)
	if pod.Status.Phase != corev1.PodRunning || pod.Spec.NodeName != "" {
		t.Errorf("after a status write: phase %s, node %q", pod.Status.Phase, pod.Spec.NodeName)
	}
	if _, err := f.pods.UpdateStatus(f.ctx, stale, metav1.UpdateOptions{}); !apierrors.IsConflict(err) {
		t.Errorf("stale update: %v, want Conflict", err)
	}
}

func TestOnlyLivePodsOnANodeAreDeletedGracefully(t *testing.T) {
	f := newFixture(t)
	f.create(newPod("unscheduled"))
	for _, name := range []string{"running", "finished"} {
		pod := newPod(name)
		pod.Spec.NodeName = "local"
		f.create(pod)
	}
	_, err := f.patch("finished", `{"status":{"phase":"Succeeded"}}`, "status")
	f.check(err)

	f.check(f.pods.DeleteCollection(f.ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
	if f.pod("unscheduled") != nil || f.pod("finished") != nil {
		t.Error("a pod with nothing to stop was kept")
	}
	if pod := f.pod("running"); pod == nil || ptr.Deref(pod.DeletionGracePeriodSeconds, 0) != 30 {
		t.Fatalf("the running pod got no grace: %v", pod)
	}
	f.check(f.pods.Delete(f.ctx, "running", *metav1.NewDeleteOptions(0)))
	if f.pod("running") != nil {
		t.Error("a grace period of zero kept the pod")
	}
}

func TestDeletionHonoursPreconditionsAndFinalizers(t *testing.T) {
	f := newFixture(t)
	pod := f.create(held(newPod("a")))
	if err := f.pods.Delete(f.ctx, "a", *metav1.NewPreconditionDeleteOptions("another")); !apierrors.IsConflict(err) {
		t.Errorf("delete with another UID: %v, want Conflict", err)
	}
	f.check(f.pods.Delete(f.ctx, "a", *metav1.NewPreconditionDeleteOptions(string(pod.UID))))
	if pod := f.pod("a"); pod == nil || pod.DeletionTimestamp == nil {
		t.Fatalf("the finalizer did not hold the pod: %v", pod)
	}
	f.release("a")
	if f.pod("a") != nil {
		t.Error("the pod outlived its last finalizer")
	}
}

func TestEveryPatchTypeWorks(t *testing.T) {
	f := newFixture(t)
	want := applycorev1.Pod("a", f.namespace).WithLabels(map[string]string{"apply": "1"}).WithFinalizers("tiphys.io/one").
		WithSpec(applycorev1.PodSpec().WithContainers(applycorev1.Container().WithName("main").WithImage("busybox")))
	_, err := f.pods.Apply(f.ctx, want, metav1.ApplyOptions{FieldManager: "one"})
	f.check(err)
	for patchType, patch := range map[types.PatchType]string{
		types.MergePatchType:          `{"metadata":{"labels":{"merge":"1"}}}`,
		types.JSONPatchType:           `[{"op":"add","path":"/metadata/labels/json","value":"1"}]`,
		types.StrategicMergePatchType: `{"metadata":{"finalizers":["tiphys.io/two"]}}`,
	} {
		_, err := f.pods.Patch(f.ctx, "a", patchType, []byte(patch), metav1.PatchOptions{})
		f.check(err)
	}
	before := f.pod("a")
	pod, err := f.pods.Apply(f.ctx, want, metav1.ApplyOptions{FieldManager: "one"})
	f.check(err)
	if len(pod.Labels) != 3 || len(pod.Finalizers) != 2 || pod.ResourceVersion != before.ResourceVersion {
		t.Errorf("applying again changed\n%v\ninto\n%v", before.ObjectMeta, pod.ObjectMeta)
	}
	rival := applycorev1.Pod("a", f.namespace).WithLabels(map[string]string{"apply": "2"})
	if _, err := f.pods.Apply(f.ctx, rival, metav1.ApplyOptions{FieldManager: "two"}); !apierrors.IsConflict(err) {
		t.Errorf("applying another manager's field: %v, want Conflict", err)
	}
}

func TestLogsComeFromTheSource(t *testing.T) {
	f := newFixture(t)
	f.create(newPod("a"))
	logs, err := f.pods.GetLogs("a", &corev1.PodLogOptions{TailLines: ptr.To[int64](3)}).DoRaw(f.ctx)
	f.check(err)
	if string(logs) != "a/main tail=3\n" {
		t.Errorf("logs = %q", logs)
	}
	if _, err := f.pods.GetLogs("a", &corev1.PodLogOptions{Container: "other"}).DoRaw(f.ctx); !apierrors.IsBadRequest(err) {
		t.Errorf("unknown container: %v, want BadRequest", err)
	}
	if _, err := f.pods.GetLogs("b", &corev1.PodLogOptions{}).DoRaw(f.ctx); !apierrors.IsNotFound(err) {
		t.Errorf("unknown pod: %v, want NotFound", err)
	}
}
