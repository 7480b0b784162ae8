package engine_test

import (
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/internal/testing/argocli"
	"github.com/tiphys-io/tiphys/internal/testing/exectest"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/clientedit"
	"github.com/tiphys-io/tiphys/workflow/engine"
	"github.com/tiphys-io/tiphys/workflow/engine/facts"
	"github.com/tiphys-io/tiphys/workflow/engine/plan"
	"github.com/tiphys-io/tiphys/workflow/engine/platform"
	"github.com/tiphys-io/tiphys/workflow/wait"
)

// tester is what testing.TB and rapid.T have in common.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
}

var epoch = time.Date(2030, time.March, 4, 5, 6, 7, 0, time.UTC)

// world plays the controller, the API server and the kubelets around one workflow.
type world struct {
	t    tester
	in   engine.Input
	last engine.Result

	// The cluster's state, which the engine learns only by asking.
	configMaps map[string]*corev1.ConfigMap
	logs       map[string][]byte
	// refusal is the API server's answer to every create, if it is not nil.
	refusal *facts.CreateError
	// released holds the pods that exist and that the engine no longer sees.
	released    map[string]*corev1.Pod
	terminating bool
	// stubborn names the pods that run on when they are told to stop.
	stubborn map[string]bool
	// created counts the pods, to give them UIDs.
	created int
	// execs are the commands under way, by key.
	execs map[string]plan.Exec

	fakeCluster

	// unchecked turns the invariants off, for huge or damaged workflows.
	unchecked bool
	// shadowed holds the steps of an unchecked world against those with a cache, as those of a checked one are.
	shadowed bool
	shadow   shadow
	// ownStatus is the version that the engine stored last. A client's edit makes another.
	ownStatus string
	// reopened is set after a client's retry or resubmit.
	reopened bool
	// onAction is told of each thing that is done to a pod.
	onAction func(verb string, pod *corev1.Pod)
	// onNote is told of the other actions that come with a write.
	onNote func(string)
}

func newWorld(t tester, wf *workflow.Workflow) *world {
	w := &world{t: t, configMaps: map[string]*corev1.ConfigMap{}, logs: map[string][]byte{}, onAction: func(string, *corev1.Pod) {}}
	w.in = engine.Input{Now: epoch, Settings: platform.Settings{ExecutorImage: "exec", AgentImage: "agent"}, Pods: map[string]*corev1.Pod{}}
	w.in.Settings.StoreURL, w.stubborn = "http://store", map[string]bool{}
	w.released, w.fakeCluster, w.onNote = map[string]*corev1.Pod{}, newFakeCluster(), func(string) {}
	wf.UID, wf.CreationTimestamp = "1234", metav1.NewTime(epoch)
	w.store(wf)
	w.forget()
	return w
}

// forget drops the facts, as a controller does when a new run starts.
func (w *world) forget() {
	w.in.Facts = facts.Facts{
		OfRun: facts.OfRun{
			Created: map[string]bool{}, Gone: map[string]bool{}, CreateErrors: map[string]facts.CreateError{},
			Logs: map[string]facts.Log{}, Entrypoints: map[string]facts.Entrypoint{},
		},
		OfReconcile: facts.OfReconcile{ConfigMaps: map[string]facts.ConfigMap{}, Execs: map[string]facts.ExecResult{}},
	}
	w.execs = nil
	w.forgetPassing()
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatalf("%v", err)
	}
}

func (w *world) encode(value any) string {
	data, err := json.Marshal(value)
	w.must(err)
	return string(data)
}

func (w *world) status() *workflow.Status { return &w.in.Workflow.Status }

func (w *world) store(wf *workflow.Workflow) {
	version := 0
	if w.in.Workflow != nil {
		version, _ = strconv.Atoi(w.in.Workflow.ResourceVersion)
	}
	stored := *wf
	stored.ResourceVersion = strconv.Itoa(version + 1)
	w.in.Workflow = &stored
}

// edit changes a copy of the workflow and stores that.
func (w *world) edit(change func(*workflow.Workflow)) {
	wf := w.in.Workflow.DeepCopy()
	change(wf)
	w.store(wf)
}

// settle steps and acts until the engine asks for nothing new.
func (w *world) settle() {
	w.t.Helper()
	for range 1000 {
		w.decide()
		freed := false
		if w.last.Change != engine.Unchanged {
			freed = w.keep()
			w.store(w.last.Workflow)
			w.ownStatus = w.in.Workflow.ResourceVersion
		}
		if acted, learned := w.act(), w.learn(); !acted && !learned && !freed && !w.last.Wait.Has(wait.Turn) {
			return
		}
	}
	w.t.Fatalf("the engine never comes to rest")
}

// decide steps, and again if the engine asks for a fact that holds for one pass only.
func (w *world) decide() {
	defer w.forgetPassing()
	for again := true; again; again = w.consult() || w.look() {
		switch {
		case !w.unchecked:
			w.last = w.checkedStep()
		case w.shadowed:
			w.last = w.step()
		default:
			w.last = engine.Step(w.in)
		}
	}
}

// act carries out the last result, and reports whether the engine has yet to see what came of it.
func (w *world) act() (news bool) {
	for _, pod := range w.last.After.Release {
		w.onAction("release", pod)
		delete(w.in.Pods, pod.Name)
		if w.status().Nodes[pod.Annotations[workflow.AnnotationNodeID]].Replaces(pod) {
			delete(w.in.Facts.Created, pod.Name)
			news = true
			continue
		}
		if pod.Spec.NodeName != "" || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
			w.released[pod.Name] = pod
		}
		news = news || w.last.Needs.AllPods
	}
	news = w.stopPods() || news
	w.runCommands()
	news = w.deletePods() || news
	for _, pod := range w.last.After.Create {
		if w.terminating {
			w.in.Facts.Namespace = facts.NamespaceTerminating
		}
		if w.refusal != nil {
			news = news || w.in.Facts.CreateErrors[pod.Name] != *w.refusal
			w.in.Facts.CreateErrors[pod.Name] = *w.refusal
			continue
		}
		w.onAction("create", pod)
		delete(w.in.Facts.CreateErrors, pod.Name)
		delete(w.released, pod.Name)
		w.in.Pods[pod.Name], w.in.Facts.Created[pod.Name], news = pod.DeepCopy(), true, true
		w.created++
		w.in.Pods[pod.Name].UID = types.UID("pod-" + strconv.Itoa(w.created))
	}
	return news
}

// stopPods plays the cleanup queue and a kubelet. A pod that is not stubborn ends at once.
func (w *world) stopPods() (news bool) {
	for _, pod := range w.last.After.Stop {
		w.onAction("stop", pod)
		if pod.Spec.NodeName == "" {
			pod.DeletionTimestamp = new(metav1.NewTime(w.in.Now))
			continue
		}
		pod.Annotations[workflow.AnnotationStopAt] = w.in.Now.Format(time.RFC3339)
		if !w.stubborn[pod.Name] {
			w.exit(pod, 143, "")
		}
	}
	return len(w.last.After.Stop) > 0
}

func (w *world) learn() bool {
	needs, known := w.last.Needs, w.in.Facts
	for _, name := range needs.Pods {
		known.Gone[name] = true
	}
	for _, need := range needs.Logs {
		known.Logs[need.Pod] = facts.Log{Data: w.logs[need.Pod]}
	}
	for _, name := range needs.ConfigMaps {
		known.ConfigMaps[name] = facts.ConfigMap{Object: w.configMaps[name]}
	}
	for _, need := range needs.Entrypoints {
		known.Entrypoints[need.Image] = facts.Entrypoint{Entrypoint: []string{"echo"}, Cmd: []string{"from-image"}}
	}
	return len(needs.Pods)+len(needs.Logs)+len(needs.ConfigMaps)+len(needs.Entrypoints) > 0
}

func nodeName(pod *corev1.Pod) string { return pod.Annotations[workflow.AnnotationNodeName] }

// livePods returns the pods that have not ended, by the names of their nodes.
func (w *world) livePods() []*corev1.Pod {
	pods := slices.DeleteFunc(slices.Collect(maps.Values(w.in.Pods)), func(pod *corev1.Pod) bool {
		return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
	})
	slices.SortFunc(pods, func(a, b *corev1.Pod) int { return strings.Compare(nodeName(a), nodeName(b)) })
	return pods
}

func setMain(pod *corev1.Pod, phase corev1.PodPhase, state corev1.ContainerState) {
	pod.Status.Phase = phase
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: workflow.MainContainer, State: state}}
}

func (w *world) start(pod *corev1.Pod, host string) {
	now := metav1.NewTime(w.in.Now)
	pod.Spec.NodeName, pod.Status.StartTime = host, &now
	setMain(pod, corev1.PodRunning, corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: now}})
}

// serve starts a pod and makes it ready.
func (w *world) serve(pod *corev1.Pod, ip string) {
	w.start(pod, "host")
	pod.Status.PodIP, pod.Status.ContainerStatuses[0].Ready = ip, true
}

// exit ends a pod. Each output that it was asked for has the given value.
func (w *world) exit(pod *corev1.Pod, code int, value string) {
	now := metav1.NewTime(w.in.Now)
	end := &corev1.ContainerStateTerminated{ExitCode: int32(code), StartedAt: now, FinishedAt: now}
	if pod.Status.StartTime != nil {
		end.StartedAt = *pod.Status.StartTime
	}
	if run := exectest.Wanted(exectest.Main(&pod.Spec).Command); run != nil {
		outputs := &execapi.Report{Parameters: map[string]string{}}
		if run.Result {
			outputs.Result = &value
		}
		for _, parameter := range run.Parameters {
			outputs.Parameters[parameter.Name] = value
		}
		var frames []string
		end.Message, frames = execapi.Encode(outputs, "", run.Limit)
		w.logs[pod.Name] = []byte(strings.Join(frames, ""))
	}
	phase := corev1.PodSucceeded
	if code != 0 {
		phase = corev1.PodFailed
	}
	setMain(pod, phase, corev1.ContainerState{Terminated: end})
	finishOthers(pod, *end)
}

// argv is the user's command as the kubelet would run it.
func argv(pod *corev1.Pod) []string {
	main := exectest.Main(&pod.Spec)
	command := main.Command
	if run := exectest.Wanted(command); run != nil {
		command = run.Command
	}
	words := slices.Concat(command, main.Args)
	for i := range words {
		words[i] = strings.ReplaceAll(words[i], "$$", "$")
	}
	return words
}

// execute ends a pod as its command says: "exit CODE" or "echo VALUE".
func (w *world) execute(pod *corev1.Pod) {
	words := argv(pod)
	value, code := strings.Join(words[1:], " "), 0
	if words[0] == "exit" {
		var err error
		code, err = strconv.Atoi(value)
		w.must(err)
	}
	w.exit(pod, code, value)
}

// drain executes pods, a wave at a time, until none is left.
func (w *world) drain() {
	for w.settle(); len(w.livePods()) > 0; w.settle() {
		for _, pod := range w.livePods() {
			w.execute(pod)
		}
	}
}

func (w *world) resume() {
	wf, err := argocli.Resume(w.in.Workflow, w.in.Now)
	w.must(err)
	w.store(wf)
}

func (w *world) retry(options clientedit.RetryOptions) (podNames []string) {
	wf, podNames, err := clientedit.Retry(w.in.Workflow, options, w.in.Now)
	w.must(err)
	w.reopen(wf)
	return podNames
}

func (w *world) resubmit(name string) {
	wf, err := clientedit.Resubmit(w.in.Workflow, clientedit.ResubmitOptions{Name: name, Memoized: true}, w.in.Now)
	w.must(err)
	w.reopen(wf)
}

func (w *world) reopen(wf *workflow.Workflow) {
	w.store(wf)
	w.forget()
	w.reopened = true
}
