package podcontrol

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/clock"

	"github.com/tiphys-io/tiphys/controller/internal/reconcile/state"
	"github.com/tiphys-io/tiphys/controller/internal/stored"
	"github.com/tiphys-io/tiphys/workflow"
)

func TestALaggingCacheDoesNotHideAPodBehindTheOneThatItReplaced(t *testing.T) {
	meta := metav1.ObjectMeta{Name: "wf", UID: "former", Annotations: map[string]string{workflow.AnnotationNodeID: "wf"}}
	former := &corev1.Pod{ObjectMeta: meta}
	nodes := workflow.Nodes{"wf": {ID: "wf", Type: workflow.NodePod, Phase: workflow.Pending, RestartingPodUID: "former"}}
	wf := &workflow.Workflow{Status: workflow.Status{Nodes: nodes}}
	p := (&Service{}).Begin(&state.Reconcile{Version: &stored.Version{Workflow: wf}, Facts: &state.Facts{}}, &Memory{}, clock.RealClock{})

	p.Input.Pods = map[string]*corev1.Pod{"wf": former}
	p.NoteExisting()
	if p.Input.Pods["wf"] == nil || p.Facts.Created["wf"] {
		t.Fatal("the former pod must stay in sight until it has gone, and not count as created")
	}

	meta.UID = ""
	p.record([]*corev1.Pod{{ObjectMeta: meta}}, []createOutcome{{resourceVersion: "9"}})
	p.NoteExisting()
	if p.Input.Pods["wf"] != nil || !p.Facts.Created["wf"] {
		t.Error("the new pod is forgotten, so a halt would end its step while it runs")
	}
}
