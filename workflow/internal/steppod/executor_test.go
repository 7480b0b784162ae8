package steppod

import (
	"encoding/base64"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/internal/testing/exectest"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

func noise(size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return base64.StdEncoding.EncodeToString(data)[:size]
}

// staged returns the files that the pod's first container would write, by path.
func staged(t *testing.T, pod *corev1.Pod) map[string]string {
	t.Helper()
	container, env := slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)[0], map[string]string{}
	for _, variable := range container.Env {
		if len(variable.Name)+1+len(variable.Value) > maxExecString || strings.Contains(variable.Value, "$") {
			t.Errorf("%s would not reach the executor intact", variable.Name)
		}
		if _, twice := env[variable.Name]; twice {
			t.Errorf("%s is set twice", variable.Name)
		}
		env[variable.Name] = variable.Value
	}
	args, err := execapi.ParseInit(container.Command[2:])
	if err != nil {
		t.Fatal(err)
	}
	files := map[string]string{}
	for i, path := range args.Files {
		content, err := execapi.StagedFile(args.First+i, func(name string) string { return env[name] })
		if err != nil {
			t.Fatal(err)
		}
		files[path] = string(content)
	}
	return files
}

func TestOtherScriptsAreStagedWithoutWrappingMain(t *testing.T) {
	for _, source := range []string{noise(300<<10) + "$(HOME) $$", "\xff"} {
		r := request(t, "", "script: {image: i}")
		r.Template.Script.Source = source
		pod := build(t, r)
		if staged(t, pod)[scriptPath] != source {
			t.Error("the staged script differs from its source")
		}
		same(t, "command", pod.Spec.Containers[0].Command, nil)
		same(t, "annotations", pod.Annotations[annotationReport], "")
	}
}

func TestStepWithOutputsRunsUnderTheExecutor(t *testing.T) {
	r := request(t, "", `
script: {image: i, command: [sh], source: echo}
initContainers: [{name: prepare}]
podSpecPatch: "containers: [{name: main, command: [bash]}]"
outputs: {parameters: [{name: a, valueFrom: {path: "/$/{{x}}"}}, {name: b, value: fixed}]}`)
	r.CaptureResult = true
	pod := withoutArgosEnvironment(build(t, r))
	same(t, "files", staged(t, pod), map[string]string{scriptPath: "echo"})
	same(t, "report annotation", pod.Annotations[annotationReport], "true")
	same(t, "containers", order(pod), "[init prepare] [main tiphys-report]")
	pod.Spec.InitContainers[0].Env, pod.Spec.Containers = nil, pod.Spec.Containers[:1]
	same(t, "spec", &pod.Spec, parse[corev1.PodSpec](t, `
restartPolicy: Never
volumes: [{name: tiphys-exec, emptyDir: {}}, {name: tiphys-staging, emptyDir: {}}]
initContainers:
- name: init
	image: exec:dev
	imagePullPolicy: Never
	command: [/tiphys-exec, init, --install=/var/run/tiphys/tiphys-exec, /argo/staging/script]
	volumeMounts: &mounts [{name: tiphys-exec, mountPath: /var/run/tiphys}, {name: tiphys-staging, mountPath: /argo/staging}]
	securityContext: {runAsNonRoot: true, allowPrivilegeEscalation: false, readOnlyRootFilesystem: true,
		capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}}
- name: prepare
containers:
- name: main
	image: i
	command: [/var/run/tiphys/tiphys-exec, run, --termination-log=/dev/termination-log, --limit=1536, --result, --parameter=a=/$$/7,
		--peers=/var/run/tiphys, --name=main, --, bash]
	args: [/argo/staging/script]
	volumeMounts: *mounts`))
}

func TestEntrypointIsAskedForOnlyWhenNeeded(t *testing.T) {
	r := request(t, "{serviceAccountName: sa, imagePullSecrets: [{name: pull}]}", `container: {image: "i:{{x}}"}`)
	build(t, r)
	r.CaptureResult = true
	_, err := Build(r)
	var need *NeedEntrypoint
	if !errors.As(err, &need) {
		t.Fatalf("error %v", err)
	}
	same(t, "request", need, &NeedEntrypoint{Image: "i:7", ServiceAccountName: "sa", PullSecrets: []string{"pull"}})

	for want, image := range map[string]Entrypoint{"denied": {Err: errors.New("denied")}, "no entrypoint or cmd": {}} {
		r.Entrypoints = map[string]Entrypoint{"i:7": image}
		if _, err := Build(r); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("error %v, want one with %q", err, want)
		}
	}
}

func TestCommandAndArgsOverrideTheImageAsInDocker(t *testing.T) {
	for container, want := range map[string][]string{
		"":                        {"entry", "$$(cmd)"},
		"args: [a]":               {"entry", "a"},
		"command: [c]":            {"c"},
		"command: [c], args: [a]": {"c", "a"},
	} {
		r := request(t, "", "container: {image: i, "+container+"}")
		r.CaptureResult = true
		r.Entrypoints = map[string]Entrypoint{"i": {Entrypoint: []string{"entry"}, Cmd: []string{"$(cmd)"}}}
		main := named(t, build(t, r), "main")
		same(t, container, exectest.Wanted(slices.Concat(main.Command, main.Args)).Command, want)
	}
}

func TestLongArgumentsBecomeFiles(t *testing.T) {
	long := strings.Repeat("x", 128<<10) + "$$"
	for container, want := range map[string][]string{
		`command: [tool], args: [-c, "{{x}}"]`:           {"tool", "-c", "@/tmp/argo_arg_1.txt"},
		`args: [-c, "{{x}}"]`:                            {"-c", "@/tmp/argo_arg_1.txt"},
		`command: [/bin/sh, -ec], args: ["{{x}}", name]`: {"/bin/sh", "-ec", ". /tmp/argo_arg_1.txt", "name"},
	} {
		r := request(t, "", "container: {"+container+"}")
		r.Scope = tmpl.Vars{"x": long}
		pod := withoutArgosEnvironment(build(t, r))
		main := pod.Spec.Containers[0]
		same(t, container, slices.Concat(main.Command, main.Args), want)
		same(t, "mount", main.VolumeMounts[1], corev1.VolumeMount{Name: stagingVolume, MountPath: "/tmp/argo_arg_1.txt", SubPath: "argo_arg_1.txt"})
		if staged(t, pod)[stagingDir+"/argo_arg_1.txt"] != long {
			t.Errorf("%s: the file differs from the value", container)
		}
	}
}

func TestInitContainerFitsThePod(t *testing.T) {
	initOf := func(spec, container string) corev1.Container {
		r := request(t, spec, "container: {command: [c], "+container+"}")
		r.Admission = Admission{DemandsAmounts: true, Injects: true}
		return build(t, r).Spec.InitContainers[0]
	}
	for name, tc := range map[string]struct{ spec, container, want string }{
		"a Guaranteed pod stays so": {
			container: "resources: {limits: {cpu: 2, memory: 1Gi, example.com/gpu: 1}}",
			want:      "{requests: {cpu: 2, memory: 1Gi}, limits: {cpu: 2, memory: 1Gi}}",
		},
		"a pod-level budget covers it": {spec: "podResources: {limits: {cpu: 100m}}"},
		"defaults give way to a patch": {
			spec: `podSpecPatch: "initContainers: [{name: init, image: other, resources: {requests: {cpu: 1}, limits: {memory: 10Mi}}}]"`,
			want: "{requests: {cpu: 1, memory: 10Mi}, limits: {cpu: 1, memory: 10Mi}}",
		},
	} {
		container := initOf(tc.spec, tc.container)
		same(t, name, &container.Resources, parse[corev1.ResourceRequirements](t, tc.want))
		same(t, "image", container.Image, "exec:dev")
	}

	same(t, "user in a pod with its own", initOf("securityContext: {runAsUser: 1000}", "").SecurityContext.RunAsUser, nil)
	same(t, "user in a root pod", initOf("securityContext: {runAsUser: 0}", "").SecurityContext.RunAsUser, new(int64(executorUser)))
	root := initOf(`podSpecPatch: "initContainers: [{name: init, securityContext: {runAsUser: 0}}]"`, "")
	same(t, "runAsNonRoot when patched to root", root.SecurityContext.RunAsNonRoot, new(false))
}
