package steppod

import (
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/testing/exectest"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/annotated"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

const (
	server = "container: {image: i, command: [serve]}\n"
	waits  = "metadata: {annotations: {tiphys.io/shutdown: wait}}\n"
)

func TestSafeShutdownTakesThePodOutOfTheKubeletsHands(t *testing.T) {
	r := request(t, `podMetadata: {annotations: {tiphys.io/shutdown-timeout: 1m, tiphys.io/shutdown-on-timeout: kill}}`,
		server+waits+"activeDeadlineSeconds: 30")
	r.Remaining = time.Minute
	pod := build(t, r)
	if run := exectest.Wanted(pod.Spec.Containers[0].Command); run == nil || run.Control != executorDir {
		t.Errorf("the command is %q", pod.Spec.Containers[0].Command)
	}
	same(t, "the kubelet's deadline", pod.Spec.ActiveDeadlineSeconds, nil)
	same(t, "the grace period", pod.Spec.TerminationGracePeriodSeconds, new(int64(3600)))
	same(t, "owners", len(pod.OwnerReferences), 0)

	Trim(pod)
	same(t, "the owner's UID", workflow.OwnerUID(pod), "uid")
	same(t, "our deadline", OwnDeadline(pod), 30)
	same(t, "the policy", Shutdown(pod), &annotated.Shutdown{Timeout: time.Minute, Kill: true})

	pod.Annotations[workflow.AnnotationShutdown] = "edited"
	same(t, "the policy after an edit", Shutdown(pod), &annotated.Shutdown{})
}

func TestPatchSetsTheGracePeriodOfASafeShutdown(t *testing.T) {
	pod := build(t, request(t, "", server+waits+`podSpecPatch: '{"terminationGracePeriodSeconds": 2}'`))
	same(t, "the grace period", pod.Spec.TerminationGracePeriodSeconds, new(int64(2)))
}

func TestValuesStayTextInAShutdownCommand(t *testing.T) {
	r := request(t, "", server+`metadata: {annotations: {tiphys.io/shutdown: wait, tiphys.io/shutdown-command: '["stop", "{{x}}"]'}}`)
	r.Scope = scope{tmpl.Vars{"x": `a", "$(B)`}}
	run := exectest.Wanted(build(t, r).Spec.Containers[0].Command)
	same(t, "the shutdown command", run.ShutdownCommand, []string{"stop", `a", "$$(B)`})
}

func TestOnlyWhatALifecycleNeedsIsDetached(t *testing.T) {
	for name, c := range map[string]struct{ template, detached, want string }{
		"a plain step":              {server, "", ""},
		"a label of the user's":     {server + "metadata: {labels: {tiphys.io/detached: shutdown}}", "", ""},
		"a target":                  {server, workflow.DetachedTarget, workflow.DetachedTarget},
		"a target that waits":       {server + waits, workflow.DetachedTarget, workflow.DetachedForShutdown},
		"a cleanup that would wait": {server + waits, workflow.DetachedForCleanup, workflow.DetachedForCleanup},
	} {
		r := request(t, "", c.template)
		r.Detached = c.detached
		pod := build(t, r)
		same(t, name+": label", pod.Labels[workflow.LabelDetached], c.want)
		same(t, name+": owned", len(pod.OwnerReferences) == 1, c.want == "")
		same(t, name+": shuts down safely", Shutdown(pod) != nil, c.want == workflow.DetachedForShutdown)
	}
}

const target = `
activeDeadlineSeconds: 5
volumes: [{name: data, emptyDir: {}}]
outputs: {parameters: [{name: out, valueFrom: {path: /out}}]}
initContainers:
- {name: proxy, image: proxy, restartPolicy: Always, args: [listen], env: [{name: A, value: b}], startupProbe: {tcpSocket: {port: 1}}}
script: {image: i, command: [sh], source: serve, volumeMounts: [{name: data, mountPath: /data}], livenessProbe: {tcpSocket: {port: 1}}}`

func standIn(t *testing.T, s *StandIn) *Request {
	r := request(t, "", target)
	r.Detached, r.StandIn = workflow.DetachedForCleanup, s
	return r
}

func TestStandInRunsOnlyTheCleanupsCommand(t *testing.T) {
	pod := withoutArgosEnvironment(build(t, standIn(t, &StandIn{Container: "main", Command: []string{"tidy", "$(A)"}})))
	same(t, "containers", order(pod), "[init proxy] [main]")
	same(t, "the command", runOf(t, pod, "main").Command, []string{"tidy", "$$(A)"})
	pod.Spec.Containers[0].Command = nil
	same(t, "main", &pod.Spec.Containers[0], parse[corev1.Container](t,
		`{name: main, image: i, volumeMounts: [{name: data, mountPath: /data}, {name: tiphys-exec, mountPath: /var/run/tiphys}]}`))
	same(t, "the deadline", pod.Spec.ActiveDeadlineSeconds, nil)
	same(t, "staged files", len(staged(t, pod)), 0)
}

func TestStandInForASidecarBecomesMain(t *testing.T) {
	pod := withoutArgosEnvironment(build(t, standIn(t, &StandIn{Container: "proxy", Command: []string{"tidy"}})))
	same(t, "containers", pod.Spec.Containers, []corev1.Container{
		*parse[corev1.Container](t, `{name: main, image: proxy, command: [tidy], env: [{name: A, value: b}]}`),
	})
	same(t, "init containers and volumes", len(pod.Spec.InitContainers)+len(pod.Spec.Volumes), 0)
}

func TestStandInRunsTheCleanupsScript(t *testing.T) {
	pod := build(t, standIn(t, &StandIn{Container: "main", Command: []string{"python"}, Source: "tidy()"}))
	same(t, "arguments", pod.Spec.Containers[0].Args, []string{scriptPath})
	same(t, "the script", staged(t, pod)[scriptPath], "tidy()")
}

func TestStandInNamesAMissingContainer(t *testing.T) {
	if _, err := Build(standIn(t, &StandIn{Container: "other"})); err == nil || !strings.Contains(err.Error(), `no container "other"`) {
		t.Errorf("error = %v", err)
	}
}
