package engine_test

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"pgregory.net/rapid"

	"github.com/tiphys-io/tiphys/internal/testing/kubeflow"
	"github.com/tiphys-io/tiphys/internal/testing/workflowgen"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/clientedit"
)

// retryAsKubeflow makes Kubeflow's edit, and then the controller's.
func (w *world) retryAsKubeflow() {
	wf, _, err := kubeflow.Retry(w.in.Workflow)
	w.must(err)
	if !clientedit.RetriedByKubeflow(wf) {
		w.fatal(wf, "Kubeflow's retry is not recognized")
	}
	w.reopen(clientedit.CompleteKubeflowRetry(wf, w.in.Now))
}

// withKubeflowsDefaults may put a Retry node around every call, as the config map of Kubeflow's install does.
func withKubeflowsDefaults(t *rapid.T, wf *workflow.Workflow) *workflow.Workflow {
	if rapid.Bool().Draw(t, "defaults") {
		strategy := &workflow.RetryStrategy{Limit: new(intstr.FromInt(1)), RetryPolicy: workflow.RetryOnError}
		wf.Spec.TemplateDefaults = &workflow.Template{RetryStrategy: strategy}
	}
	return wf
}

func TestGeneratedWorkflowsEndSoundlyWhenKubeflowRetriesThem(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		wf := rapid.OneOf(workflowgen.Workflow(), workflowgen.Decorated()).Draw(t, "workflow")
		w := newWorld(t, withKubeflowsDefaults(t, wf))
		w.play(t, 1000)
		for try := 0; try < 2 && w.status().Phase.Unsuccessful(); try++ {
			if try == 0 || rapid.Bool().Draw(t, "again") {
				w.edit(func(wf *workflow.Workflow) { wf.Spec.Shutdown = "" })
				w.retryAsKubeflow()
			} else {
				w.retry(clientedit.RetryOptions{})
			}
			w.play(t, 1000)
			w.checkEnd()
		}
	})
}

func TestKubeflowsRetryFinishesWhatItsTerminationInterrupted(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		wf := withKubeflowsDefaults(t, workflowgen.Workflow().Draw(t, "workflow"))
		withoutHooks(wf)
		wf.Spec.ActiveDeadlineSeconds = nil
		whole, ended := newWorld(t, wf.DeepCopy()), newWorld(t, wf)
		whole.unchecked = true
		if whole.succeed(1000); whole.status().Phase != workflow.Succeeded || strings.Contains(whole.encode(whole.status()), `"Error"`) {
			return
		}
		ended.succeed(rapid.IntRange(0, 6).Draw(t, "events"))
		if ended.status().Phase.Finished() {
			return
		}
		ended.edit(func(wf *workflow.Workflow) { wf.Spec.ActiveDeadlineSeconds = new(int64(0)) })
		ended.settle()
		before := ended.in.Workflow
		ended.onAction = func(verb string, pod *corev1.Pod) {
			if node, _ := before.Status.Nodes.Find(before.Name, nodeName(pod)); verb == "create" && node != nil && node.Phase == workflow.Succeeded {
				ended.fatal(before, "%s runs again", node.Name)
			}
		}
		ended.retryAsKubeflow()
		ended.succeed(1000)
		// Kubeflow drops omitted tasks, even from a DAG that has succeeded.
		omitted := func(line string) bool { return strings.Contains(line, " Omitted") }
		ran := func(w *world) string { return strings.Join(slices.DeleteFunc(describe(w.in.Workflow), omitted), "\n") }
		if got, want := ran(ended), ran(whole); got != want {
			ended.fatal(ended.in.Workflow, "a run that is not terminated gives\n%s\nbut this one", want)
		}
	})
}
