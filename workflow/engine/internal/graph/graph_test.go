package graph_test

import (
	"reflect"
	"slices"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/engine/internal/graph"
)

var now = metav1.Unix(1000, 0)

// loop returns a running Steps node whose one group has two pods.
func loop() (g *graph.Graph, group string, pods [2]string) {
	g = graph.New("wf", nil, now)
	g.Add(&workflow.Node{Name: "wf", Type: workflow.NodeSteps, Phase: workflow.Running}, nil)
	group = g.Add(&workflow.Node{Name: "wf[0]", Type: workflow.NodeStepGroup, Phase: workflow.Running, BoundaryID: "wf"}, []string{"wf"}).ID
	for i, name := range []string{"wf[0].a(0:x)", "wf[0].a(2:y)"} {
		pod := &workflow.Node{Name: name, Type: workflow.NodePod, Phase: workflow.Pending, BoundaryID: "wf", Progress: "0/1"}
		pods[i] = g.Add(pod, []string{group}).ID
	}
	return g, group, pods
}

func TestChangesLeaveTheStoredNodesAloneAndComeBackAsADelta(t *testing.T) {
	built, _, pods := loop()
	stored, before := built.All(), built.All().DeepCopy()
	g := graph.New("wf", stored, now)

	g.SetPhase(pods[1], workflow.Running, "")
	if !g.Changed() || g.Moves() != 0 {
		t.Errorf("a pod that starts running: changed %t, %d moves", g.Changed(), g.Moves())
	}
	g.Finish(pods[0], workflow.Failed, "no")
	var delta []string
	for was, is := range g.Changes() {
		delta = append(delta, string(was.Phase+" to "+is.Phase))
	}
	if want := []string{"Pending to Running", "Pending to Failed"}; !slices.Equal(delta, want) || g.Moves() != 1 {
		t.Errorf("got %q and %d moves", delta, g.Moves())
	}
	if !reflect.DeepEqual(stored, before) {
		t.Error("the stored nodes have changed")
	}
}

func TestCountsFollowEachChange(t *testing.T) {
	g, _, pods := loop()
	g.MarkReady(pods[0], "10.0.0.1")
	g.Finish(pods[1], workflow.Failed, "no")
	for name, count := range map[string]graph.Counts{"kept": g.Count, "counted anew": graph.New("wf", g.All(), now).Count} {
		inside := count.Inside("wf")
		want := graph.Members{Failed: 1, Daemons: sets.New(pods[0]), ReadyDaemons: 1}
		if count.ActivePods != 0 || count.ReadyDaemons != 1 || count.Failures != 1 || !reflect.DeepEqual(inside, want) {
			t.Errorf("%s: %+v, and inside %+v", name, count, inside)
		}
	}
}

func TestASettledNodeKeepsItsOutcome(t *testing.T) {
	g, group, pods := loop()
	g.Finish(pods[0], workflow.Succeeded, "")
	g.EndInside(g.Get(group), workflow.Error, "late")
	if first, second := g.Get(pods[0]), g.Get(pods[1]); first.Phase != workflow.Succeeded || second.Phase != workflow.Error {
		t.Errorf("got %s and %s", first.Phase, second.Phase)
	}
	if got := g.Recount(g.Finish(group, workflow.Failed, "")).String(); got != "1/2" {
		t.Errorf("the group's progress is %q", got)
	}
}

func TestItemsAreFoundByIndex(t *testing.T) {
	g, group, pods := loop()
	if items := g.Loop(group, "wf[0].a").Items(); len(items) != 3 || items[0].ID != pods[0] || items[1] != nil || items[2].ID != pods[1] {
		t.Errorf("got %v", items)
	}
	if got := g.Outbound(group); !slices.Equal(got, pods[:]) {
		t.Errorf("the group's outbound nodes are %q", got)
	}
}

func TestDropDormantKeepsWhatFollowedAttached(t *testing.T) {
	g, group, pods := loop()
	g.Update(group, func(node *workflow.Node) { node.Phase, node.StartedAt = workflow.Pending, metav1.Time{} })
	if g.Find("wf[0]") != nil {
		t.Error("a dormant node is found")
	}
	graph.DropDormant(g)
	if g.Get(group) != nil || !slices.Equal(g.Get("wf").Children, pods[:]) {
		t.Errorf("the root leads to %q", g.Get("wf").Children)
	}
}
