package cli

import (
	"io"
	"strings"
	"testing"

	"github.com/tiphys-io/tiphys/internal/testing/imagetest"
)

// stubbable has steps that cannot run here: they have no program, and their addresses are closed ports.
const stubbable = `
apiVersion: argoproj.io/v1alpha1
kind: ClusterWorkflowTemplate
metadata: {name: ml}
spec:
  templates:
  - name: main
    inputs: {parameters: [{name: ship}], artifacts: [{name: charts}]}
    steps:
    - - {name: db, template: db}
      - {name: ping, template: ping}
      - {name: train, template: train}
      - {name: shard, template: shard, withItems: [a, b]}
    - - {name: gate, template: gate}
    - - name: use
        template: use
        arguments:
          parameters: [{name: all, value: "{{inputs.parameters.ship}} {{steps.ping.outputs.result}} {{steps.train.outputs.parameters.score}}"}]
          artifacts:
          - {name: charts, from: "{{inputs.artifacts.charts}}"}
          - {name: model, from: "{{steps.train.outputs.artifacts.model}}"}
          - {name: notes, from: "{{steps.train.outputs.artifacts.notes}}"}
  - {name: db, daemon: true, container: {image: db, command: [missing]}}
  - {name: ping, http: {url: "http://127.0.0.1:1"}}
  - {name: gate, suspend: {}, outputs: {parameters: [{name: go, valueFrom: {supplied: {}}}]}}
  - {name: shard, container: {image: busybox, command: [echo, real]}}
  - name: train
    retryStrategy: {limit: 2, retryPolicy: Always}
    container: {image: trainer, command: [missing]}
    outputs:
      parameters: [{name: score, valueFrom: {path: /score}}, {name: unread, valueFrom: {path: /unread}}]
      artifacts: [{name: model, path: /model, http: {url: "http://127.0.0.1:1/model"}}, {name: notes, path: /notes}]
  - name: use
    inputs:
      parameters: [{name: all}]
      artifacts:
      - {name: charts, path: /mnt/charts}
      - {name: model, path: /mnt/model}
      - {name: notes, path: /mnt/notes}
      - {name: tides, path: /mnt/tides, http: {url: "http://127.0.0.1:1/tides"}}
    container: {image: busybox, command: [sh, -c, 'echo {{inputs.parameters.all}} $(cat /mnt/charts/north /mnt/model/weights /mnt/notes /mnt/tides)']}`

const stubsFile = `
stubs:
  db: {}
  train:
  - {error: node lost}
  - {exitCode: 7, message: out of memory}
  - {outputs: {score: 0.9}, artifacts: {model: {file: model}, notes: "fine\n"}, takes: 36h}
approvals:
  gate: {outputs: {go: "yes"}}`

func newStubAuthor(t *testing.T) *author {
	return newAuthor(t, map[string]string{
		"ml.yaml": stubbable, "stubs.yaml": stubsFile, "model/weights": "heavy\n", "charts/north": "Thrace\n", "tides": "low\n",
	})
}

var stubbableArgs = []string{"run", "ml.yaml", "--entrypoint", "main", "-p", "ship=Argo", "--artifact", "charts=charts"}

func TestStubsAndLocalFilesReachTheRealSteps(t *testing.T) {
	t.Parallel()
	args := append(stubbableArgs, "--artifact", "tides=tides", "--stubs", "stubs.yaml", "--stub", "ping:result=pong", "--stub", "shard(b)")
	out := newStubAuthor(t).command(args...).start().exits(0).stdout.String()
	inOrder(t, out, "train(0) Error after ", "node lost", "train(1) Failed after ", "stubbed: ", "(exit code 7): out of memory",
		"use | Argo pong 0.9 Thrace heavy fine low\n", "(6 steps stubbed)")
	if strings.Count(out, "| real") != 1 || !strings.Contains(out, "shard(0:a) | real") {
		t.Error("want only the first item to run")
	}
}

func TestMistakenFlagsAreRefusedBeforeAnythingRuns(t *testing.T) {
	t.Parallel()
	a := newStubAuthor(t)
	for flags, want := range map[string]string{
		"--stub trian":                 `--stub trian: there is no step or template "trian"; did you mean "train"?`,
		"--stub train.ping":            `there is no step "ping" in "train"`,
		"--stub shard(c)":              "the loop has no item shard(c)",
		"--stub gate":                  "takes an approval and no stub",
		"--stub train:score=1":         "lacks outputs.artifacts.model and outputs.artifacts.notes",
		"--stub train:scroe=1":         `did you mean "score"?`,
		"--stub train:model=nowhere":   "nowhere: no such file",
		"--stub train=1":               "want STEP or STEP:NAME=VALUE",
		"--approve train":              "train is no suspend step",
		"--approve gate":               "--approve gate:go=VALUE",
		"--approve gate --reject gate": "it contradicts --approve gate",
		"--rerun sue":                  `did you mean "use"?`,
		"--artifact tide=tides":        `did you mean "tides"?`,
		"--artifact tides=nowhere":     "nowhere: no such file",
		"--entrypoint mian":            `did you mean "main"?`,
		"--entrypoint=":                "has no entrypoint; choose a template with --entrypoint",
		"--from workflowtemplate/ml":   "clusterworkflowtemplate/ml",
		"--scheduled-time 2026-03-01":  "only a CronWorkflow supplies a zone",
		"--stubs stubs.yaml --stubs .": "not a directory",
	} {
		if p := a.command(append(stubbableArgs, strings.Fields(flags)...)...).start().exits(1); !strings.Contains(p.stderr.String(), want) || p.stdout.String() != "" {
			t.Errorf("%s: got %q, want %q", flags, p.stderr.String(), want)
		}
	}
}

func TestStubMayLackAnArtifactUntilARealStepReadsIt(t *testing.T) {
	t.Parallel()
	p := command(t, "", "run", "--allow-unconfined", "../../examples/etl", "--stubs", "../../examples/etl/pipeline.test.yaml",
		"--stub", `extract:ports=["Lemnos", "Troy", "Iolcus"]`).start().exits(1)
	inOrder(t, p.stderr.String(), `lacks the artifact "rows", which total(1:Troy) reads`)
}

func TestStubForAnItemThatALoopLacksStopsTheRun(t *testing.T) {
	t.Parallel()
	p := runSpec(t, `
  arguments: {parameters: [{name: ports, value: '["Iolcus", "Lemnos"]'}]}
  templates:
  - {name: main, steps: [[{name: sail, template: sail, withParam: "{{workflow.parameters.ports}}"}]]}
  - {name: sail, container: {image: busybox, command: [echo, heavy]}}`, "--stub", "sail(Lemons)").start().exits(1)
	inOrder(t, p.stderr.String(), "sail(Lemons) matches no step")
	if strings.Contains(p.stdout.String(), "| heavy") {
		t.Error("an item ran")
	}
}

func TestStubbedStepsImageIsNeverAskedFor(t *testing.T) {
	t.Parallel()
	u := newPuller(t)
	u.logIn("not " + imagetest.Password) // So any request would end the run.
	spec := "\n  templates: [{name: main, container: {image: " + u.Host + "/absent}, outputs: {parameters: [{name: p, valueFrom: {path: /p}}]}}]"
	inOrder(t, u.command(manifestOf(spec), "run", "-", "--stub", "main").start().exits(0).stdout.String(), "(1 step stubbed)")
}

func TestRunEndsIfItStartsSuspendedAndNobodyCanBeAsked(t *testing.T) {
	t.Parallel()
	p := command(t, "", "run", "--allow-unconfined", "../../examples/suspended.yaml").start().exits(1)
	inOrder(t, p.stderr.String(), "the workflow is suspended: waiting for the tide", "pass --resume")
	advice := strings.Fields(submatches(t, `\n    tiphys (run .*)`, p.stderr.String())[0])
	inOrder(t, command(t, "", advice...).start().exits(0).stdout.String(), "| the ship is afloat")
}

func TestDurationThatExpandsToNothingWaitsForApproval(t *testing.T) {
	t.Parallel()
	const spec = `
  arguments: {parameters: [{name: delay, value: ""}]}
  templates:
  - {name: main, steps: [[{name: gate, inline: {suspend: {duration: "{{workflow.parameters.delay}}"}}}]]}`
	inOrder(t, runSpec(t, spec).start().exits(1).stderr.String(), "waits for approval at gate")
	inOrder(t, runSpec(t, spec, "-p", "delay=1").start().exits(0).stdout.String(), "gate Succeeded")
	_, end, ended := strings.Cut(runSpec(t, spec, "-p", "delay=1h", "--approve", "gate").start().exits(0).stdout.String(), "gate Succeeded")
	if !ended || strings.Contains(end, "pausing") {
		t.Errorf("an approved step still says that it pauses, or has not ended: %q", end)
	}
}

func TestRunAsksOnATerminal(t *testing.T) {
	t.Parallel()
	p := newAuthor(t, map[string]string{"wf.yaml": manifestOf(`
  suspend: true
  templates:
  - name: main
    steps:
    - - {name: nap, inline: {suspend: {duration: "{{=0}}"}}}
    - - {name: review, template: review}
    - - {name: say, inline: {container: {image: busybox, command: [echo, "to {{steps.review.outputs.parameters.port}}"]}}}
  - name: review
    suspend: {}
    inputs: {parameters: [{name: port, default: Iolcus, enum: [Iolcus, Lemnos]}]}
    outputs: {parameters: [{name: port, valueFrom: {supplied: {}}}]}`)}).command("run", "wf.yaml")
	keyboard := p.atTerminal()
	for _, exchange := range [][2]string{{"Resume it? [y/n]", "y\n"}, {"Approve review? [y/n]", "\nyes\n"}, {"one of [Iolcus Lemnos]", "Troy\nLemnos\n"}} {
		p.awaitOutput(exchange[0])
		_, err := io.WriteString(keyboard, exchange[1])
		must(t, err)
	}
	p.exits(0)
	eventually(t, "the last step's output is read", func() bool { return strings.Contains(p.stdout.String(), "to Lemnos") })
}
