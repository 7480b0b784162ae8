package clientedit_test

import (
	"strconv"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/clientedit"
)

func TestKubeflowsRetryRestoresOnlySoManyNodes(t *testing.T) {
	for depth, want := range map[int]int{3: 7, 100_000: 0} {
		name := "w" + strings.Repeat("[0].a", depth)
		node := &workflow.Node{ID: workflow.NodeID("w", name), Name: name, Type: workflow.NodePod, Phase: workflow.Succeeded}
		wf := &workflow.Workflow{ObjectMeta: metav1.ObjectMeta{Name: "w"}, Status: workflow.Status{Nodes: workflow.Nodes{node.ID: node}}}
		if got := len(clientedit.CompleteKubeflowRetry(wf, time.Now()).Status.Nodes); got != want {
			t.Errorf("at a depth of %d there are %d nodes, want %d", depth, got, want)
		}
	}
}

func TestKubeflowsRetryRestoresOnlySoManyNodesInAll(t *testing.T) {
	const left = workflow.MaxNodes / 50
	wf := &workflow.Workflow{ObjectMeta: metav1.ObjectMeta{Name: "w"}, Status: workflow.Status{Nodes: workflow.Nodes{}}}
	for i := range left {
		name := "w[0].s" + strconv.Itoa(i) + strings.Repeat("(0)", 60)
		id := workflow.NodeID("w", name)
		wf.Status.Nodes[id] = &workflow.Node{ID: id, Name: name, Type: workflow.NodePod, Phase: workflow.Succeeded}
	}
	if got := len(clientedit.CompleteKubeflowRetry(wf, time.Now()).Status.Nodes); got > workflow.MaxNodes+2*left {
		t.Errorf("%d nodes have become %d", left, got)
	}
}
