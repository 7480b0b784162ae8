package steppod

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestWhoDeliversTheExecutor(t *testing.T) {
	const parameter = "\noutputs: {parameters: [{name: p, valueFrom: {path: /p}}]}"
	saves := func(r *Request) { r.Outputs = artifacts(t, "[{name: out, path: /out, "+inBucket+"}]") }
	loads := func(r *Request) { r.Inputs = artifacts(t, "[{name: in, path: /in, "+inBucket+"}]") }
	for name, tc := range map[string]struct {
		template string
		change   func(*Request)
		want     string
	}{
		"the courier":         {commanded + parameter, nil, "[] [tiphys-report main]"},
		"the saver":           {commanded, saves, "[] [wait main]"},
		"the smaller of them": {commanded + parameter, saves, "[] [tiphys-report main wait]"},
		"the loader":          {commanded + parameter + "\nsidecars: [{name: db, command: [c]}]", loads, "[tiphys-load] [main tiphys-report db]"},
		"before a patched-in container": {commanded + parameter + "\npodSpecPatch: 'containers: [{name: proxy}]'", nil,
			"[] [tiphys-report proxy main]"},
		"none is added":       {commanded + "\nmetadata: {annotations: {tiphys.io/shutdown: wait}}", nil, "[init] [main]"},
		"own init container":  {commanded + parameter + "\ninitContainers: [{name: prepare}]", nil, "[init prepare] [main tiphys-report]"},
		"sidecar":             {commanded + parameter + "\nsidecars: [{name: db, command: [c]}]", nil, "[init] [main tiphys-report db]"},
		"a pod is replaced":   {commanded + parameter, func(r *Request) { r.Node.RestartingPodUID = "uid" }, "[init] [main tiphys-report]"},
		"hooks are forbidden": {commanded + parameter, func(r *Request) { r.Admission.RefusesHooks = true }, "[init] [main tiphys-report]"},
	} {
		r := request(t, "", tc.template)
		if tc.change != nil {
			tc.change(r)
		}
		pod := build(t, r)
		same(t, name, order(pod), tc.want)
		first := append(pod.Spec.InitContainers, pod.Spec.Containers...)[0]
		same(t, name+": the first command", first.Command[:3], []string{"/tiphys-exec", "init", "--install=" + executorPath})
		hooked := len(pod.Spec.InitContainers) == 0
		same(t, name+": it has a hook", first.Lifecycle != nil, hooked)
		same(t, name+": the layout names it", layoutOf(pod).Deliverer == first.Name, hooked)
	}
}

func TestAgentThatDeliversAScriptKeepsItsTask(t *testing.T) {
	for _, agent := range []string{loadContainer, waitContainer} {
		r := request(t, "", "script: {command: [node], source: code}")
		r.Outputs = artifacts(t, "[{name: a, path: /a, "+inBucket+"}]")
		if agent == loadContainer {
			r.Inputs, r.Outputs = r.Outputs, nil
		}
		pod := build(t, r)
		same(t, agent+"'s files", staged(t, pod), map[string]string{scriptPath: "code"})
		_, task := taskOf(t, named(t, pod, agent))
		same(t, agent+"'s artifacts", len(task.Inputs)+len(task.Outputs), 1)
	}
}

func TestPodThatGotNoExecutor(t *testing.T) {
	const (
		missing     = `message: 'exec: "/var/run/tiphys/tiphys-exec": no such file'`
		notCreated  = "{name: main, state: {waiting: {reason: CreateContainerError, " + missing + "}}}"
		unpulled    = "{name: wait, state: {waiting: {reason: ErrImagePull, message: denied}}}"
		running     = "{name: wait, state: {running: {}}}"
		undelivered = "the executor was not delivered: "
	)
	notStarted := ended("main", 128, "reason: StartError, "+missing)
	for name, tc := range map[string]struct {
		deliverer, main, wait string
		want                  string // phase, never started, stranded, message
	}{
		"no image":    {"wait", notStarted, unpulled, "Error true false " + undelivered + "wait: ErrImagePull: denied"},
		"hook failed": {"wait", notStarted, ended("wait", 1, ""), "Error true false " + undelivered + "wait: Error (exit code 1)"},
		"no hook":     {"wait", notStarted, running, "Error true false " + undelivered + "wait was too late"},

		"the kubelet tries again": {"wait", notCreated, unpulled, "Pending false false " + undelivered + "wait: ErrImagePull: denied"},
		"it would try for ever":   {"wait", notCreated, ended("wait", 1, ""), "Pending false true " + undelivered + "wait: Error (exit code 1)"},

		"init delivered it":    {"", notStarted, running, "Running false false "},
		"main may have run":    {"wait", ended("main", 128, "reason: StartError, message: context canceled"), running, "Running false false "},
		"main's own message":   {"wait", ended("main", 1, "reason: Error, "+missing), running, "Running false false "},
		"main's image is slow": {"wait", "{name: main, state: {waiting: {reason: ErrImagePull}}}", running, "Pending false false ErrImagePull"},
	} {
		pod := parse[corev1.Pod](t, fmt.Sprintf("status: {phase: Pending, containerStatuses: [%s, %s]}", tc.main, tc.wait))
		pod.Annotations = map[string]string{annotationLayout: layout{Saver: waitContainer, Deliverer: tc.deliverer}.String()}
		o := assess(t, pod, nil)
		same(t, name, fmt.Sprintf("%s %t %t %s", o.Phase, o.NeverStarted, o.Stranded, o.Message), tc.want)
	}
}
