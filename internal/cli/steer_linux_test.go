package cli

import (
	"crypto/rand"
	"encoding/base64"
	"slices"
	"strings"

	"github.com/tiphys-io/tiphys/workflow"
)

// landingSpec has a first step that succeeds, and a second that fails unless the port is Colchis.
const landingSpec = `
  arguments: {parameters: [{name: port, value: Lemnos}]}
  templates:
  - {name: main, steps: [[{name: sail, template: sail}], [{name: land, template: land}]]}
  - {name: sail, container: {image: busybox, command: [cat, /proc/sys/kernel/random/uuid]}}
  - {name: land, container: {image: busybox, command: [sh, -c, "echo at {{workflow.parameters.port}}; test {{workflow.parameters.port}} = Colchis"]}}`

func retryAndResubmit(s *site) {
	s.create("name: wf", landingSpec)
	p := s.start("watch", "wf").exits(1)
	inOrder(s.T, p.stdout.String(), "wf Failed after", "Step land failed", "| at Lemnos\n", "tiphys retry -n "+s.namespace+" wf\n")
	voyage := s.succeeds("logs", "wf", "sail")

	inOrder(s.T, s.succeeds("resubmit", "wf", "--memoized", "-p", "port=Colchis", "--watch"), " created from wf\n", "○ sail", "✔ land")
	inOrder(s.T, s.succeeds("retry", "wf", "-p", "port=Colchis", "--log"), "/wf retried\n", "land | at Colchis\n", "wf Succeeded")
	if out := s.succeeds("logs", "wf"); out != "sail | "+voyage+"land | at Colchis\n" {
		s.Errorf("after the retry the output is %q, and the first step's was %q", out, voyage)
	}

	inOrder(s.T, s.fails("retry", "wf"), "the workflow succeeded; --step")
	mended := fileWith(s.T, manifestOf(strings.Replace(landingSpec, "echo at", "echo ashore at", 1)))
	p = s.start("retry", "wf", "--step", "land", "--file", mended, "--log").exits(0)
	inOrder(s.T, p.stdout.String(), "land | ashore at Colchis\n")
	inOrder(s.T, p.stderr.String(), `parameter port stays "Colchis"`)
}

func retryWithAMendedTemplate(s *site) {
	s.store(workflow.TemplateKind, "job", "\n  entrypoint: main"+shellSpec("exit 1"))
	s.create("name: wf", "\n  workflowTemplateRef: {name: job}")
	s.await("wf", workflow.Failed)
	const mend = `{"spec": {"templates": [{"name": "main", "container": {"image": "busybox", "command": ["echo", "mended"]}}]}}`
	must(s.T, s.workflows.Templates(false).Edit(s.Context(), "job", []byte(mend)))

	inOrder(s.T, s.start("retry", "wf", "--watch").exits(1).stdout.String(), "exit code 1", "--refresh")
	inOrder(s.T, s.succeeds("retry", "wf", "--refresh", "--log"), "wf | mended\n")
}

func approveAndReject(s *site) {
	s.create("name: wf", `
  templates:
  - name: main
    steps:
    - [{name: legal, template: gate}, {name: review, template: ask}]
    - [{name: ship, template: ship, arguments: {parameters: [{name: to, value: "{{steps.review.outputs.parameters.target}}"}]}}]
  - {name: gate, suspend: {}}
  - name: ask
    inputs: {parameters: [{name: target, value: staging, enum: [staging, live]}]}
    outputs: {parameters: [{name: target, valueFrom: {supplied: {}}}]}
    suspend: {}
  - {name: ship, inputs: {parameters: [{name: to}]}, container: {image: busybox, command: [echo, "to {{inputs.parameters.to}}"]}}`)
	s.await("wf", workflow.Running)
	// The output of a step that has yet to begin can be followed.
	logs := s.start("logs", "wf", "ship", "-f")

	inOrder(s.T, s.fails("approve", "wf"), "several steps wait", "legal, review")
	inOrder(s.T, s.fails("approve", "wf", "review"), "needs a value", "wf review -p target=VALUE")
	inOrder(s.T, s.fails("approve", "wf", "review", "-p", "target=moon"), `["staging" "live"]`)
	inOrder(s.T, s.succeeds("approve", "wf", "review", "-p", "target=live"), "/wf approved at review\n")
	inOrder(s.T, s.succeeds("resume", "wf"), "/wf approved at legal\n")
	inOrder(s.T, logs.exits(0).stdout.String(), "to live\n")

	s.create("name: veto", waitingSpec)
	s.await("veto", workflow.Running)
	inOrder(s.T, s.succeeds("reject", "veto", "-m", "too soon"), "/veto rejected")
	inOrder(s.T, s.start("wait", "veto", "wf").exits(1).stdout.String(), "veto Failed", "too soon")
	s.succeeds("retry", "veto")
	s.await("veto", workflow.Running)
	s.succeeds("approve", "veto")
	s.succeeds("wait", "--all")
}

func stopAndTerminate(s *site) {
	const spec = `
  onExit: bye
  templates: [{name: main, suspend: {}}, {name: bye, container: {image: busybox, command: ["true"]}}]`
	for _, name := range []string{"stop", "terminate", "delete"} {
		s.create("name: "+name, spec)
		s.await(name, workflow.Running)
	}
	inOrder(s.T, s.fails("wait", "stop", "--timeout", "1ms"), "has not finished within 1ms")
	inOrder(s.T, s.fails("retry", "stop"), "has not finished", "tiphys stop")

	for verb, handled := range map[string]bool{"stop": true, "terminate": false} {
		s.succeeds(verb, verb, "--wait")
		wf, err := s.workflows.Get(s.Context(), verb)
		must(s.T, err)
		if handler, _ := wf.Status.Nodes.Find(verb, verb+".onExit"); wf.Status.Phase != workflow.Failed || (handler != nil && handler.Phase == workflow.Succeeded) != handled {
			s.Errorf("after %s the workflow is %s, and its exit handler %+v", verb, wf.Status.Phase, handler)
		}
	}
	inOrder(s.T, s.succeeds("why", "stop", "terminate"), "stop was stopped after", "terminate was terminated after")
	inOrder(s.T, s.fails("stop", "stop"), "has already finished")

	watch := s.start("watch", "delete").awaitOutput("tiphys approve")
	s.succeeds("delete", "delete")
	inOrder(s.T, watch.exits(1).stderr.String(), "deleted before it finished")
}

func logsOfSteps(s *site) {
	dir := s.TempDir() // A confined step has to make its own.
	noise := dir + "/{{inputs.parameters.x}}"
	s.create("name: wf", `
  templates:
  - {name: main, steps: [[{name: each, template: count, withItems: [a, b], arguments: {parameters: [{name: x, value: "{{item}}"}]}}]]}
  - name: count
    inputs: {parameters: [{name: x}]}
    # The output is too long for the termination message, so the courier prints it.
    outputs: {parameters: [{name: noise, valueFrom: {path: "`+noise+`"}}]}
    container: {image: busybox, command: [sh, -c, "seq 2; printf '{{inputs.parameters.x}}\\033[2J\\n'; mkdir -p `+dir+`; head -c 9000 /dev/urandom | base64 >`+noise+`"]}`)
	s.await("wf", workflow.Succeeded)

	for want, args := range map[string][]string{
		"1\n2\nb\\x1b[2J\n": {"each(1)"},
		"a\x1b[2J\n":        {"each(0)", "--tail", "1", "--raw"},
		"each(0:a) | a\\x1b[2J\neach(1:b) | b\\x1b[2J\n": {"count", "--tail", "1"},
	} {
		out := s.succeeds(append([]string{"logs", "wf"}, args...)...)
		if !slices.Equal(slices.Sorted(strings.Lines(out)), slices.Sorted(strings.Lines(want))) {
			s.Errorf("logs %v printed %q, want %q", args, out, want)
		}
	}
	inOrder(s.T, s.fails("logs", "wf", "eachh"), `did you mean "each"?`)
	inOrder(s.T, s.fails("logs", "wf", "-c", "db"), `no pod has a container "db"`)
}

func longLoop(s *site) {
	const spec = `
  templates:
  - {name: main, steps: [[{name: each, template: fail, withSequence: {count: "5000"}, when: "{{item}} == 4321"}]]}
  - {name: fail, container: {image: busybox, command: ["false"]}}`
	s.create("name: wf", spec)
	watched := s.start("watch", "wf").exits(1).stdout.String()
	for _, out := range []string{watched, s.succeeds("get", "wf")} {
		inOrder(s.T, out, "each(0:0)", "✖ each(4321:4321)", "… 4996 more: 4996 Skipped")
		if lines := strings.Count(out, "\n"); lines > 50 {
			s.Errorf("a loop takes %d lines", lines)
		}
	}
	if items := strings.Count(s.succeeds("get", "wf", "--unfold"), " each("); items < 5000 {
		s.Errorf("--unfold shows %d items", items)
	}

	s.awaitStatus("wf", "compressedNodes")
	mended := fileWith(s.T, manifestOf(strings.Replace(spec, `"false"`, `"true"`, 1)))
	inOrder(s.T, s.succeeds("retry", "wf", "--file", mended, "--watch"), "… 4997 more: 4996 Skipped, 1 Succeeded")
}

func offloadedNodes(s *site) {
	noise := make([]byte, 500<<10)
	_, _ = rand.Read(noise) // it never fails
	ballast := "x" + base64.StdEncoding.EncodeToString(noise)
	s.create("name: wf", strings.Replace(landingSpec, "steps: [", "steps: [[{name: gate, template: gate}], ", 1)+`
  - {name: gate, inputs: {parameters: [{name: ballast, value: `+ballast+`}]}, suspend: {}}`)
	s.awaitStatus("wf", "offloadNodeStatusVersion")
	watching := s.start("watch", "wf")
	inOrder(s.T, s.succeeds("approve", "wf"), "/wf approved at gate\n")
	inOrder(s.T, watching.exits(1).stdout.String(), "wf Failed after", "Step land failed", "| at Lemnos\n")

	inOrder(s.T, s.succeeds("get", "wf"), "✔ gate", "✔ sail", "✖ land")
	inOrder(s.T, s.succeeds("why", "wf"), "Step land failed")
	inOrder(s.T, s.succeeds("graph", "wf"), "gate", "sail", "land")
	inOrder(s.T, s.succeeds("list"), "wf", "Failed")
	if out := s.succeeds("get", "wf", "-o", "json"); strings.Count(out, ballast) != 2 || strings.Contains(out, "offloadNode") {
		s.Error("-o json does not have the nodes in place of their reference")
	}
	voyage := s.succeeds("logs", "wf", "sail")

	inOrder(s.T, s.succeeds("resubmit", "wf", "--memoized", "-p", "port=Colchis"), " created from wf\n")
	copied := strings.TrimSpace(strings.TrimPrefix(s.succeeds("get", "@latest", "-o", "name"), namePrefix))
	s.awaitStatus(copied, "offloadNodeStatusVersion")
	inOrder(s.T, s.succeeds("approve", copied), "approved at gate\n")
	inOrder(s.T, s.succeeds("watch", copied), "○ sail", "✔ land")

	inOrder(s.T, s.succeeds("retry", "wf", "-p", "port=Colchis", "--log"), "land | at Colchis\n", "wf Succeeded")
	if out := s.succeeds("logs", "wf", "sail"); out != voyage {
		s.Errorf("the retry has changed the first step's output from %q to %q", voyage, out)
	}
}
