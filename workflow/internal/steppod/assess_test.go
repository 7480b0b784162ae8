package steppod

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/workflow"
)

// assess also checks that trimming the pod does not change the outcome.
func assess(t *testing.T, pod *corev1.Pod, log *Log) Outcome {
	t.Helper()
	outcome, trimmed := Assess(pod, log), pod.DeepCopy()
	Trim(trimmed)
	same(t, "outcome after Trim", Assess(trimmed, log), outcome)
	return outcome
}

// ended is the status of a container that ran from 00:00:00 to 00:01:00.
func ended(name string, code int, more string) string {
	return fmt.Sprintf(`{name: %s, state: {terminated: {exitCode: %d, startedAt: "2030-01-01T00:00:00Z", finishedAt: "2030-01-01T00:01:00Z", %s}}}`, name, code, more)
}

func deleted(at string, grace int) string {
	return fmt.Sprintf(`metadata: {deletionTimestamp: "2030-01-01T00:%sZ", deletionGracePeriodSeconds: %d}`, at, grace)
}

func disrupted(reason, at string) string {
	return fmt.Sprintf(`conditions: [{type: DisruptionTarget, status: "True", reason: %s, message: why, lastTransitionTime: "2030-01-01T00:%sZ"}]`, reason, at)
}

func TestPhaseAndMessage(t *testing.T) {
	const (
		running      = "{name: main, state: {running: {}}}"
		initializing = "{name: main, state: {waiting: {reason: PodInitializing}}}"
		unknown      = "{name: main, state: {terminated: {exitCode: 137, reason: ContainerStatusUnknown}}}"
		startTime    = `startTime: "2030-01-01T00:00:00Z"`
		expired      = startTime + ", reason: DeadlineExceeded, message: too long"
		sandboxUp    = `conditions: [{type: PodReadyToStartContainers, status: "True"}]`
		sandboxDown  = `conditions: [{type: PodReadyToStartContainers, status: "False"}]`
		whole        = `message: "tiphys-report/2 whole inline 82079eb1 p"`
		stopped      = `message: "tiphys-report/2 stopped inline 82079eb1 p"`
		// Its kubelet has confirmed a deletion two seconds after the containers' end.
		confirmed = `metadata: {generation: 2, deletionTimestamp: "2030-01-01T00:01:02Z", deletionGracePeriodSeconds: 0}`
		nodeGone  = `conditions: [{type: DisruptionTarget, status: "True", reason: DeletionByPodGC}]`
	)
	for name, tc := range map[string]struct {
		pod, phase, status, inits, containers string
		want                                  string // phase|exit code|message
	}{
		"new": {want: "Pending||"},
		"unschedulable": {phase: "Pending", status: `conditions: [{type: PodScheduled, status: "False", reason: Unschedulable, message: full}]`,
			want: "Pending||Unschedulable: full"},
		"creating": {phase: "Pending", containers: "{name: main, state: {waiting: {reason: ContainerCreating}}}",
			want: "Pending||ContainerCreating"},
		"init cannot be pulled": {phase: "Pending", inits: "{name: init, state: {waiting: {reason: ErrImagePull, message: denied}}}", containers: initializing,
			want: "Pending||ErrImagePull: denied"},
		"native sidecar restarts": {phase: "Pending", inits: ended("proxy", 1, ""), containers: initializing, want: "Pending||PodInitializing"},
		"running":                 {phase: "Running", containers: running, want: "Running||"},

		"succeeded":                 {phase: "Succeeded", containers: ended("main", 0, "message: note"), want: "Succeeded|0|"},
		"succeeded with no status":  {phase: "Succeeded", want: "Succeeded|0|"},
		"main ends before the pod":  {phase: "Running", containers: "{name: proxy, state: {running: {}}}," + ended("main", 0, ""), want: "Succeeded|0|"},
		"a sidecar's end is no end": {phase: "Running", containers: ended("proxy", 1, "") + "," + running, want: "Running||"},

		"failed":                {phase: "Failed", containers: ended("main", 3, "reason: Error, message: why"), want: "Failed|3|main: Error (exit code 3): why"},
		"out of memory":         {phase: "Running", status: sandboxUp, containers: ended("main", 137, "reason: OOMKilled"), want: "Failed|137|main: OOMKilled (exit code 137)"},
		"failed by its node":    {phase: "Failed", status: "message: low on disk", containers: ended("main", 137, ""), want: "Failed|137|low on disk"},
		"failed with no status": {phase: "Failed", status: "reason: NodeLost", want: "Failed||NodeLost"},
		"our init failed":       {phase: "Failed", inits: ended("init", 1, ""), containers: initializing, want: "Error||init: Error (exit code 1)"},
		"the user's init failed": {phase: "Failed", inits: ended("proxy", 143, "") + "," + ended("prepare", 2, ""), containers: initializing,
			want: "Failed||prepare: Error (exit code 2)"},

		"killed at the deadline": {pod: "spec: {activeDeadlineSeconds: 60}", phase: "Running", status: startTime, containers: ended("main", 143, ""),
			want: "Failed|143|" + DeadlineMessage},
		"failed before the deadline": {pod: "spec: {activeDeadlineSeconds: 61}", phase: "Running", status: startTime + "," + sandboxUp, containers: ended("main", 1, ""),
			want: "Failed|1|main: Error (exit code 1)"},
		"only a sidecar outlived the deadline": {pod: "spec: {activeDeadlineSeconds: 61}", phase: "Failed", status: expired,
			containers: ended("main", 0, "") + "," + ended("proxy", 143, ""), want: "Succeeded|0|"},
		"a tidy exit at the deadline": {pod: "spec: {activeDeadlineSeconds: 60}", phase: "Failed", status: expired, containers: ended("main", 0, ""),
			want: "Failed|0|too long"},
		"never started before the deadline": {pod: "spec: {activeDeadlineSeconds: 60}", phase: "Failed", status: expired, containers: unknown,
			want: "Failed|137|too long"},

		"refused by the kubelet":      {phase: "Failed", status: `reason: OutOfcpu, message: "Pod was rejected"`, want: "Failed||Pod was rejected"},
		"forgotten by the runtime":    {phase: "Failed", containers: unknown, want: "Failed|137|main: ContainerStatusUnknown (exit code 137)"},
		"its node has gone":           {phase: "Failed", status: nodeGone, containers: running, want: "Error||pod deleted"},
		"its node went after its end": {phase: "Failed", status: nodeGone, containers: ended("main", 0, ""), want: "Succeeded|0|"},

		"deleted while pending":          {pod: deleted("01:00", 0), phase: "Pending", want: "Error||pod deleted"},
		"deleted and still running":      {pod: deleted("01:30", 30), phase: "Running", containers: running, want: "Running||"},
		"ended by deletion":              {pod: deleted("01:30", 30), phase: "Failed", containers: ended("main", 1, ""), want: "Error|1|pod deleted"},
		"after the kubelet's deletion":   {pod: deleted("01:02", 0), phase: "Failed", containers: ended("main", 137, ""), want: "Error|137|pod deleted"},
		"deleted with status unknown":    {pod: deleted("01:30", 30), phase: "Failed", containers: unknown, want: "Error|137|pod deleted"},
		"deleted with its node":          {pod: deleted("01:30", 0), phase: "Failed", containers: running, want: "Error||pod deleted"},
		"deleted after failing":          {pod: deleted("01:02", 0), phase: "Failed", containers: ended("main", 1, ""), want: "Failed|1|main: Error (exit code 1)"},
		"deleted the moment it failed":   {pod: deleted("01:00", 0), phase: "Failed", containers: ended("main", 1, ""), want: "Failed|1|main: Error (exit code 1)"},
		"failed after a forced deletion": {pod: deleted("00:59", 0), phase: "Failed", containers: ended("main", 1, ""), want: "Error|1|pod deleted"},
		"deleted after running out of memory": {pod: deleted("01:02", 0), phase: "Failed", containers: ended("main", 137, "reason: OOMKilled"),
			want: "Failed|137|main: OOMKilled (exit code 137)"},
		"deleted after init failed": {pod: deleted("05:00", 0), phase: "Failed", inits: ended("prepare", 2, ""), containers: initializing,
			want: "Failed||prepare: Error (exit code 2)"},
		"deleted after eviction": {pod: deleted("01:00", 0), phase: "Failed", status: "message: evicted", containers: unknown, want: "Failed|137|evicted"},

		"exits 0 on its deletion":    {pod: deleted("01:29", 30), phase: "Succeeded", containers: ended("main", 0, ""), want: "Error|0|pod deleted"},
		"in the very second":         {pod: deleted("01:30", 30), phase: "Succeeded", containers: ended("main", 0, ""), want: "Error|0|pod deleted"},
		"ended whole in that second": {pod: deleted("01:30", 30), phase: "Succeeded", containers: ended("main", 0, whole), want: "Succeeded|0|"},
		"ended before its deletion":  {pod: deleted("01:31", 30), phase: "Succeeded", containers: ended("main", 0, ""), want: "Succeeded|0|"},
		"stopped by a deletion that is confirmed": {pod: confirmed, phase: "Succeeded", status: "observedGeneration: 2", containers: ended("main", 0, ""),
			want: "Error|0|pod deleted"},
		"deleted once it had succeeded": {pod: confirmed, phase: "Succeeded", status: "observedGeneration: 1", containers: ended("main", 0, ""),
			want: "Succeeded|0|"},
		"deleted before its sandbox was down": {pod: confirmed, phase: "Succeeded", status: "observedGeneration: 2", containers: ended("main", 0, whole),
			want: "Succeeded|0|"},
		"deleted before its kubelet has spoken": {pod: deleted("01:30", 30) + "\nspec: {nodeName: n}", phase: "Pending", want: "Pending||"},
		"drained": {pod: confirmed, phase: "Succeeded", status: disrupted("EvictionByEvictionAPI", "00:59"), containers: ended("main", 0, ""),
			want: "Error|0|pod deleted"},
		"drained after its end": {pod: confirmed, phase: "Succeeded", status: "observedGeneration: 2," + disrupted("EvictionByEvictionAPI", "01:01"),
			containers: ended("main", 0, ""), want: "Succeeded|0|"},

		"evicted": {phase: "Failed", status: "reason: Evicted, message: low on disk", containers: ended("main", 137, ""),
			want: "Error|137|pod evicted: low on disk"},
		"exits 0 on its node's shutdown": {phase: "Succeeded", status: disrupted("TerminationByKubelet", "00:59"), containers: ended("main", 0, ""),
			want: "Error|0|pod evicted: why"},
		"evicted after its end": {phase: "Failed", status: "reason: Evicted, message: why," + disrupted("TerminationByKubelet", "01:01"),
			containers: ended("main", 0, "") + "," + ended("proxy", 143, ""), want: "Succeeded|0|"},
		"evicted with no trace":          {phase: "Succeeded", containers: ended("main", 0, stopped), want: "Error|0|" + signalledMessage},
		"signalled and failed":           {phase: "Failed", containers: ended("main", 143, stopped), want: "Failed|143|main: Error (exit code 143)"},
		"its end comes before the cause": {phase: "Running", status: sandboxDown, containers: ended("main", 0, ""), want: "Running||"},
		"or with nothing to go by":       {phase: "Running", containers: ended("main", 0, ""), want: "Running||"},
		"ended with its sandbox up":      {phase: "Pending", status: sandboxUp, containers: ended("main", 0, ""), want: "Succeeded|0|"},
	} {
		t.Run(name, func(t *testing.T) {
			got := assess(t, parse[corev1.Pod](t, fmt.Sprintf("%s\nstatus: {phase: %q, initContainerStatuses: [%s], containerStatuses: [%s], %s}",
				tc.pod, tc.phase, tc.inits, tc.containers, tc.status)), nil)
			same(t, "outcome", fmt.Sprintf("%s|%s|%s", got.Phase, ptr.Deref(got.ExitCode, ""), got.Message), tc.want)
		})
	}
}

func TestReportedOutputs(t *testing.T) {
	small := &execapi.Report{Result: new("r\xff"), Parameters: map[string]string{"a": "1"}, Unreadable: map[string]string{"b": "gone"}}
	inline, _ := execapi.Encode(small, "note", 2048)
	large := noise(execapi.MaxValue)
	announced, frames := execapi.Encode(&execapi.Report{Result: &large}, "", 2048)
	const lost = "the step exited with code 0, but the report of its outputs was lost: "

	for name, tc := range map[string]struct {
		code    int32
		message string
		log     *Log
		want    Outcome
	}{
		"inline": {message: inline,
			want: Outcome{Phase: workflow.Succeeded, Reported: true, Result: new("r\uFFFD"), Parameters: small.Parameters, Unreadable: small.Unreadable}},
		"after a failure": {code: 1, message: "runtime: " + inline,
			want: Outcome{Phase: workflow.Failed, Message: "main: Error (exit code 1): runtime: note",
				Reported: true, Result: new("r\uFFFD"), Parameters: small.Parameters, Unreadable: small.Unreadable}},
		"missing":         {want: Outcome{Phase: workflow.Error, Message: lost + "the termination message does not hold it"}},
		"cut":             {message: inline[:40], want: Outcome{Phase: workflow.Error, Message: lost + "the termination message was cut or altered"}},
		"cut and failing": {code: 1, message: inline[:40], want: Outcome{Phase: workflow.Failed, Message: "main: Error (exit code 1)"}},
		"announced":       {message: announced, want: Outcome{Phase: workflow.Running, NeedsLog: &LogRequest{Container: courierContainer, Lines: int64(len(frames))}}},
		"in the log": {message: announced, log: &Log{Data: []byte(strings.Join(frames, ""))},
			want: Outcome{Phase: workflow.Succeeded, Reported: true, Result: &large}},
		"log cut": {message: announced, log: &Log{Data: []byte(strings.Join(frames[1:], ""))},
			want: Outcome{Phase: workflow.Error, Message: fmt.Sprintf("%sthe log lacks 1 of its %d parts", lost, len(frames))}},
		"log unreadable": {message: announced, log: &Log{Err: errors.New("forbidden")},
			want: Outcome{Phase: workflow.Error, Message: lost + "it is in the pod's log, which cannot be read: forbidden"}},
	} {
		t.Run(name, func(t *testing.T) {
			r := request(t, "", "container: {command: [c]}")
			r.CaptureResult = true
			pod := build(t, r)
			pod.Status.Phase = corev1.PodSucceeded
			pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "main", State: corev1.ContainerState{
				Terminated: &corev1.ContainerStateTerminated{ExitCode: tc.code, Message: tc.message},
			}}}
			got := assess(t, pod, tc.log)
			got.ExitCode = nil
			same(t, "outcome", got, tc.want)
		})
	}
}

func TestResourcesDurationAndFinishTime(t *testing.T) {
	status := fmt.Sprintf("\nstatus: {phase: Succeeded, initContainerStatuses: [%s], containerStatuses: [%s]}", ended("init", 0, ""), ended("main", 0, ""))
	for spec, want := range map[string]workflow.ResourcesDuration{
		"{}":                              {"cpu": 6 + 6, "memory": 60 + 60},
		"{resources: {limits: {cpu: 2}}}": {"cpu": 6 + 120, "memory": 60 + 60},
		"{containers: [{name: main, resources: {requests: {cpu: 500m}, limits: {cpu: 1, memory: 1Gi, ephemeral-storage: 5Gi, gpu: 2}}}]}": {
			"cpu": 6 + 30, "memory": 60 + 614, "ephemeral-storage": 30, "gpu": 120,
		},
	} {
		got := assess(t, parse[corev1.Pod](t, "spec: "+spec+status), nil)
		same(t, spec, got.ResourcesDuration, want)
		same(t, "finish time", got.FinishedAt, time.Date(2030, 1, 1, 0, 1, 0, 0, time.UTC))
	}
}

func TestTrimKeepsOnlyWhatIsRead(t *testing.T) {
	r := request(t, "podMetadata: {labels: {team: a}}", "script: {image: i, source: echo, resources: {limits: {cpu: 1}}}")
	r.Workflow.Annotations = map[string]string{workflow.AnnotationRun: "run"}
	pod := build(t, r)
	pod.UID, pod.ResourceVersion, pod.Spec.NodeName = "pod", "9", "host"
	pod.Finalizers = append(pod.Finalizers, "example.com/other")
	pod.Status = *parse[corev1.PodStatus](t, `{phase: Running, podIP: 192.0.2.1, conditions: [{type: Ready}],
		containerStatuses: [{name: main, image: i, state: {terminated: {exitCode: 1, containerID: id}}}]}`)
	want := parse[corev1.Pod](t, `
metadata:
	name: wf-a-1
	namespace: ns
	uid: pod
	resourceVersion: "9"
	finalizers: [workflows.argoproj.io/status, example.com/other]
	ownerReferences: [{apiVersion: argoproj.io/v1alpha1, kind: Workflow, name: wf, uid: uid, controller: true, blockOwnerDeletion: true}]
	labels: {workflows.argoproj.io/workflow: wf, workflows.argoproj.io/completed: "false", tiphys.io/workflow-uid: uid}
	annotations: {workflows.argoproj.io/node-id: wf-1, tiphys.io/run: run}
spec: {nodeName: host, containers: [{name: main, resources: {requests: {cpu: 1}}}]}
status: {phase: Running, containerStatuses: [{name: main, state: {terminated: {exitCode: 1}}}]}`)
	for _, pass := range []string{"once", "twice"} {
		Trim(pod)
		same(t, "trimmed "+pass, pod, want)
	}
}

func TestOnlyAPodThatCannotHaveRunHasNeverStarted(t *testing.T) {
	const unknown = "{name: main, state: {terminated: {exitCode: 137, reason: ContainerStatusUnknown}}"
	for pod, want := range map[string]bool{
		deleted("01:00", 0) + "\nstatus: {phase: Pending}":                                            true,
		"status: {phase: Failed, reason: Evicted}":                                                    true,
		"status: {phase: Failed, containerStatuses: [" + unknown + "}]}":                              true,
		"status: {phase: Failed, containerStatuses: [" + unknown + ", lastState: {terminated: {}}}]}": false,
		"status: {phase: Failed, containerStatuses: [" + ended("main", 137, "") + "]}":                false,
		"status: {phase: Failed, " + disrupted("DeletionByPodGC", "01:00") + "}":                      false,
	} {
		same(t, pod, assess(t, parse[corev1.Pod](t, pod), nil).NeverStarted, want)
	}
}
