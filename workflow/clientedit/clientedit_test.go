package clientedit_test

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/internal/testing/argocli"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/clientedit"
)

// The engine's scenarios run these edits end to end. The tests here are for what those do not show.

var now = time.Date(2030, time.March, 4, 5, 6, 7, 0, time.UTC)

// chain is a finished DAG "w" of the tasks a, b and so on, each after the one before.
func chain(phase workflow.Phase, tasks ...workflow.Phase) *workflow.Workflow {
	last := &workflow.Node{ID: "w", Name: "w", Type: workflow.NodeDAG, Phase: phase}
	nodes := workflow.Nodes{"w": last}
	for i, task := range tasks {
		short := string(rune('a' + i))
		node := &workflow.Node{
			ID: workflow.NodeID("w", "w."+short), Name: "w." + short, DisplayName: short,
			Type: workflow.NodePod, Phase: task, BoundaryID: "w",
		}
		last.Children = []string{node.ID}
		nodes[node.ID], last = node, node
	}
	labels := map[string]string{workflow.LabelCompleted: "true", workflow.LabelPhase: string(phase), "workflows.argoproj.io/creator": "ann", "team": "blue"}
	return &workflow.Workflow{
		ObjectMeta: metav1.ObjectMeta{Name: "w", Labels: labels},
		Spec:       workflow.Spec{Shutdown: workflow.ShutdownStop, ActiveDeadlineSeconds: new(int64(0))},
		Status:     workflow.Status{Phase: phase, Nodes: nodes},
	}
}

func task(wf *workflow.Workflow, name string) *workflow.Node {
	node, _ := wf.Status.Nodes.Find(wf.Name, wf.Name+"."+name)
	return node
}

func TestRetryKeepsAFailureThatSomethingSucceededAfter(t *testing.T) {
	wf := chain(workflow.Failed, workflow.Failed, workflow.Succeeded, workflow.Error)
	before := wf.DeepCopy()
	got, pods, err := clientedit.Retry(wf, clientedit.RetryOptions{}, now)
	if err != nil {
		t.Fatal(err)
	}
	if !slices.Equal(pods, []string{task(wf, "c").ID}) || task(got, "a") == nil || len(task(got, "b").Children) > 0 {
		t.Errorf("deleted %v", pods)
	}
	if got.Status.Phase != "" || got.Status.Nodes["w"].Phase != workflow.Running || got.Labels[workflow.LabelCompleted] != "" ||
		got.Spec.Shutdown != "" || got.Spec.ActiveDeadlineSeconds != nil {
		t.Errorf("not reopened: %+v", got)
	}
	if !reflect.DeepEqual(wf, before) {
		t.Error("Retry changed its argument")
	}
}

func TestRetryRestartsSelectedNodesAndTheirSuccessors(t *testing.T) {
	wf := chain(workflow.Succeeded, workflow.Succeeded, workflow.Succeeded, workflow.Succeeded)
	got, pods, err := clientedit.Retry(wf, clientedit.RetryOptions{RestartIDs: []string{task(wf, "b").ID}}, now)
	if err != nil || len(pods) != 2 || task(got, "a") == nil {
		t.Errorf("deleted %v: %v", pods, err)
	}
}

func TestResubmitStartsAfresh(t *testing.T) {
	got, err := clientedit.Resubmit(chain(workflow.Succeeded), clientedit.ResubmitOptions{Parameters: map[string]string{"p": "1"}}, now)
	if err != nil {
		t.Fatal(err)
	}
	labels := map[string]string{"team": "blue", workflow.LabelResubmittedFrom: "w"}
	if got.GenerateName != "w-" || !reflect.DeepEqual(got.Labels, labels) || got.Status.Nodes != nil ||
		got.Spec.Shutdown != "" || *got.Spec.Arguments.Parameters[0].Value != "1" {
		t.Errorf("got %+v", got)
	}
}

func TestRefusalsNameTheCause(t *testing.T) {
	retry := func(wf *workflow.Workflow, restart ...string) error {
		_, _, err := clientedit.Retry(wf, clientedit.RetryOptions{RestartIDs: restart}, now)
		return err
	}
	errorOf := func(_ *workflow.Workflow, err error) error { return err }
	orphaned, dangling, misplaced := chain(workflow.Failed, workflow.Failed), chain(workflow.Failed), chain(workflow.Failed, workflow.Failed)
	orphaned.Status.Nodes["w"].Children = nil
	dangling.Status.Nodes["w"].Children = []string{"gone"}
	task(misplaced, "a").BoundaryID = "elsewhere"
	asking := chain(workflow.Running, workflow.Running)
	task(asking, "a").Type = workflow.NodeSuspend
	task(asking, "a").Outputs = &workflow.Outputs{Parameters: []workflow.Parameter{{Name: "o", ValueFrom: &workflow.ValueFrom{Supplied: &workflow.Empty{}}}}}

	for want, err := range map[string]error{
		"has not finished":            retry(asking),
		"select the nodes":            retry(chain(workflow.Succeeded)),
		"no node has the ID":          retry(chain(workflow.Succeeded), "x"),
		"w.a has no parent":           retry(orphaned),
		"gone that does not exist":    retry(dangling),
		"its boundary elsewhere":      retry(misplaced),
		"only a workflow that failed": errorOf(clientedit.Resubmit(asking, clientedit.ResubmitOptions{Name: "x", Memoized: true}, now)),
		"needs a name":                errorOf(clientedit.Resubmit(orphaned, clientedit.ResubmitOptions{Memoized: true}, now)),
		"has no default":              errorOf(argocli.Resume(asking, now)),
		"no waiting Suspend node":     errorOf(argocli.SetNode(asking, "name=w", clientedit.NodeEdit{}, now)),
		"node selector:":              errorOf(argocli.SetNode(asking, "name", clientedit.NodeEdit{}, now)),
		"want Succeeded":              errorOf(argocli.SetNode(asking, "name=w.a", clientedit.NodeEdit{Phase: workflow.Skipped}, now)),
		`an output "typo"`:            errorOf(argocli.SetNode(asking, "name=w.a", clientedit.NodeEdit{Outputs: map[string]string{"typo": ""}}, now)),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
