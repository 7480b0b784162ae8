package workflow

import (
	"fmt"
	"hash/fnv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestNodeIDIsTheOneThatClientsCompute(t *testing.T) {
	for name, want := range map[string]string{"wf": "wf", "wf[0].a": "wf-3986212215", "wf.A": "wf-3498999265", "wf.onExit": "wf-403321795"} {
		if got := NodeID("wf", name); got != want {
			t.Errorf("NodeID(%q) = %s, want %s", name, got, want)
		}
	}
	const wide = "wf.item(0:żółć 日本)"
	reference := fnv.New32a()
	_, _ = reference.Write([]byte(wide))
	if got := fnv32a(offset32, wide); got != reference.Sum32() {
		t.Errorf("hash of %q = %d, want %d", wide, got, reference.Sum32())
	}
}

func TestPodName(t *testing.T) {
	long := strings.Repeat("t", 300)
	for name, test := range map[string]struct {
		format string
		node   Node
		want   string
	}{
		"root":        {"v2", Node{ID: "wf", TemplateName: "main"}, "wf"},
		"template":    {"v2", Node{ID: "wf-3498999265", TemplateName: "work"}, "wf-work-3498999265"},
		"unannotated": {"", Node{ID: "wf-3498999265", TemplateName: "work"}, "wf-work-3498999265"},
		"capitals":    {"v2", Node{ID: "wf-3498999265", TemplateName: "buildImage"}, "wf-buildimage-3498999265"},
		"inline":      {"v2", Node{ID: "wf-3498999265"}, "wf-3498999265"},
		"reference":   {"v2", Node{ID: "wf-3498999265", TemplateRef: &TemplateRef{Name: "library", Template: "shared"}}, "wf-shared-3498999265"},
		"v1":          {"v1", Node{ID: "wf-3498999265", TemplateName: "work"}, "wf-3498999265"},
		"cut":         {"v2", Node{ID: "wf-3498999265", TemplateName: long}, ("wf-" + long)[:242] + "-3498999265"},
		"cut further": {"v2", Node{ID: "wf-18446744073709551615", TemplateName: long}, ("wf-" + long)[:232] + "-18446744073709551615"},
	} {
		meta := &metav1.ObjectMeta{Name: "wf", Annotations: map[string]string{AnnotationPodNameFormat: test.format}}
		if got := PodName(meta, &test.node); got != test.want {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
	}
}

func TestCollidingNamesGetDistinctStableIDs(t *testing.T) {
	const first, second = "costarring", "liquid"
	if NodeID("wf", first) != NodeID("wf", second) {
		t.Fatal("the names do not collide")
	}
	nodes := Nodes{}
	add := func(name string) *Node {
		node, id := nodes.Find("wf", name)
		if node != nil || nodes[id] != nil {
			t.Fatalf("Find(%q) = %v, %s; want a free ID", name, node, id)
		}
		nodes[id] = &Node{ID: id, Name: name, TemplateName: "work"}
		return nodes[id]
	}
	a, b := add(first), add(second)
	if meta := (&metav1.ObjectMeta{Name: "wf"}); a.ID != NodeID("wf", first) || PodName(meta, a) == PodName(meta, b) {
		t.Errorf("IDs are %s and %s", a.ID, b.ID)
	}
	reference := fnv.New64a()
	_, _ = reference.Write([]byte(second))
	if want := fmt.Sprint("wf-", reference.Sum64()); b.ID != want {
		t.Errorf("the later name has ID %s, and under Argo %s", b.ID, want)
	}

	delete(nodes, a.ID) // as a client's retry may
	if node, id := nodes.Find("wf", second); node != b || id != b.ID {
		t.Errorf("after the first was removed, the second is %v, %s", node, id)
	}
	if again := add(first); again.ID != a.ID {
		t.Errorf("the first came back as %s, want %s", again.ID, a.ID)
	}
}

func TestNodesStoredUnderACounterAreFound(t *testing.T) {
	const name = "liquid"
	narrow, wide := NodeID("wf", name), hashedID("wf", fnv64a(name))
	one, two := NodeID("wf", name+"#1"), NodeID("wf", name+"#2")
	other, own := &Node{Name: "other"}, &Node{Name: name}
	for what, test := range map[string]struct {
		nodes Nodes
		node  *Node
		id    string
	}{
		"behind another":       {Nodes{narrow: other, one: own}, own, one},
		"behind one removed":   {Nodes{one: own}, own, one},
		"behind two":           {Nodes{narrow: other, two: own}, own, two},
		"both hashes are used": {Nodes{narrow: other, wide: other}, nil, one},
	} {
		if node, id := test.nodes.Find("wf", name); node != test.node || id != test.id {
			t.Errorf("%s: got %v, %s; want %v, %s", what, node, id, test.node, test.id)
		}
	}
}

func TestFindAllocatesOnlyTheID(t *testing.T) {
	nodes := Nodes{NodeID("wf", "wf.a"): {Name: "wf.a"}}
	for _, name := range []string{"wf.a", "wf.b"} {
		if allocations := testing.AllocsPerRun(10, func() { nodes.Find("wf", name) }); allocations > 1 {
			t.Errorf("finding %s takes %v allocations", name, allocations)
		}
	}
}

func TestOwnerUIDPrefersTheReferenceToTheLabel(t *testing.T) {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Labels:          map[string]string{LabelWorkflowUID: "labelled"},
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "example.com/v1", Kind: Kind, UID: "stranger"}},
	}}
	if got := OwnerUID(pod); got != "labelled" {
		t.Errorf("without our reference: %s", got)
	}
	pod.OwnerReferences = append(pod.OwnerReferences, metav1.OwnerReference{APIVersion: GroupVersion.String(), Kind: Kind, UID: "owner"})
	if got := OwnerUID(pod); got != "owner" {
		t.Errorf("with our reference: %s", got)
	}
}

func TestOnlyTwoDifferentStampsMeanAnotherRun(t *testing.T) {
	stamped := func(run string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Annotations: map[string]string{AnnotationRun: run}}
	}
	for stamps, want := range map[[2]string]bool{{"1", "1"}: true, {"1", ""}: true, {"", "1"}: true, {"2", "1"}: false} {
		if got := SameRun(new(stamped(stamps[0])), &corev1.Pod{ObjectMeta: stamped(stamps[1])}); got != want {
			t.Errorf("stamps %q: got %t", stamps, got)
		}
	}
}
