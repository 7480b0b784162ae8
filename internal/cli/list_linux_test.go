package cli

import (
	"strings"
	"syscall"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/workflow"
)

func headlines(s *site) {
	s.create("name: asking", `
  synchronization: {mutexes: [{name: helm}]}
  templates: [{name: main, dag: {tasks: [{name: review, template: ask}]}}, {name: ask, suspend: {}}]`)
	s.await("asking", workflow.Running)
	s.create("name: broken", `
  templates:
  - {name: main, dag: {tasks: [{name: shard, template: inner, withItems: [eu, us]}]}}
  - {name: inner, steps: [[{name: load, template: fail}]]}
  - {name: fail, container: {image: busybox, command: [sh, -c, "exit 3"]}}`)
	s.create("name: locked", `
  templates:
  - {name: main, steps: [[{name: steer, template: steer}]]}
  - {name: steer, suspend: {}, synchronization: {mutexes: [{name: helm}]}}`)
	s.await("broken", workflow.Failed)
	s.awaitStatus("locked", "Waiting for")

	const failure = "step shard(0:eu).load and 1 more failed: main: Error (exit code 3)\n"
	inOrder(s.T, s.succeeds("list"), "step review waits for approval\n", failure, "step steer waits for the mutex helm\n")
	inOrder(s.T, s.succeeds("get", "broken"), "MESSAGE "+failure)
}

func watchInAPipe(s *site) {
	s.create("name: a, labels: {team: data}", waitingSpec)
	s.create("name: other", waitingSpec)
	s.await("a", workflow.Running)
	table := s.start("list", "-w", "-l", "team=data", "--running").awaitOutput("waits for approval")
	names := s.start("list", "-w", "-o", "name", "--status", "Succeeded")
	events := s.start("list", "-w", "--prefix", "b", "--output-watch-events", "-o", "jsonpath={.type} {.object.status.phase}")

	s.succeeds("approve", "a")
	names.awaitOutput("/a\n")
	s.create("name: b, labels: {team: data}", waitingSpec)
	s.create("name: c, labels: {team: data}", waitingSpec)
	events.awaitOutput(" Running\n")
	table.awaitOutput("\nc ")
	must(s.T, s.workflows.Edit(s.Context(), "c", []byte(`{"metadata": {"labels": {"team": null}}}`)))
	s.succeeds("delete", "a", "b")
	events.awaitOutput("DELETED ")
	table.awaitOutput("Deleted")

	out := strings.Join(strings.Fields(table.signal(syscall.SIGINT).exits(130).stdout.String()), " ")
	inOrder(s.T, out, "NAME STATUS ", "a Running ", "a Succeeded ", "b Running ", "b Deleted ")
	if strings.Contains(out, "other") || strings.Count(out, "Deleted") != 1 || strings.Count(out, "NAME") != 1 {
		s.Errorf("it shows what the selection leaves out, or repeats its headings: %s", out)
	}
	if out := names.signal(syscall.SIGINT).exits(130).stdout.String(); out != namePrefix+"a\n" {
		s.Errorf("the names are %q", out)
	}
	inOrder(s.T, events.stdout.String(), "ADDED ", "DELETED ")
}

func watchOnATerminal(s *site) {
	p := s.command("list", "-w")
	drained := p.onTerminal()
	p.awaitOutput("No workflows yet.")
	s.create("name: first", waitingSpec)
	p.awaitOutput("waits for approval")
	s.succeeds("delete", "first")
	s.create("name: second", waitingSpec)
	p.awaitOutput("second ").signal(syscall.SIGINT).exits(130)

	out := drained()
	last := out[strings.LastIndex(out, "NAME"):]
	if !strings.Contains(last, "second ") || strings.Contains(last, "first") || !strings.HasSuffix(last, "\n") {
		s.Errorf("the last table is %q", last)
	}
}

func watchAcrossARestart(s *site, restart func(meanwhile func())) {
	s.create("name: before", waitingSpec)
	s.await("before", workflow.Running)
	p := s.start("list", "-w", "--no-headers").awaitOutput("before")
	restart(func() {
		p.awaitNote("Lost the cluster").signal(syscall.SIGSTOP) // It is to miss the deletion.
	})
	config, _ := connect(s.T, s.kubeconfig)
	s = newSite(s.T, config, s.kubeconfig, s.namespace)
	must(s.T, s.workflows.Delete(s.Context(), "before", metav1.DeleteOptions{}))
	s.awaitCount(0)
	s.create("name: after", waitingSpec)
	p.signal(syscall.SIGCONT).awaitOutput("after").signal(syscall.SIGINT).exits(130)
	inOrder(s.T, p.stdout.String(), "before   Running", "before   Deleted", "after")
}
