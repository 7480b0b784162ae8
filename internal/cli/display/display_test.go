package display

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

func TestClean(t *testing.T) {
	for text, want := range map[string]string{
		"plain\t\"Ἀργώ\" \\ 🚢":    "plain\t\"Ἀργώ\" \\ 🚢",
		"\x1b[1;31mred\x1b[0m":    "red",
		"\x1b[2J\x1b]0;title\a":   `\x1b[2J\x1b]0;title\a`,
		"\x1b\x1b[0m[2J":          `\x1b[2J`,
		"one\r\ntwo\x00":          `one\r\ntwo\x00`,
		"\u009b2J \u202eevil\xff": `\u009b2J \u202eevil\xff`,
	} {
		if got := Clean(text); got != want {
			t.Errorf("Clean(%q) = %q, want %q", text, got, want)
		}
	}
}

func TestStepName(t *testing.T) {
	for name, want := range map[string]string{
		"wf":                       "wf",
		"wf(1)":                    "wf(1)",
		"wf.onExit":                "onExit",
		"wf[0].build[12].test":     "build.test",
		"wf.each(3:a[0]\n)(1)":     `each(3:a[0]\n)(1)`,
		"wf.each(0:" + long(99):    "…" + long(59),
		"wf.a(0:" + long(99) + ")": "a(0:" + long(20) + "…)",
	} {
		if got := StepName("wf", name); got != want {
			t.Errorf("StepName(%q) = %q, want %q", name, got, want)
		}
	}
}

func long(n int) string { return strings.Repeat("x", n) }

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// graph builds nodes whose IDs are their names, and which all start in the same second.
type graph workflow.Nodes

func (g graph) add(name string, kind workflow.NodeType, phase workflow.Phase, boundary string, after ...string) *workflow.Node {
	g[name] = &workflow.Node{
		ID: name, Name: name, DisplayName: name[strings.LastIndex(name, ".")+1:], Type: kind, Phase: phase, BoundaryID: boundary,
		StartedAt: metav1.NewTime(epoch), FinishedAt: metav1.NewTime(epoch.Add(2 * time.Second)),
	}
	for _, id := range after {
		g[id].Children = append(g[id].Children, name)
	}
	return g[name]
}

func (g graph) check(t *testing.T, want string) {
	t.Helper()
	wf := &workflow.Workflow{ObjectMeta: metav1.ObjectMeta{Name: "wf"}, Status: workflow.Status{
		Phase: workflow.Running, StartedAt: metav1.NewTime(epoch), Nodes: workflow.Nodes(g),
	}}
	if got := "\n" + strings.Join(Tree(wf, epoch.Add(75*time.Second), Style{}), "\n"); got != want+"\n\nwf Running after 1m15s" {
		t.Errorf("got:%s\nwant:%s", got, want)
	}
}

func TestTreeNestsByContainmentAndOrdersByEdges(t *testing.T) {
	const ok = workflow.Succeeded
	g := graph{}
	g.add("wf", workflow.NodeSteps, ok, "")
	g.add("wf[0]", workflow.NodeStepGroup, ok, "wf", "wf")
	g.add("wf[0].dag", workflow.NodeDAG, ok, "wf", "wf[0]")
	g.add("wf[0].dag.z", workflow.NodeRetry, ok, "wf[0].dag", "wf[0].dag")
	g.add("wf[0].dag.z(0)", workflow.NodePod, workflow.Failed, "wf[0].dag", "wf[0].dag.z").Message = "bad\x1b[2J"
	g.add("wf[0].dag.z(1)", workflow.NodePod, ok, "wf[0].dag", "wf[0].dag.z")
	g.add("wf[0].dag.a", workflow.NodePod, ok, "wf[0].dag", "wf[0].dag.z(1)", "wf[0].dag.z")
	g.add("wf[1]", workflow.NodeStepGroup, ok, "wf", "wf[0].dag.a").DisplayName = "[1]"
	g.add("wf[1].b", workflow.NodePod, ok, "wf", "wf[1]")
	g.add("wf[1].c", workflow.NodeSkipped, workflow.Skipped, "wf", "wf[1]").Message = "not today"
	exit := g.add("wf.onExit", workflow.NodePod, workflow.Running, "")
	exit.NodeFlag, exit.FinishedAt = &workflow.NodeFlag{Hooked: true}, metav1.Time{}
	g.check(t, `
✔ wf                2s
├─ ✔ dag            2s
│  ├─ ✔ z           2s
│  │  ├─ ✖ z(0)     2s  bad\x1b[2J
│  │  └─ ✔ z(1)     2s
│  └─ ✔ a           2s
└─ ✔ [1]            2s
   ├─ ✔ b           2s
   └─ ○ c               not today
● onExit         1m15s`)
}

func TestTreeFoldsALongLoopButShowsItsFailures(t *testing.T) {
	g := graph{}
	g.add("wf", workflow.NodeDAG, workflow.Failed, "")
	g.add("wf.a", workflow.NodeTaskGroup, workflow.Failed, "wf", "wf")
	for i := range 200 {
		g.add(fmt.Sprintf("wf.a(%d:x)", i), workflow.NodePod, workflow.Succeeded, "wf", "wf.a")
	}
	g["wf.a(150:x)"].Phase = workflow.Failed
	g.check(t, `
✖ wf              2s
└─ ✖ a            2s
   ├─ ✔ a(0:x)    2s
   ├─ ✔ a(1:x)    2s
   ├─ ✔ a(2:x)    2s
   ├─ ✖ a(150:x)  2s
   └─ … 196 more: 196 Succeeded`)
}

func TestTreeSurvivesACorruptStatus(t *testing.T) {
	g := graph{}
	g.add("wf", workflow.NodeDAG, workflow.Succeeded, "").Children = []string{"missing", "wf"}
	g.add("wf.a", workflow.NodeDAG, workflow.Succeeded, "wf.b")
	g.add("wf.b", workflow.NodeDAG, workflow.Succeeded, "wf.a")
	g.check(t, "\n✔ wf  2s")
}

func TestStatusLineStaysBelowTheOutputOnATerminalOnly(t *testing.T) {
	const status = wrapOff + "busy" + wrapOn
	for live, want := range map[bool]string{false: "line\n", true: status + eraseLine + "line\n" + status + eraseLine} {
		var out strings.Builder
		console := NewConsole(&out, func(err error) { t.Error(err) })
		console.Live = live
		console.SetStatus("busy")
		console.Print("line")
		console.Close()
		console.Print("late")
		if out.String() != want {
			t.Errorf("live %t: got %q, want %q", live, &out, want)
		}
	}
}

type closedWriter struct{}

func (closedWriter) Write([]byte) (int, error) { return 0, os.ErrClosed }

func TestConsoleReportsABrokenOutputOnce(t *testing.T) {
	var failures []error
	console := NewConsole(closedWriter{}, func(err error) { failures = append(failures, err) })
	console.Print("one")
	console.Print("two")
	if len(failures) != 1 || !errors.Is(failures[0], os.ErrClosed) {
		t.Errorf("got %v", failures)
	}
}

func TestCleanupComesAfterTheExitHandler(t *testing.T) {
	g := graph{}
	g.add("wf", workflow.NodePod, workflow.Succeeded, "")
	g.add("wf.onExit", workflow.NodePod, workflow.Succeeded, "").NodeFlag = &workflow.NodeFlag{Hooked: true}
	g.add("wf.onDelete:9", workflow.NodePod, workflow.Failed, "")
	g.add("wf.onDelete:10", workflow.NodePod, workflow.Succeeded, "")
	g.check(t, `
✔ wf           2s
✔ onExit       2s
✖ onDelete:9   2s
✔ onDelete:10  2s`)
}

func TestWaysOutFitWhatHoldsTheWorkflow(t *testing.T) {
	for held, c := range map[workflow.ConditionType]struct{ want, unwanted string }{
		workflow.ConditionDraining:      {"To kill the steps", "delete its pod"},
		workflow.ConditionDrainFailed:   {"kubectl delete pod -n sea", "give up the cleanup"},
		workflow.ConditionCleanupFailed: {"remove the annotation tiphys.io/on-delete, or: tiphys delete --force -n sea wf", "kill"},
	} {
		wf := &workflow.Workflow{
			ObjectMeta: metav1.ObjectMeta{Name: "wf", DeletionTimestamp: new(metav1.NewTime(epoch)), Finalizers: []string{workflow.OnDeleteFinalizer}},
			Status:     workflow.Status{Conditions: []workflow.Condition{{Type: held, Status: metav1.ConditionTrue, Message: "why\a"}}},
		}
		got := strings.Join(Header(wf, false, epoch, "-n sea"), "\n")
		if !strings.Contains(got, string(held)+`: why\a`) || !strings.Contains(got, c.want) || strings.Contains(got, c.unwanted) {
			t.Errorf("with %s, want %q and not %q in:\n%s", held, c.want, c.unwanted, got)
		}
	}
}
