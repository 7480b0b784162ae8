package sim

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// teethSeeds are many more than any mutant has been seen to survive.
const teethSeeds = "0-1999"

var teeth = flag.Bool("teeth", false, "build each mutant of the controller, and expect its check to fail")

// mutant is the controller without one of its safeguards. A build overlay makes it, so the product has no switch for it.
type mutant struct {
	without  string
	file     string
	old, new string
	fails    check
}

var mutants = []mutant{
	{
		without: "the write before the create", file: "controller/internal/reconcile/reconciliation.go", fails: runsOnce,
		old: "\tdeferred := false\n", new: "\tdeferred := false\n\tr.pods.Create(ctx, result.After.Create, true)\n",
	},
	{
		// No attempt runs twice even so, since the controller also remembers the pods that it has made.
		without: "the stale-copy guard", file: "controller/internal/reconcile/commit.go", fails: withinLimits,
		old: "\tm.latest = r.Version.Object\n", new: "",
	},
	{
		without: "the finalizer that outlasts a repeated create", file: "queue/delay.go", fails: runsOnce,
		old: "c.config.Delay == nil", new: "true",
	},
	{
		without: "its doubt about a former leader's creates", file: "controller/internal/reconcile/reconciliation.go",
		fails: runsOnce, old: "\tr.pods.NoteInherited(r.memory.verified)\n", new: "",
	},
	{
		without: "the wait for a create that may land", file: "controller/internal/reconcile/podcontrol/repeats.go",
		fails: runsOnce, old: "; left > 0 {", new: "; false {",
	},
	{
		without: "the write before the release", file: "controller/internal/reconcile/reconciliation.go", fails: storedFirst,
		old: "\tdeferred := false\n",
		new: "\tdeferred := false\n\tfor _, pod := range result.After.Release {\n\t\tr.pods.Cleanup.Release(pod)\n\t}\n",
	},
	{
		without: "the fallback to status.nodes", file: "queue/resolve.go", fails: nothingLeaks,
		old: "!indexed[name]", new: "false",
	},
	{
		without: "the version that a write depends on", file: "controller/internal/stored/client.go", fails: nodesFinal,
		old: "v *Version) error {\n", new: "v *Version) error {\n\tv.Object.ResourceVersion = \"\"\n",
	},
	{
		without: "its care for segments whose write may yet land", file: "controller/internal/segments/collector.go", fails: nodesFinal,
		old: `base == current && live.UID != "":`, new: `base == current && false:`,
	},
	{
		without: "the locks' recovery after a restart", file: "controller/internal/lockbroker/restore.go", fails: withinLimits,
		old: ".Settle(states...)", new: ".Settle(states[:0]...)",
	},
	{
		without: "the wait for earlier arrivals in a group", file: "controller/handlers.go", fails: oneOfAGroup,
		old: "mayJoinGroup(before, after) ||", new: "false ||",
	},
	{
		without: "the order of a group within one second", file: "controller/internal/locks/groups.go", fails: oneOfAGroup,
		old: "older(a, b *member) bool {\n", new: "older(a, b *member) bool {\n\tif a.Created == b.Created {\n\t\treturn a.Name.Name < b.Name.Name\n\t}\n",
	},
	{
		without: "the live read of a missing pod", file: "controller/internal/reconcile/podcontrol/pods.go", fails: sameEnding,
		old: "case err == nil && p.owns(pod):", new: "case false:",
	},
}

// overlay fails the test if the code that the mutant changes is no longer there.
func (m mutant) overlay(t *testing.T) (file string) {
	original, err := filepath.Abs(filepath.Join("..", "..", "..", m.file))
	if err != nil {
		t.Fatal(err)
	}
	source, err := os.ReadFile(original)
	if err != nil {
		t.Fatal(err)
	}
	if n := strings.Count(string(source), m.old); n != 1 {
		t.Fatalf("the mutant no longer applies: %s has %q %d times, not once", m.file, m.old, n)
	}
	write := func(name string, content []byte) string {
		path := filepath.Join(t.TempDir(), name)
		if err := os.WriteFile(path, content, 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	mutated := write("mutant.go", []byte(strings.Replace(string(source), m.old, m.new, 1)))
	overlay, err := json.Marshal(struct{ Replace map[string]string }{map[string]string{original: mutated}})
	if err != nil {
		t.Fatal(err)
	}
	return write("overlay.json", overlay)
}

// Without -teeth this only makes sure that each mutant still applies.
func TestMutantsAreCaught(t *testing.T) {
	for _, m := range mutants {
		t.Run("without "+m.without, func(t *testing.T) {
			overlay := m.overlay(t)
			if !*teeth {
				return
			}
			output, err := exec.CommandContext(t.Context(), "go", "test", "-overlay="+overlay, "-vet=off", "-timeout=30m", "-run=^TestSchedules$", ".",
				"-seeds="+teethSeeds, "-only="+string(m.fails)).CombinedOutput()
			failure := regexp.MustCompile(`seed \d+: check ` + regexp.QuoteMeta(string(m.fails)) + ` failed.*`).Find(output)
			if err == nil || failure == nil {
				t.Fatalf("check %s has not failed in seeds %s: %v\n%s", m.fails, teethSeeds, err, output)
			}
			t.Logf("%s", failure)
		})
	}
}
