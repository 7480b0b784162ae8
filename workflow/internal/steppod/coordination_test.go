package steppod

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/workflow"
)

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func exited(name string, code int32, second int, message string) corev1.ContainerStatus {
	return corev1.ContainerStatus{Name: name, State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{
		ExitCode: code, Message: message, FinishedAt: metav1.NewTime(epoch.Add(time.Duration(second) * time.Second)),
	}}}
}

// reported is the end of a container that lived to write its report.
func reported(name string, code int32, second int, message string, saved ...bool) corev1.ContainerStatus {
	termination, _ := execapi.Encode(&execapi.Report{Saved: saved}, message, execapi.MaxMessage)
	return exited(name, code, second, termination)
}

func up(name string) corev1.ContainerStatus {
	return corev1.ContainerStatus{Name: name, Ready: true, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}}
}

func because(reason string, status corev1.ContainerStatus) corev1.ContainerStatus {
	status.State.Terminated.Reason = reason
	return status
}

type statuses = []corev1.ContainerStatus

func describe(o *Outcome) string {
	text := fmt.Sprintf("%s|%s|%s", o.Phase, ptr.Deref(o.ExitCode, ""), o.Message)
	if o.Artifacts != nil {
		text += fmt.Sprint("|", o.Artifacts)
	}
	for _, name := range slices.Sorted(maps.Keys(o.Members)) {
		text += fmt.Sprintf(" %s:%s", name, o.Members[name].Phase)
	}
	if o.Overdue != nil {
		text += fmt.Sprintf("; after %s, %s", o.OverdueAt.Sub(epoch), describe(o.Overdue))
	}
	return text
}

var sandboxIsUp = []corev1.PodCondition{{Type: corev1.PodReadyToStartContainers, Status: corev1.ConditionTrue}}

type podCase struct {
	phase      corev1.PodPhase // Running by default
	containers statuses
	want       string
}

func checkOutcomes(t *testing.T, pod *corev1.Pod, cases map[string]podCase) {
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			pod.Status = corev1.PodStatus{Phase: corev1.PodRunning, Conditions: sandboxIsUp, ContainerStatuses: tc.containers}
			if tc.phase != "" {
				pod.Status.Phase = tc.phase
			}
			got := assess(t, pod, nil)
			same(t, "outcome", describe(&got), tc.want)
			same(t, "foreign", got.Foreign, pod.Labels[workflow.LabelWorkflowUID] == "")
		})
	}
}

func TestStepWaitsForItsAgentAndSidecars(t *testing.T) {
	const all = "|map[main-logs:wf/main.log out:wf/out.tgz]"
	main, wait, db := reported("main", 0, 1, ""), reported("wait", 0, 2, "", true, false, true), reported("db", 143, 3, "")
	unpulled := corev1.ContainerStatus{Name: "wait", State: corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "ErrImagePull"}}}
	pod := build(t, everything(t, commanded))
	checkOutcomes(t, pod, map[string]podCase{
		"saving":             {containers: statuses{main, up("wait"), db}, want: "Running||"},
		"stopping":           {containers: statuses{main, wait, up("db")}, want: "Running||"},
		"no agent":           {phase: corev1.PodPending, containers: statuses{main, unpulled, db}, want: "Running||wait: ErrImagePull"},
		"an injected one":    {containers: statuses{main, wait, db, up("proxy")}, want: "Succeeded|0|" + all},
		"a sidecar's kill":   {phase: corev1.PodFailed, containers: statuses{main, wait, exited("db", 137, 3, "")}, want: "Succeeded|0|" + all},
		"a sidecar's error":  {containers: statuses{main, wait, reported("db", 2, 0, "")}, want: "Failed|0|db: Error (exit code 2)" + all},
		"an early error":     {containers: statuses{up("main"), up("wait"), reported("db", 2, 0, "")}, want: "Running||"},
		"the agent's error":  {containers: statuses{main, reported("wait", 1, 2, "why", true), reported("db", 2, 0, "")}, want: "Error|0|wait: Error (exit code 1): why|map[out:wf/out.tgz]"},
		"main's comes first": {containers: statuses{reported("main", 3, 1, ""), reported("wait", 1, 2, "why"), db}, want: "Failed|3|main: Error (exit code 3)"},
		"a lost report": {containers: statuses{main, exited("wait", 0, 2, ""), db},
			want: "Error|0|the step exited with code 0, but the report of its artifacts was lost: the termination message does not hold it"},
		"a lost node": {phase: corev1.PodFailed, containers: statuses{main, up("wait"), up("db")},
			want: `Error|0|the step exited with code 0, but the report of its artifacts was lost: the pod ended before container "wait" did`},
		"a long upload": {containers: statuses{reported("main", 137, 1, ""), up("wait"), db}, want: "Running||"},
		"a killed executor": {containers: statuses{because("OOMKilled", exited("main", 137, 1, "")), up("wait"), up("db")},
			want: "Running||; after 1m1s, Failed|137|main: OOMKilled (exit code 137)"},
		"no executor": {containers: statuses{because("StartError", exited("main", 128, 1, "")), up("wait"), up("db")},
			want: "Running||; after 1s, Failed|128|main: StartError (exit code 128)"},
	})

	pod.Status = corev1.PodStatus{Phase: corev1.PodFailed, InitContainerStatuses: statuses{reported(loadContainer, 1, 0, "why")}}
	got := assess(t, pod, nil)
	same(t, "a failed load", describe(&got), "Error||tiphys-load: Error (exit code 1): why")
	pod.Status = corev1.PodStatus{Phase: corev1.PodSucceeded, ContainerStatuses: statuses{main, wait, db}}
	same(t, "the finish", assess(t, pod, nil).FinishedAt, epoch.Add(2*time.Second))
}

func TestSidecarsKeepTheirGraceBesideASafeShutdown(t *testing.T) {
	pod := build(t, request(t, "", commanded+"\nsidecars: [{name: db, command: [serve]}]\nmetadata: {annotations: {tiphys.io/shutdown: wait}}"))
	same(t, "coordination", runOf(t, pod, "db").Coordination, execapi.Coordination{Peers: executorDir, Name: "db", Serves: []string{"main"}, Outlast: true, Grace: 30 * time.Second})
	same(t, "where to ask for a shutdown", ShutdownContainer(pod), "main")
	pod.Status.ContainerStatuses = statuses{reported("main", 0, 0, ""), up("db")}
	same(t, "where to ask for a shutdown once main has ended", ShutdownContainer(pod), "")
}

const diamond = `
volumes: [{name: work, emptyDir: {}}]
containerSet:
	volumeMounts: [{name: work, mountPath: /work}]
	retryStrategy: {retries: "{{x}}", duration: 2s}
	containers:
	- {name: a, command: [a]}
	- {name: b, command: [b], dependencies: [a]}
	- {name: main, command: [c], dependencies: [a]}`

func TestMembersKnowTheirPlace(t *testing.T) {
	pod := build(t, request(t, "", diamond+"\noutputs: {parameters: [{name: p, valueFrom: {path: /work/p}}]}"))
	same(t, "containers", order(pod), "[init] [a b main tiphys-report]")
	same(t, "b's mounts", mounts(named(t, pod, "b")), []string{"work at /work", executorVolume + " at " + executorDir})
	same(t, "b", runOf(t, pod, "b"), &execapi.Run{
		TerminationLog: corev1.TerminationMessagePathDefault, Limit: execapi.MessageLimit(5), Attempts: 7, RetryDelay: 2 * time.Second, Command: []string{"b"},
		Coordination: execapi.Coordination{Peers: executorDir, Name: "b", After: []string{"a"}, Members: []string{"a", "main"}, Grace: 30 * time.Second},
	})
	same(t, "main waits to read a shared output", runOf(t, pod, "main").Linger, true)
	own := build(t, request(t, "", diamond+"\noutputs: {parameters: [{name: p, valueFrom: {path: /tmp/p}}]}"))
	same(t, "main waits to read its own", runOf(t, own, "main").Linger, false)

	r := request(t, "", "containerSet: {containers: [{name: only, image: i}]}")
	r.CaptureResult = true // as for any memoized step
	alone := build(t, r)
	same(t, "a set of one", order(alone)+alone.Annotations[annotationDefaultContainer], "[] [only]only")
	checkOutcomes(t, alone, map[string]podCase{"no main": {phase: corev1.PodSucceeded, containers: statuses{exited("only", 0, 0, "")}, want: "Succeeded|| only:Succeeded"}})
}

func TestOutcomeOfASet(t *testing.T) {
	a := reported("a", 0, 1, "")
	checkOutcomes(t, build(t, request(t, "", diamond)), map[string]podCase{
		"new":       {phase: corev1.PodPending, want: "Pending|| a:Pending b:Pending main:Pending"},
		"waiting":   {containers: statuses{up("a"), up("b"), up("main")}, want: "Running|| a:Running b:Pending main:Pending"},
		"main only": {containers: statuses{a, up("b"), reported("main", 0, 2, "")}, want: "Running|| a:Succeeded b:Running main:Succeeded"},
		"all":       {containers: statuses{a, reported("b", 0, 3, ""), reported("main", 0, 2, "")}, want: "Succeeded|0| a:Succeeded b:Succeeded main:Succeeded"},
		"skipped": {containers: statuses{reported("a", 2, 1, ""), reported("b", 64, 0, ""), reported("main", 64, 0, "")},
			want: "Failed|64|a: Error (exit code 2) a:Failed b:Error main:Error"},
		"stopped": {containers: statuses{a, reported("b", 143, 2, ""), reported("main", 1, 3, "")},
			want: "Failed|1|main: Error (exit code 1) a:Succeeded b:Failed main:Failed"},
		"killed": {containers: statuses{exited("a", 137, 0, ""), up("b"), up("main")},
			want: "Running|| a:Failed b:Pending main:Pending; after 1m0s, Failed||a: Error (exit code 137) a:Failed b:Failed main:Failed"},
	})
}

func TestPodsThatCouldNotWorkAreRefused(t *testing.T) {
	for want, template := range map[string]string{
		`"a" depends on itself`:           "containerSet: {containers: [{name: a, dependencies: [b]}, {name: b, dependencies: [a]}]}",
		`"z", which is not in the set`:    "containerSet: {containers: [{name: a, dependencies: [z]}]}",
		`another container called "a"`:    "containerSet: {containers: [{name: a}, {name: a}]}",
		"there are 0":                     "containerSet: {containers: []}",
		`retries: "many"`:                 "containerSet: {containers: [{name: a}], retryStrategy: {retries: many}}",
		`duration: "soon"`:                "containerSet: {containers: [{name: a}], retryStrategy: {retries: 2, duration: soon}}",
		"called main, and there is none":  "containerSet: {containers: [{name: a}]}\noutputs: {parameters: [{name: p, valueFrom: {path: /p}}]}",
		`sidecars[0].name: "wait"`:        plain + "\nsidecars: [{name: wait}]",
		`another container called "main"`: plain + "\nsidecars: [{name: main}]",
		`no input artifact "m"`:           "resource: {action: get, manifestFrom: {artifact: {name: m}}}",
		"a pod can carry 1024 KiB":        fmt.Sprintf("http: {url: u, body: %q}", noise(2<<20)),
	} {
		if _, err := Build(request(t, "", template)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("error %v, want one with %q", err, want)
		}
	}
}

func TestDaemonIsReadyWhenAllItsContainersAre(t *testing.T) {
	pod := build(t, request(t, "", plain+"\ndaemon: true"))
	same(t, "containers", order(pod), "[] [main]")
	pod.Status = corev1.PodStatus{Phase: corev1.PodRunning, PodIP: "192.0.2.1", ContainerStatuses: statuses{up("main"), up("proxy")}}
	same(t, "outcome", assess(t, pod, nil), Outcome{Phase: workflow.Running, Ready: true, PodIP: "192.0.2.1"})
	pod.Status.ContainerStatuses[1].Ready = false
	same(t, "outcome", assess(t, pod, nil), Outcome{Phase: workflow.Running, PodIP: "192.0.2.1"})
}

func argoPod(t *testing.T, template string, containers ...string) *corev1.Pod {
	pod := parse[corev1.Pod](t, `
metadata: {labels: {workflows.argoproj.io/workflow: wf}}
spec:
	initContainers: [{name: init, env: [{name: ARGO_TEMPLATE, value: '`+template+`'}]}]`)
	for _, name := range containers {
		pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: name, Command: []string{"/var/run/argo/argoexec", "emissary"}})
	}
	return pod
}

func TestArgosPods(t *testing.T) {
	main, wait := exited("main", 0, 1, ""), exited("wait", 0, 2, "")
	checkOutcomes(t, argoPod(t, "{}", "wait", "main", "db"), map[string]podCase{
		"saving":                    {containers: statuses{main, up("wait"), up("db")}, want: "Running||"},
		"nothing stops its sidecar": {containers: statuses{main, wait, up("db")}, want: "Succeeded|0|"},
		"its sidecar failed":        {containers: statuses{main, wait, exited("db", 1, 0, "")}, want: "Failed|0|db: Error (exit code 1)"},
		"main failed":               {containers: statuses{exited("main", 2, 1, "exit status 2"), wait}, want: "Failed|2|main: Error (exit code 2): exit status 2"},
		"wait failed":               {containers: statuses{main, exited("wait", 64, 2, "forbidden")}, want: "Error|0|wait: Error (exit code 64): forbidden"},
		"main was killed":           {containers: statuses{exited("main", 137, 0, ""), up("wait")}, want: "Running||; after 1m0s, Failed|137|main: Error (exit code 137)"},
	})
	checkOutcomes(t, argoPod(t, "{}", "supervisor", "main"), map[string]podCase{
		"no inputs": {containers: statuses{exited("main", 65, 1, ""), exited("supervisor", 1, 0, "why")}, want: "Error|65|supervisor: Error (exit code 1): why"},
	})
	checkOutcomes(t, argoPod(t, "{}", "main"), map[string]podCase{"a resource step": {containers: statuses{main}, want: "Succeeded|0|"}})
	checkOutcomes(t, argoPod(t, `{"containerSet": {"containers": [{"name": "main"}, {"name": "b", "dependencies": ["main"]}]}}`, "wait", "main", "b"), map[string]podCase{
		"a set": {containers: statuses{main, up("b"), up("wait")}, want: "Running|| b:Running main:Succeeded"},
	})
	checkOutcomes(t, argoPod(t, "offloaded", "wait", "a", "b"), map[string]podCase{
		"a large set": {containers: statuses{exited("a", 0, 0, ""), up("b"), up("wait")}, want: "Running|| a:Succeeded b:Running"},
	})

	daemon := argoPod(t, `{"daemon": true}`, "wait", "main")
	daemon.Status = corev1.PodStatus{Phase: corev1.PodRunning, PodIP: "192.0.2.1", ContainerStatuses: statuses{up("main"), up("wait")}}
	Trim(daemon)
	same(t, "a daemon, trimmed twice", assess(t, daemon, nil), Outcome{Phase: workflow.Running, Foreign: true, Ready: true, PodIP: "192.0.2.1"})
}
