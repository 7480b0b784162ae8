package engine_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/tiphys-io/tiphys/internal/testing/argocli"
	"github.com/tiphys-io/tiphys/internal/testing/exectest"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/clientedit"
	"github.com/tiphys-io/tiphys/workflow/engine"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
)

var update = flag.Bool("update", false, "rewrite the expectations in testdata")

// TestScenarios plays the stories in testdata; README.md there has their format.
func TestScenarios(t *testing.T) {
	files, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(files) == 0 {
		t.Fatalf("no scenarios: %v", err)
	}
	for _, file := range files {
		t.Run(filepath.Base(file), func(t *testing.T) {
			want, err := os.ReadFile(file)
			if err != nil {
				t.Fatal(err)
			}
			s := &story{t: t}
			var blocks []string
			for block := range strings.SplitSeq(strings.TrimSpace(string(want)), "\n\n") {
				input, _, _ := strings.Cut(block, "\n----")
				blocks = append(blocks, input+"\n----\n"+s.tell(input)+"\n")
			}
			got := strings.Join(blocks, "\n")
			if *update {
				s.must(os.WriteFile(file, []byte(got), 0o644))
			} else if diff := cmp.Diff(strings.Split(string(want), "\n"), strings.Split(got, "\n")); diff != "" {
				t.Errorf("-want +got:\n%s", diff)
			}
		})
	}
}

// parse makes a workflow "w" of a spec in YAML. It gains the shared templates and the entrypoint "main".
func parse(t tester, spec string) *workflow.Workflow {
	t.Helper()
	wf := &workflow.Workflow{ObjectMeta: metav1.ObjectMeta{Name: "w", Namespace: "ns"}, Spec: workflow.Spec{Entrypoint: "main"}}
	var shared []workflow.Template
	data, err := os.ReadFile("testdata/templates.yaml")
	if err == nil {
		err = yaml.UnmarshalStrict(data, &shared)
	}
	if err == nil {
		err = yaml.UnmarshalStrict([]byte(spec), &wf.Spec)
	}
	if err != nil {
		t.Fatalf("%v in\n%s", err, spec)
	}
	wf.Spec.Templates = append(wf.Spec.Templates, shared...)
	return wf
}

type story struct {
	*world
	t *testing.T
	// shown is the last description, and output what the current block has printed.
	shown, output []string
	// past keeps the last pod of each node, also after its release.
	past map[string]*corev1.Pod
}

// tell runs one block, and returns the actions and what has changed.
func (s *story) tell(input string) string {
	s.output = nil
	commands, spec, isNew := strings.Cut(input, "\nspec:\n")
	if isNew {
		s.world, s.shown, s.past = newWorld(s.t, parse(s.t, spec)), nil, map[string]*corev1.Pod{}
	}
	quiet := false
	s.onAction = func(verb string, pod *corev1.Pod) {
		if s.past[nodeName(pod)] = pod; !quiet {
			s.output = append(s.output, verb+" "+nodeName(pod))
		}
	}
	s.onNote = func(note string) { s.output = append(s.output, note) }
	for line := range strings.Lines(commands) {
		if words := strings.Fields(line); words[0] != "#" {
			quiet = words[0] == "run"
			s.command(words[0], words[1:])
		}
	}
	s.settle()
	lines := describe(s.in.Workflow)
	for i, line := range lines {
		if i == 0 || !slices.Contains(s.shown, line) {
			s.output = append(s.output, line)
		}
	}
	s.output = slices.Concat(s.output, describeLocks(s.in.Workflow), describeHolds(&s.last))
	if s.shown = lines; !s.last.Wait.Wake.IsZero() {
		s.output = append(s.output, "wake in "+s.last.Wait.Wake.Sub(s.in.Now).String())
	}
	return strings.Join(s.output, "\n")
}

func (s *story) command(verb string, args []string) {
	switch verb {
	case "step":
		s.settle()
	case "run":
		s.drain()
	case "advance":
		d, err := time.ParseDuration(args[0])
		s.must(err)
		s.in.Now = s.in.Now.Add(d)
	case "pod":
		s.podCommand(s.past[args[0]], args[1], strings.Join(args[2:], " "))
	case "refuse":
		s.refusal = &facts.CreateError{Permanent: args[0] == "permanently", Message: strings.Join(args[1:], " ")}
	case "accept":
		s.refusal = nil
	case "configmap":
		labels := map[string]string{workflow.LabelConfigMapType: args[1]}
		s.configMaps[args[0]] = &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Data: pairs(args[2:])}
	case "abort":
		s.store(engine.AbortSafely(s.in, "its status was refused").Workflow)
	case "restart":
		s.forget()
	case "annotate":
		s.annotate(strings.Join(args, " "))
	case "delete":
		s.edit(func(wf *workflow.Workflow) { wf.DeletionTimestamp = new(metav1.NewTime(s.in.Now)) })
	case "namespace":
		s.terminating, s.refusal = true, &facts.CreateError{Permanent: true, Message: "the namespace is being terminated"}
	case "exec":
		s.answer(s.past[args[0]], args[1], args[2:])
	case "graph":
		s.output = append(s.output, describeEdges(s.in.Workflow)...)
	case "metadata":
		wf := s.in.Workflow
		s.output = append(s.output, s.encode(wf.Labels), s.encode(wf.Annotations), s.encode(wf.Status.Conditions), s.encode(wf.Status.ResourcesDuration))
	default:
		if !s.platformCommand(verb, args) {
			s.clientCommand(verb, args)
		}
	}
}

func (s *story) clientCommand(verb string, args []string) {
	switch verb {
	case "suspend":
		s.edit(func(wf *workflow.Workflow) { wf.Spec.Suspend = new(true) })
	case "shutdown":
		s.edit(func(wf *workflow.Workflow) { wf.Spec.Shutdown = workflow.ShutdownStrategy(args[0]) })
	case "resume":
		s.resume()
	case "set":
		values := pairs(args[1:])
		edit := clientedit.NodeEdit{Phase: workflow.Phase(values["phase"]), Message: values["message"], Outputs: values}
		delete(values, "phase")
		delete(values, "message")
		wf, err := argocli.SetNode(s.in.Workflow, args[0], edit, s.in.Now)
		s.must(err)
		s.store(wf)
	case "retry":
		s.output = append(s.output, fmt.Sprint("delete ", s.retry(clientedit.RetryOptions{Parameters: pairs(args)})))
	case "resubmit":
		s.resubmit(args[0])
	default:
		s.t.Fatalf("unknown command %q", verb)
	}
}

func (s *story) podCommand(created *corev1.Pod, verb, text string) {
	if created == nil {
		s.t.Fatalf("no such pod to which %q could happen, in\n%s", verb, strings.Join(describe(s.in.Workflow), "\n"))
	}
	switch pod := s.findPod(created.Name); verb {
	case "runs":
		s.start(pod, text)
	case "succeeds":
		s.exit(pod, 0, text)
	case "fails":
		code, err := strconv.Atoi(text)
		s.must(err)
		s.exit(pod, code, "")
	case "is-stubborn":
		s.stubborn[pod.Name] = true
	case "changes-hands":
		disown(pod)
	case "serves":
		s.serve(pod, text)
	case "waits":
		setMain(pod, corev1.PodPending, corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: text}})
	case "status":
		s.must(yaml.UnmarshalStrict([]byte(text), &pod.Status))
	case "vanishes":
		delete(s.in.Pods, pod.Name)
		delete(s.released, pod.Name)
	case "terminates":
		pod.DeletionTimestamp = new(metav1.NewTime(s.in.Now))
	case "lingers":
		s.in.Pods[created.Name] = created
	case "shows":
		spec := &created.Spec
		fields := map[string]any{
			"argv": argv(created), "affinity": spec.Affinity, "deadline": spec.ActiveDeadlineSeconds, "nodeSelector": spec.NodeSelector,
			"image": exectest.Main(spec).Image, "detached": created.Labels[workflow.LabelDetached], "inits": len(spec.InitContainers),
			"loads": describeLoads(s.t, created),
		}
		s.output = append(s.output, nodeName(created)+" "+text+": "+s.encode(fields[text]))
	default:
		s.t.Fatalf("unknown pod command %q", verb)
	}
}

func pairs(args []string) map[string]string {
	values := map[string]string{}
	for _, arg := range args {
		key, value, _ := strings.Cut(arg, "=")
		values[key] = value
	}
	return values
}
