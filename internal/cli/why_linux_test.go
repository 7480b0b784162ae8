package cli

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tiphys-io/tiphys/workflow"
)

// awaitStatus waits until a workflow as it is stored holds some text.
func (s *site) awaitStatus(name, text string) {
	s.Helper()
	eventually(s.T, name+" says "+text, func() bool {
		stored, err := s.workflows.Read(s.Context(), name)
		must(s.T, err)
		_, status, _ := strings.Cut(string(stored.JSON), `"status":`)
		return strings.Contains(status, text)
	})
}

// explains asks about all workflows at once, and holds what is said of each against its parts.
func (s *site) explains(want map[string][]string) {
	s.Helper()
	answers := strings.Split(s.succeeds("why", "--all"), " "+s.namespace+"/")[1:]
	for _, answer := range answers {
		name, text, _ := strings.Cut(answer, "\n")
		inOrder(s.T, text, want[name]...)
		delete(want, name)
	}
	if len(want) > 0 {
		s.Errorf("nothing was said of %v", want)
	}
}

func whyItWaits(s *site) {
	const mutex = "synchronization: {mutexes: [{name: helm}]}"
	s.create("name: holder", "\n  "+mutex+waitingSpec)
	s.await("holder", workflow.Running)
	s.succeeds("suspend", "holder", "-m", "low tide\x1b[2J")
	s.create("name: waiter", "\n  "+mutex+waitingSpec)
	s.create("name: step", `
  templates:
  - {name: main, steps: [[{name: steer, template: steer}]]}
  - {name: steer, suspend: {}, `+mutex+`}`)
	s.create("name: held, finalizers: [example.com/audit]", waitingSpec)
	must(s.T, s.workflows.Delete(s.Context(), "held", metav1.DeleteOptions{}))
	s.create("name: foreign, labels: {"+workflow.LabelInstanceID+": other}", waitingSpec)
	s.create("name: paused", `
  templates:
  - {name: main, parallelism: 1, steps: [[{name: each, template: inner, withItems: [a, b]}]]}
  - {name: inner, steps: [[{name: nap, template: nap}]]}
  - {name: nap, suspend: {duration: 1h}}`)
	s.create("name: computed", `
  templates:
  - name: main
    steps: [[{name: nap, template: nap, withItems: ["5400", ""], arguments: {parameters: [{name: d, value: "{{item}}"}]}}]]
  - name: nap
    inputs: {parameters: [{name: d}]}
    suspend: {duration: "{{inputs.parameters.d}}"}
    synchronization: {mutexes: [{name: "berth{{inputs.parameters.d}}"}]}`)
	s.create("name: backoff", `
  templates:
  - name: main
    retryStrategy: {limit: 1, backoff: {duration: 1h}}
    container: {image: busybox, command: [sh, -c, "echo becalmed; exit 1"]}`)
	s.awaitStatus("waiter", "Waiting for")
	s.awaitStatus("step", "Waiting for")
	s.awaitStatus("backoff", "Backoff for")
	s.await("paused", workflow.Running)
	s.awaitStatus("computed", "pausing for")

	s.explains(map[string][]string{
		"holder":   {`holder is suspended: low tide\x1b[2J.`, "for approval", "tiphys resume", "tiphys approve"},
		"waiter":   {"waiter waits for the mutex helm, held by workflow holder (suspended: low tide"},
		"step":     {"Step steer waits for the mutex helm, held by workflow holder"},
		"held":     {"held was deleted", "the finalizer example.com/audit holds it"},
		"foreign":  {"No controller has picked foreign up", `instanceID is "other"`},
		"paused":   {"Step each(0:a).nap pauses", "1h", "its parallelism is 1"},
		"computed": {"Step nap(1:) has waited for approval", "Step nap(0:5400) pauses: the duration is 1 hour 30 minutes"},
		"backoff":  {"backs off for 1 hour", "exit code 1", "| becalmed\n"},
	})
}

// The local node has no scheduler and pulls nothing, so a gate holds the pods while the test reports for both.
func whyAPodDoesNotStart(s *site) {
	const spec = `
  podSpecPatch: '{"schedulingGates": [{"name": "example.com/dock"}]}'
  templates: [{name: main, container: {image: busybox, command: ["true"]}}]`
	for name, status := range map[string]string{
		"gated": `{}`,
		"large": `{"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "0/3 nodes are available: 3 Insufficient cpu."}]}`,
		"typo":  `{"containerStatuses": [{"name": "main", "state": {"waiting": {"reason": "ImagePullBackOff", "message": "no such image"}}}]}`,
	} {
		s.create("name: "+name, spec)
		eventually(s.T, name+" has a pod", func() bool { return len(s.podsOf(name)) > 0 })
		_, err := s.core.Pods(s.namespace).Patch(s.Context(), s.podsOf(name)[0].Name, types.MergePatchType, []byte(`{"status": `+status+`}`), metav1.PatchOptions{}, "status")
		must(s.T, err)
	}
	s.awaitStatus("large", "Insufficient cpu")
	s.awaitStatus("typo", "no such image")

	s.explains(map[string][]string{
		"gated": {"pod gated is behind the scheduling gate example.com/dock."},
		"large": {"Step large cannot be scheduled: 0/3 nodes are available: 3 Insufficient cpu.\n"},
		"typo":  {"Step typo cannot pull its image", "no such image"},
	})
}

func whyItEnded(s *site) {
	s.create("name: failed", `
  templates:
  - name: main
    dag: {tasks: [{name: build, template: inner}, {name: after, template: pass, depends: build}]}
  - name: inner
    steps: [[{name: flaky, template: fail, continueOn: {failed: true}}], [{name: ok, template: pass}], [{name: test, template: noisy}]]
  - {name: pass, container: {image: busybox, command: ["true"]}}
  - {name: fail, container: {image: busybox, command: ["false"]}}
  - {name: noisy, container: {image: busybox, command: [sh, -c, "seq 30; printf '\\033]0;title\\007\\n'; exit 7"]}}`)
	s.create("name: invalid", "\n  templates: [{name: other, suspend: {}}]")
	s.create("name: late", "\n  activeDeadlineSeconds: 1"+waitingSpec)
	s.create("name: fine", shellSpec("true"))
	s.create("name: huge", `
  templates:
  - {name: main, steps: [[{name: a, template: wide, withSequence: {count: 1000}}]]}
  - {name: wide, steps: [[{name: b, template: pause, withSequence: {count: 1000}}]]}
  - {name: pause, suspend: {}}`)
	for _, name := range []string{"failed", "invalid", "late", "fine", "huge"} {
		eventually(s.T, name+" ends", func() bool { return s.read(name).Status.Phase.Finished() })
	}

	s.explains(map[string][]string{
		"failed":  {"Step build.test failed: ", "(exit code 7).\n | 22\n", "| 30\n", `| \x1b]0;title\a`, "logs -n " + s.namespace + " failed build.test\n"},
		"invalid": {"invalid failed: ", "spec.entrypoint"},
		"late":    {"late ran out of its activeDeadlineSeconds, 1"},
		"fine":    {"fine succeeded after"},
		"huge":    {"huge was ended for its size", "more than 250000 nodes; split it"},
	})
}

func whyASemaphore(s *site) {
	sizes := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "sizes"}, Data: map[string]string{"oars": "2", "none": "0", "lost": "0"}}
	_, err := s.core.ConfigMaps(s.namespace).Create(s.Context(), sizes, metav1.CreateOptions{})
	must(s.T, err)
	semaphore := func(key string) string {
		return "synchronization: {semaphores: [{configMapKeyRef: {name: sizes, key: " + key + "}}]}"
	}
	const group = ", annotations: {" + workflow.AnnotationConcurrencyGroup + ": g}"
	s.create("name: holder"+group, "\n  "+semaphore("oars")+waitingSpec)
	s.await("holder", workflow.Running)
	s.create("name: loop", `
  templates:
  - {name: main, steps: [[{name: each, template: row, withItems: [a, b, c]}]]}
  - {name: row, suspend: {}, `+semaphore("oars")+`}`)
	s.awaitStatus("loop", `"holding"`)
	for _, key := range []string{"oars", "none", "lost"} {
		s.create("name: "+key, "\n  "+semaphore(key)+waitingSpec)
		s.awaitStatus(key, "Waiting for")
	}
	s.create("name: grouped"+group, waitingSpec)
	_, err = s.core.ConfigMaps(s.namespace).Patch(s.Context(), "sizes", types.MergePatchType, []byte(`{"data": {"lost": null}}`), metav1.PatchOptions{})
	must(s.T, err)
	s.awaitStatus("lost", "no key")
	s.awaitStatus("grouped", "Waiting for")

	s.explains(map[string][]string{
		"loop":    {"Steps each(1:b) and each(2:c) wait for the semaphore sizes/oars, held by workflow holder and its own step each(0:a)."},
		"oars":    {"oars waits for the semaphore sizes/oars, held by workflow holder and step each(0:a) of workflow loop."},
		"none":    {"none waits for the semaphore sizes/none, whose size is 0."},
		"lost":    {"lost waits for the semaphore sizes/lost, which cannot be used: ConfigMap"},
		"grouped": {`grouped waits for the concurrency group "g", held by workflow holder.`},
	})
	inOrder(s.T, s.succeeds("list", "--status", "Pending"), `waits for the concurrency group "g"`, "waits for the semaphore sizes/lost\n")
}

func whyANamespacesLimit(s *site) {
	label := []byte(`{"metadata": {"labels": {"` + workflow.LabelParallelismLimit + `": "1"}}}`)
	_, err := s.core.Namespaces().Patch(s.Context(), s.namespace, types.MergePatchType, label, metav1.PatchOptions{})
	must(s.T, err)
	s.create("name: first", waitingSpec)
	s.await("first", workflow.Running)
	s.succeeds("suspend", "first", "-m", "low tide")
	eventually(s.T, "the controller knows the label", func() bool {
		s.create("name: second", waitingSpec)
		eventually(s.T, "second has a phase", func() bool { return s.read("second").Status.Phase != "" })
		if s.read("second").Status.Phase == workflow.Pending {
			return true
		}
		s.succeeds("delete", "second")
		return false
	})

	s.explains(map[string][]string{"second": {
		"second waits for its turn: its namespace's label " + workflow.LabelParallelismLimit + " lets 1 run at once. ",
		"first (suspended: low tide).",
	}})
	inOrder(s.T, s.succeeds("list"), "second Pending ", "waits for its turn")
}
