package controller

import (
	"net/http"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/internal/testing/kubeflow"
	"github.com/tiphys-io/tiphys/workflow"
)

const pipeline = `
spec:
  entrypoint: main
  templateDefaults: {retryStrategy: {limit: "2", retryPolicy: OnError}}
  volumeClaimGC: {strategy: OnWorkflowCompletion}
  volumeClaimTemplates: [{metadata: {name: workspace}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]
  templates:
  - name: main
    dag: {tasks: [{name: a, template: work}, {name: b, template: work, depends: a.Succeeded}]}` + workTemplate

func TestKubeflowsRetryIsANewRunThatWaitsForItsTurn(t *testing.T) {
	for _, how := range []string{"updated", "created anew", "while no controller runs"} {
		t.Run(how, func(t *testing.T) {
			w := newWorld(t)
			w.configure(map[string]string{"parallelism": "1"})
			c := w.start()
			w.submit("wf", pipeline)
			w.endPipelineStep("a", 0)
			w.endPipelineStep("b", 1)
			failed := w.ends("wf", workflow.Failed)
			claims := w.core.PersistentVolumeClaims(w.namespace)
			w.await("the claim to go", func() bool {
				_, err := claims.Get(t.Context(), "wf-workspace", metav1.GetOptions{})
				return apierrors.IsNotFound(err)
			})
			w.submit("other", oneStep)
			w.awaitPods("other", 1)

			// Kubeflow works from its own copy, which may be from before the archive took its finalizer off.
			failed.Labels[workflow.LabelArchiving] = workflow.ArchivingPending
			failed.Finalizers = append(failed.Finalizers, workflow.ArchiveFinalizer)
			wf, pods, err := kubeflow.Retry(failed)
			w.must(err)
			for _, pod := range pods {
				w.deletePod(pod)
			}
			first := c
			if how == "while no controller runs" {
				c.stop()
			}
			if how == "created anew" {
				w.remove("wf")
				wf.ResourceVersion = ""
				w.restore(wf)
			} else {
				wf.ResourceVersion = w.get("wf").ResourceVersion
				_, err = w.workflows.Update(t.Context(), wf)
				w.must(err)
			}
			if how == "while no controller runs" {
				c = w.start()
			}
			w.await("a place in the queue", func() bool { return w.get("wf").Status.Phase == workflow.Pending })
			w.drive("other")
			w.await("the new run", func() bool { return w.get("wf").Status.Phase == workflow.Running })
			_, err = claims.Get(t.Context(), "wf-workspace", metav1.GetOptions{})
			w.must(err)
			w.endPipelineStep("b", 0)

			done := w.ends("wf", workflow.Succeeded)
			if run := workflow.AnnotationRun; done.Annotations[run] == failed.Annotations[run] || workflow.AwaitsArchive(&done.ObjectMeta) {
				t.Errorf("the metadata is still the first run's: %v %v %v", done.Annotations, done.Labels, done.Finalizers)
			}
			created := first.seen("POST pods")
			if c != first {
				created = append(created, c.seen("POST pods")...)
			}
			if created = slices.DeleteFunc(created, func(c call) bool { return c.code != http.StatusCreated }); len(created) != 4 {
				t.Errorf("created the pods %v, want a, b, other and b", created)
			}
		})
	}
}

// endPipelineStep ends the first attempt of a task, in the pod that Kubeflow expects it to have.
func (w *world) endPipelineStep(task string, code int) {
	w.Helper()
	var pod string
	w.await("the pod of "+task, func() bool {
		wf := w.get("wf")
		if node, _ := wf.Status.Nodes.Find("wf", "wf(0)."+task+"(0)"); node != nil {
			pod = kubeflow.PodName(wf, node)
		}
		return slices.ContainsFunc(w.podsOf("wf"), func(p corev1.Pod) bool { return p.Name == pod && held(p) })
	})
	w.exit(pod, code)
}
