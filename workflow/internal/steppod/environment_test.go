package steppod

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/internal/protocol/agenttask"
	"github.com/tiphys-io/tiphys/internal/testing/exectest"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

func variables(container *corev1.Container) map[string]string {
	env := map[string]string{}
	for _, variable := range container.Env {
		env[variable.Name] = variable.Value
	}
	return env
}

func TestCommandIsNeverTheFirstProcess(t *testing.T) {
	const (
		shared, executor, host = "shared", "executor", "host"

		claim = `volumes: [{name: v, persistentVolumeClaim: {claimName: c}}]
container: {command: [c], volumeMounts: [{name: v, mountPath: /v}]}`
	)
	patched := func(patch string) string { return commanded + "\npodSpecPatch: '" + patch + "'" }
	for name, tc := range map[string]struct {
		spec, template, want string
		injects              bool
	}{
		"a plain step":             {template: plain, want: shared},
		"one with init containers": {template: plain + "\ninitContainers: [{name: prepare}]", want: shared},
		"a set of one":             {template: "containerSet: {containers: [{name: only}]}", want: shared},
		"the host's processes":     {template: patched("hostPID: true"), want: host},
		"a patch forbids sharing":  {template: patched("shareProcessNamespace: false"), want: executor},
		"a patch adds a container": {template: patched("containers: [{name: proxy, image: p}]"), want: executor},
		"and asks to share":        {template: patched("{shareProcessNamespace: true, containers: [{name: proxy}]}"), want: shared},
		"a native sidecar":         {template: commanded + "\ninitContainers: [{name: proxy, restartPolicy: Always}]", want: executor},
		"the cluster adds one":     {template: commanded, injects: true, want: executor},
		"a pause":                  {template: "container: {command: [c], env: [{name: ARGO_DEBUG_PAUSE_AFTER, value: 'true'}]}", want: executor},
		"no pause":                 {template: "container: {env: [{name: ARGO_DEBUG_PAUSE_AFTER, value: 'false'}]}", want: shared},
		"a foreground trap":        {template: "script: {command: [sh], source: trap tidy EXIT TERM; work}", want: executor},
		"a background trap":        {template: "script: {command: [sh], source: trap tidy TERM; work & wait}", want: shared},
		"the first process's log":  {template: "container: {command: [tee, /proc/1/fd/1]}", want: executor},
		"a limit on storage":       {template: "container: {command: [c], resources: {limits: {ephemeral-storage: 1Gi}}}", want: executor},
		"a claim":                  {template: claim, want: shared},
		"a claim for another user": {spec: "templates: [{container: {securityContext: {runAsUser: 7}}}]", template: claim, want: executor},
		"progress, and no entrypoint to be had": {
			template: "container: {image: private, args: [$(ARGO_PROGRESS_FILE)]}", want: shared,
		},
	} {
		r := request(t, tc.spec, tc.template)
		r.Admission.Injects, r.Entrypoints = tc.injects, map[string]Entrypoint{"private": {Err: errors.New("denied")}}
		spec := build(t, r).Spec
		var got []string
		if ptr.Deref(spec.ShareProcessNamespace, false) {
			got = append(got, shared)
		}
		if slices.ContainsFunc(spec.Containers, func(c corev1.Container) bool { return exectest.Wanted(c.Command) != nil }) {
			got = append(got, executor)
		}
		if spec.HostPID {
			got = append(got, host)
		}
		same(t, name, got, []string{tc.want})
	}
}

func TestContainersHaveArgosVariables(t *testing.T) {
	r := request(t, "podSpecPatch: 'terminationGracePeriodSeconds: 5'", `name: t
container: {command: ["{{x}}"], env: [{name: ARGO_WORKFLOW_NAME, value: own}]}
initContainers: [{name: prepare}]
sidecars: [{name: db, command: [c]}]`)
	r.CaptureResult, r.Deadline = true, time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)
	pod := build(t, r)
	same(t, "main's", variables(named(t, pod, "main")), map[string]string{
		"ARGO_CONTAINER_NAME": "main", "ARGO_NODE_ID": "wf-1", "ARGO_WORKFLOW_NAME": "own", "ARGO_INCLUDE_SCRIPT_OUTPUT": "true",
		"ARGO_DEADLINE": "2030-01-02T03:04:05Z", "ARGO_TERMINATION_GRACE_PERIOD_SECONDS": "5",
		"ARGO_PROGRESS_FILE": "/var/run/argo/progress", "ARGO_PROGRESS_PATCH_TICK_DURATION": "1m0s", "ARGO_PROGRESS_FILE_TICK_DURATION": "3s",
	})
	for _, name := range []string{"prepare", "db"} {
		container := named(t, pod, name)
		env := variables(container)
		same(t, name+"'s names", env["ARGO_CONTAINER_NAME"]+" "+env["ARGO_WORKFLOW_NAME"], name+" wf")
		same(t, name+"'s directory", container.VolumeMounts[0], corev1.VolumeMount{Name: "var-run-argo", MountPath: "/var/run/argo"})
		same(t, name+" has the template", strings.Contains(env["ARGO_TEMPLATE"], `"command":["7"]`), name == "prepare")
	}
	same(t, "no deadline", variables(named(t, build(t, request(t, "", plain)), "main"))["ARGO_DEADLINE"], "0001-01-01T00:00:00Z")
}

func TestPausedStepHasNoDeadlineOfItsOwn(t *testing.T) {
	pod := build(t, request(t, "", "activeDeadlineSeconds: 5\ncontainer: {command: [c], env: [{name: ARGO_DEBUG_PAUSE_BEFORE, value: 'true'}]}"))
	same(t, "deadline", pod.Spec.ActiveDeadlineSeconds, nil)
	same(t, "directory", runOf(t, pod, "main").Pause, "/var/run/argo/ctr/main")
}

func TestOnlyAStepThatReportsProgressIsAskedForIt(t *testing.T) {
	for template, want := range map[string]string{
		commanded: "",
		"container: {command: [train], env: [{name: STATUS, value: /var/run/argo/progress}]}": "main",
		"script: {command: [sh], source: echo 1/2 >$ARGO_PROGRESS_FILE}":                      "main",
		commanded + "\nmetadata: {annotations: {workflows.argoproj.io/progress: 0/3}}":        "main",
	} {
		pod := build(t, request(t, "", template))
		pod.Status.ContainerStatuses = statuses{up("main")}
		Trim(pod)
		container, _ := ProgressCommand(pod)
		same(t, template, container, want)
	}
}

func TestShortScriptIsWrittenByItsOwnInterpreter(t *testing.T) {
	const text = `é % \n $$ $(HOME) "`
	const shell = `echo "${TIPHYS_SCRIPT-unset} $#"; test -x "$0" && cp "$0" "$0.copy" # `
	for program, source := range map[string]string{
		"sh": shell, "bash": shell,
		"python3": "import os, shutil, sys\nprint(os.getenv('TIPHYS_SCRIPT', 'unset'), len(sys.argv) - 1)\n" +
			"assert os.access(__file__, os.X_OK)\nshutil.copy(__file__, __file__ + '.copy') # ",
	} {
		t.Run(program, func(t *testing.T) {
			if _, err := exec.LookPath(program); err != nil {
				t.Skip(err)
			}
			r := request(t, "", "script: {command: ["+program+"], args: [-u]}")
			r.Template.Script.Source, r.Scope = source+"{{x}}\n", tmpl.Vars{"x": text}
			pod := build(t, r)
			same(t, "containers", order(pod), "[] [main]")
			same(t, "it is in an annotation", strings.Contains(fmt.Sprint(pod.Annotations), "copy"), false)
			same(t, "the directory can be written", pod.Spec.Volumes[1].EmptyDir != nil, true)

			main, dir := named(t, pod, "main"), t.TempDir()
			argv := slices.Concat(main.Command, main.Args)
			for i := range argv {
				argv[i] = strings.ReplaceAll(argv[i], stagingDir, dir)
			}
			command := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
			command.Env = append(os.Environ(), scriptVariable+"="+strings.ReplaceAll(variables(main)[scriptVariable], "$$", "$"))
			output, err := command.CombinedOutput()
			same(t, "output", fmt.Sprint(string(output), err), "unset 0\n<nil>")
			written, err := os.ReadFile(filepath.Join(dir, "script.copy"))
			same(t, "the file", fmt.Sprint(string(written), err), source+text+"\n<nil>")
		})
	}
}

func TestMirrorsSeeTheScript(t *testing.T) {
	pod := build(t, request(t, "", "script: {command: [sh], source: s}\ninitContainers: [{name: prepare, mirrorVolumeMounts: true}]"))
	same(t, "containers", order(pod), "[init prepare] [main]")
	same(t, "mounts", mounts(named(t, pod, "prepare")), []string{"tiphys-staging at /argo/staging"})
}

func TestWhoLoadsTheInputs(t *testing.T) {
	const (
		user       = "runAsUser: 7, runAsNonRoot: true"
		restricted = user + ", allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}, seccompProfile: {type: RuntimeDefault}"
		onClaim    = "/claim/in"
	)
	for name, tc := range map[string]struct{ pod, container, more, executor, path, want string }{
		"the image's user":           {want: "0"},
		"on a claim":                 {path: onClaim, want: "0"},
		"root with no capabilities":  {container: "capabilities: {drop: [ALL]}", want: "0"},
		"root in another user's pod": {pod: "runAsUser: 7", container: "runAsUser: 0", want: "0"},
		"the pod's user":             {pod: "runAsUser: 7", path: onClaim, want: "7"},
		"the container's user":       {container: user, want: "7"},
		"that user on a claim":       {container: user, path: onClaim, want: "0 as 7"},
		"a restricted one":           {container: restricted, path: onClaim, want: "7"},
		"any user but root":          {pod: "runAsNonRoot: true", path: onClaim, want: "image, with the executor"},
		"a root init container too":  {container: user, more: "initContainers: [{name: prepare, mirrorVolumeMounts: true}]", want: "0"},
		"the setting's user":         {executor: "runAsUser: 9", path: onClaim, want: "9, with the executor"},
		"a setting against root":     {executor: "runAsNonRoot: true", want: "image"},
	} {
		r := request(t, "{volumes: [{name: c, persistentVolumeClaim: {claimName: c}}], securityContext: {"+tc.pod+"}}",
			"container: {command: [c], volumeMounts: [{name: c, mountPath: /claim}], securityContext: {"+tc.container+"}}\n"+tc.more)
		r.Inputs = artifacts(t, "[{name: a, path: '"+tc.path+"/a', raw: {data: a}}]")
		r.Executor.Defaults = parse[corev1.Container](t, "securityContext: {"+tc.executor+"}")
		pod := build(t, r)
		loader, got := named(t, pod, loadContainer), "image"
		runsAs := userOf(pod.Spec.SecurityContext, loader)
		if runsAs != nil {
			got = fmt.Sprint(*runsAs)
		}
		if _, work := taskOf(t, loader); work.User != nil {
			got += fmt.Sprint(" as ", *work.User)
		}
		if exectest.Wanted(named(t, pod, "main").Command) != nil {
			got += ", with the executor"
		}
		same(t, name, got, tc.want)
		same(t, name+": runAsNonRoot", *loader.SecurityContext.RunAsNonRoot, !isRoot(runsAs))
		same(t, name+": it has capabilities", loader.SecurityContext.Capabilities.Add != nil, isRoot(runsAs))
	}
}

func TestOurContainersNameAmountsOnlyIfTheyMust(t *testing.T) {
	const burstable, guaranteed = "{requests: {cpu: 1, memory: 1Gi}, limits: {cpu: 2, memory: 2Gi}}", "{limits: {cpu: 2, memory: 2Gi}}"
	for name, tc := range map[string]struct {
		main      string
		admission Admission
		want      string // the memory limits of init, a loader that clones, and wait
	}{
		"usually":                 {main: burstable, want: "0 0 0"},
		"Guaranteed":              {main: guaranteed, want: "2Gi 0 256Mi"},
		"Guaranteed, and bounded": {main: guaranteed, admission: Admission{BoundsAmounts: true}, want: "2Gi 0 0"},
		"under a quota":           {main: burstable, admission: Admission{DemandsAmounts: true}, want: "128Mi 2Gi 512Mi"},
		"under both":              {main: burstable, admission: Admission{DemandsAmounts: true, BoundsAmounts: true}, want: "2Gi 2Gi 2Gi"},
	} {
		r := everything(t, "container: {command: [c], resources: "+tc.main+"}")
		r.Inputs, r.Admission = artifacts(t, "[{name: a, path: /src, git: {repo: r}}]"), tc.admission
		pod := build(t, r)
		r.Inputs = nil
		var got []string
		for _, container := range []*corev1.Container{
			named(t, build(t, r), initContainer), named(t, pod, loadContainer), named(t, pod, waitContainer),
		} {
			got = append(got, container.Resources.Limits.Memory().String())
		}
		same(t, name, strings.Join(got, " "), tc.want)
	}
}

func TestOurContainersTakeVariablesAndMounts(t *testing.T) {
	r := everything(t, commanded+`
podSpecPatch: |
	volumes: [{name: ca, secret: {secretName: ca}}]
	initContainers: [{name: init, args: [--argo], env: [{name: A, value: init}], volumeMounts: [{name: ca, mountPath: /etc/ssl/certs}]}]
	containers: [{name: wait, envFrom: [{secretRef: {name: proxy}}], volumeMounts: [{name: tmp-dir-argo, mountPath: /tmp}]}]`)
	r.Workflow.Spec.Volumes = *parse[[]corev1.Volume](t, "[{name: cache, emptyDir: {}}]")
	r.Executor.Defaults = parse[corev1.Container](t, `
env: [{name: A, value: "{{x}}"}, {name: B, value: "{{absent}}"}]
volumeMounts: [{name: cache, mountPath: /cache}, {name: elsewhere, mountPath: /elsewhere}]`)
	pod := build(t, r)
	loader, wait := named(t, pod, loadContainer), named(t, pod, waitContainer)
	same(t, "variables", []string{variables(loader)["A"], variables(wait)["A"], variables(wait)["B"]}, []string{"init", "7", "{{absent}}"})
	same(t, "envFrom", wait.EnvFrom[0].SecretRef.Name, "proxy")
	same(t, "the loader's mounts", mounts(loader)[:2], []string{"ca at /etc/ssl/certs", "cache at /cache"})
	same(t, "wait's mounts", mounts(wait)[:2], []string{"tmp-dir-argo at /tmp", "cache at /cache"})
	same(t, "Argo's arguments", loader.Args, nil)
	b := builder{pod: pod}
	for _, name := range b.mountedVolumes() {
		same(t, name+" is attached", b.volume(name) != nil, true)
	}
	hasCA := func(m corev1.VolumeMount) bool { return m.Name == agenttask.CAVolume }
	same(t, "wait has Argo's CA Secret", slices.ContainsFunc(wait.VolumeMounts, hasCA), true)
	same(t, "it is mounted inside another", slices.ContainsFunc(loader.VolumeMounts, hasCA), false)
}

func TestTemplatesVolumesAreThereForAnInjectedContainer(t *testing.T) {
	pod := build(t, request(t, "", plain+"\nvolumes: [{name: config, configMap: {name: c}}, {name: claim, persistentVolumeClaim: {claimName: c}}]"))
	same(t, "volumes", withoutArgosEnvironment(pod).Spec.Volumes, *parse[[]corev1.Volume](t, "[{name: config, configMap: {name: c}}]"))
}
