package locks

import (
	"reflect"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

func heldBy(phase workflow.Phase, holders ...string) *workflow.Workflow {
	return &workflow.Workflow{ObjectMeta: metav1.ObjectMeta{Namespace: "ns", Name: "wf"}, Status: workflow.Status{
		Phase: phase, Nodes: workflow.Nodes{"wf-1": {Type: workflow.NodePod}},
		Synchronization: &workflow.SynchronizationStatus{
			Semaphore: &workflow.SemaphoreStatus{Holding: []workflow.SemaphoreHolders{{Semaphore: slots, Holders: holders}}},
		},
	}}
}

func TestEachOfArgosHolderFormatsIsRead(t *testing.T) {
	self, node := map[string]Holding{"": {[]string{slots}, true}}, map[string]Holding{"wf-1": {[]string{slots}, false}}
	for holder, want := range map[string]map[string]Holding{
		"ns/wf": self, "wf": self, "ns/wf/wf-1": node, "wf-1": node, "ns/other": {}, "other/wf/wf-1": {}, "": {},
	} {
		wf := heldBy(workflow.Running, holder)
		if got := StateOf(wf, wf, nil).Held; !reflect.DeepEqual(got, want) {
			t.Errorf("%q holds %v, want %v", holder, got, want)
		}
	}
}

func TestOnlyWhatIsNotYetStoredIsTaken(t *testing.T) {
	if got := StateOf(heldBy(workflow.Pending), heldBy(workflow.Running), nil).Taken; !slices.Equal(got, []string{""}) {
		t.Errorf("a start takes %q", got)
	}
	if got := StateOf(heldBy(workflow.Running, "ns/wf"), heldBy(workflow.Running, "ns/wf", "ns/wf/wf-1"), nil).Taken; !slices.Equal(got, []string{"wf-1"}) {
		t.Errorf("a node's grant takes %q", got)
	}
}
