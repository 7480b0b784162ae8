package steppod

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/protocol/agenttask"
	"github.com/tiphys-io/tiphys/internal/protocol/artifactcreds"
	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/internal/testing/exectest"
	"github.com/tiphys-io/tiphys/workflow"
)

const (
	commanded = "container: {image: i, command: [c]}"
	inBucket  = "s3: {bucket: b, key: k, accessKeySecret: {name: keys, key: id}}"
)

func artifacts(t *testing.T, list string) []workflow.Artifact {
	t.Helper()
	return *parse[[]workflow.Artifact](t, list)
}

func named(t *testing.T, pod *corev1.Pod, name string) *corev1.Container {
	t.Helper()
	container := findContainer(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers), name)
	if container == nil {
		t.Fatalf("the pod has no container %q", name)
	}
	return container
}

// order lists the init containers and then the others.
func order(pod *corev1.Pod) string {
	var names [2][]string
	for i, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for _, container := range containers {
			names[i] = append(names[i], container.Name)
		}
	}
	return fmt.Sprint(names[0], names[1])
}

func mounts(container *corev1.Container) (list []string) {
	for _, m := range container.VolumeMounts {
		if m.Name != argoVolume && m.Name != agenttask.CAVolume {
			list = append(list, strings.TrimSuffix(m.Name+"/"+m.SubPath, "/")+" at "+m.MountPath)
		}
	}
	return list
}

// taskOf reads an agent's container as the agent would.
func taskOf(t *testing.T, container *corev1.Container) (*agenttask.Command, *agenttask.Task) {
	t.Helper()
	command, err := agenttask.ParseCommand(container.Command[slices.Index(container.Command, "/"+execapi.AgentExecutable)+1:])
	if err != nil {
		t.Fatal(err)
	}
	work, err := agenttask.Read(command, func(name string) string {
		if i := slices.IndexFunc(container.Env, func(v corev1.EnvVar) bool { return v.Name == name }); i >= 0 {
			return container.Env[i].Value
		}
		return ""
	})
	if err != nil {
		t.Fatal(err)
	}
	return command, work
}

func runOf(t *testing.T, pod *corev1.Pod, name string) *execapi.Run {
	t.Helper()
	run := exectest.Wanted(named(t, pod, name).Command)
	if run == nil {
		t.Fatalf("container %q does not run under the executor", name)
	}
	return run
}

func TestInputsNeedOnlyTheLoader(t *testing.T) {
	r := request(t, "volumes: [{name: work, emptyDir: {}}]", `
container: {image: i, volumeMounts: [{name: work, mountPath: /work/, subPath: mine}]}
initContainers: [{name: prepare, mirrorVolumeMounts: true}, {name: apart}]`)
	r.Inputs = artifacts(t, `[{name: a, path: /workshop/a, raw: {data: "$(x)"}}, {name: b, path: /work/deep/b, raw: {data: b}}]`)
	pod := build(t, r)
	same(t, "containers", order(pod), "[tiphys-load prepare apart] [main]")
	same(t, "main's command", named(t, pod, "main").Command, nil)
	want := []string{"work/mine at /work/", "tiphys-inputs/input-0 at /workshop/a"}
	same(t, "main's mounts", mounts(named(t, pod, "main")), want)
	same(t, "the mirror's mounts", mounts(named(t, pod, "prepare")), want)
	same(t, "the other's mounts", mounts(named(t, pod, "apart")), nil)

	loader := named(t, pod, loadContainer)
	command, work := taskOf(t, loader)
	same(t, "inputs", work.Inputs, []agenttask.Item{{Artifact: r.Inputs[0]}, {Artifact: r.Inputs[1], Volume: &agenttask.Place{Path: "deep/b"}}})
	same(t, "the loader's mount", mounts(loader)[len(mounts(loader))-1], "work/mine at "+command.Mounts[0])
}

func TestExecutorStandsByForWhatTheAgentCannotDo(t *testing.T) {
	r := request(t, "", "container: {command: [c], volumeMounts: [{name: claim, mountPath: /data}]}")
	r.Volumes = *parse[[]corev1.Volume](t, "[{name: claim, persistentVolumeClaim: {claimName: wf-claim}}, {name: unused, emptyDir: {}}]")
	r.Inputs = artifacts(t, "[{name: a, path: /data/$a, raw: {data: a}}, {name: b, path: /data, raw: {data: b}}, {name: c, path: /src, git: {repo: r}}]")
	r.Admission.RefusesRoot = true
	pod := build(t, r)
	same(t, "the claim", pod.Spec.Volumes[0], r.Volumes[0])
	run := runOf(t, pod, "main")
	same(t, "moves", run.Place, []execapi.Move{{From: inputsDir + "/input-0", To: "/data/$$a"}, {From: inputsDir + "/input-1", To: "/data"}})
	same(t, "paths to own", run.Own, []string{"/src"})
	_, work := taskOf(t, named(t, pod, loadContainer))
	same(t, "places", []*agenttask.Place{work.Inputs[0].Volume, work.Inputs[1].Volume}, []*agenttask.Place{{Path: "$a", Fallback: true}, {Path: ".", Fallback: true}})
}

func TestOutputsOnAVolumeAreReadInPlace(t *testing.T) {
	r := request(t, "volumes: [{name: a, emptyDir: {}}, {name: b, emptyDir: {}}]", `container: {command: [c], volumeMounts: [
		{name: a, mountPath: /a}, {name: b, mountPath: /a/x/b}, {name: b, mountPath: /file, subPath: f}, {name: b, mountPath: /expr, subPathExpr: $(X)}]}`)
	paths := []string{"/a/out", "/a/x/b", "/a/x", "/a/../own", "relative", "/file", "/expr/out"}
	for i, path := range paths {
		r.Outputs = append(r.Outputs, workflow.Artifact{Name: fmt.Sprint(i), Path: path})
	}
	pod := build(t, r)
	wait := named(t, pod, waitContainer)
	_, work := taskOf(t, wait)
	var places []*agenttask.Place
	var seen []string
	for i, output := range runOf(t, pod, "main").Artifacts {
		places, seen = append(places, work.Outputs[i].Volume), append(seen, output.Mount)
	}
	same(t, "places", places, []*agenttask.Place{{Path: "out"}, {Mount: 1, Path: "."}, nil, nil, nil, nil, nil})
	same(t, "the executor's mounts", seen, []string{"/a", "/a/x/b", "", "", "", "", ""})
	for _, mount := range wait.VolumeMounts {
		same(t, mount.Name+" is read-only", mount.ReadOnly, len(mount.Name) == 1 || mount.Name == agenttask.CAVolume)
	}
}

func everything(t *testing.T, template string) *Request {
	r := request(t, "", template+`
initContainers: [{name: prepare, mirrorVolumeMounts: true}]
sidecars: [{name: db, command: [c], mirrorVolumeMounts: true}]`)
	r.Inputs = artifacts(t, "[{name: in, path: /in, "+inBucket+"}]")
	r.Outputs = artifacts(t, "[{name: out, path: /out, plugin: {name: packages, key: wf/out.tgz}}, {name: spare, path: /spare, optional: true, "+inBucket+"}]")
	r.Logs = map[string]workflow.Artifact{"main": artifacts(t, "[{name: main-logs, plugin: {name: packages, key: wf/main.log}}]")[0]}
	return r
}

func TestOnlyAgentsGetCredentials(t *testing.T) {
	r := everything(t, commanded)
	r.Executor.Defaults = parse[corev1.Container](t, "env: [{name: KEY, value: secret}]")
	pod := build(t, r)
	same(t, "containers", order(pod), "[tiphys-load prepare] [main wait db]")
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		agent := container.Name == loadContainer || container.Name == waitContainer
		for _, volume := range []string{artifactcreds.Mount().Name, scratchVolume} {
			same(t, container.Name+" mounts "+volume, slices.ContainsFunc(container.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == volume }), agent)
		}
		same(t, container.Name+" has the executor's environment", slices.Contains(container.Env, r.Executor.Defaults.Env[0]),
			slices.Contains(ReservedNames, container.Name))
		if container.Name == waitContainer {
			same(t, container.Name+"'s security", container.SecurityContext, ownSecurity(nil))
		}
	}
	same(t, "main's log is kept", runOf(t, pod, "main").KeepLog, true)
	same(t, "the limit of a message", runOf(t, pod, "main").Limit, execapi.MessageLimit(6))
}

func TestSettingsAndPatchesShapeTheAgents(t *testing.T) {
	r := everything(t, `container: {command: [c], securityContext: {runAsUser: 7}}
podSpecPatch: '{containers: [{name: wait, resources: {requests: {memory: 1Gi}}}], initContainers: [{name: init, securityContext: {runAsUser: 0}}]}'`)
	r.Executor.Defaults = parse[corev1.Container](t, "resources: {limits: {cpu: 5m}}")
	r.Admission.DemandsAmounts = true
	pod := build(t, r)
	wait, loader := named(t, pod, waitContainer), named(t, pod, loadContainer)
	same(t, "resources", wait.Resources, *parse[corev1.ResourceRequirements](t, "{requests: {cpu: 5m, memory: 1Gi}, limits: {cpu: 5m, memory: 1Gi}}"))
	same(t, "users", []int64{*wait.SecurityContext.RunAsUser, *loader.SecurityContext.RunAsUser}, []int64{7, 0})
	same(t, "the loader may be root", *loader.SecurityContext.RunAsNonRoot, false)
	same(t, "our own defaults", agentForQuota.Limits, cpuAndMemory("1", "512Mi"))

	guaranteed := named(t, build(t, everything(t, "container: {command: [c], resources: {limits: {cpu: 4, memory: 4Gi}}}")), waitContainer)
	same(t, "requests beside a Guaranteed main", guaranteed.Resources.Requests, guaranteed.Resources.Limits)
}

func TestMainContainerDefaultsLieUnderTheTemplate(t *testing.T) {
	r := request(t, "", "container: {image: i, env: [{name: A, value: own}]}\ninitContainers: [{name: prepare}]")
	r.MainContainer = parse[corev1.Container](t, `{imagePullPolicy: Never, env: [{name: A, value: default}, {name: B, value: "{{x}}"}]}`)
	before := r.MainContainer.DeepCopy()
	pod := withoutArgosEnvironment(build(t, r))
	same(t, "main", named(t, pod, "main"), parse[corev1.Container](t, `{name: main, image: i, imagePullPolicy: Never, env: [{name: A, value: own}, {name: B, value: "7"}]}`))
	same(t, "the init container", named(t, pod, "prepare"), &corev1.Container{Name: "prepare"})
	same(t, "the setting", r.MainContainer, before)
}

func TestResourceStepIsOneAgent(t *testing.T) {
	r := request(t, `{serviceAccountName: deployer, podSpecPatch: '{securityContext: {runAsUser: 0}, containers: [{name: main, resources: {requests: {cpu: 2}}}]}',
		podMetadata: {annotations: {tiphys.io/shutdown: wait}}}`, `
resource: {action: create, flags: ["{{x}}"], manifestFrom: {artifact: {name: m}}}
outputs: {parameters: [{name: got, valueFrom: {jsonPath: "{.a{{x}}}"}}, {name: fixed, value: v}]}`)
	r.Inputs, r.CaptureResult = artifacts(t, "[{name: other, path: /o, raw: {data: o}}, {name: m, "+inBucket+"}]"), true
	r.Admission.DemandsAmounts = true
	pod := build(t, r)
	same(t, "containers", order(pod), "[] [main tiphys-report]")
	same(t, "account", pod.Spec.ServiceAccountName, "deployer")
	same(t, "it is drained", Shutdown(pod) != nil, false)
	main := named(t, pod, "main")
	same(t, "limit and user under the patch", fmt.Sprint(main.Resources.Limits.Cpu(), " ", *main.SecurityContext.RunAsUser), "2 65532")
	command, work := taskOf(t, main)
	same(t, "command", []string{command.Verb, command.Access}, []string{agenttask.Act, artifactcreds.Mount().MountPath})
	same(t, "flags", work.Resource.Flags, []string{"7"})
	same(t, "manifest", work.Inputs, []agenttask.Item{{Artifact: r.Inputs[1]}})
	same(t, "parameters", work.Parameters, []workflow.Parameter{{Name: "got", ValueFrom: &workflow.ValueFrom{JSONPath: "{.a7}"}}})
	same(t, "owner", work.Owner, pod.OwnerReferences[0])
}

func TestHTTPStepProjectsEachSecretOnce(t *testing.T) {
	r := request(t, "", `http: {url: "/{{x}}", headers: [{name: A, valueFrom: {secretKeyRef: {name: keys, key: id}}}, {name: B, value: b}]}`)
	r.Logs = map[string]workflow.Artifact{"main": artifacts(t, "[{name: main-logs, s3: {key: k, accessKeySecret: {name: keys, key: id}, secretKeySecret: {name: keys, key: more}}}]")[0]}
	pod := build(t, r)
	var keys []string
	for _, source := range pod.Spec.Volumes[1].Projected.Sources {
		for _, item := range source.Secret.Items {
			keys = append(keys, item.Key)
		}
	}
	same(t, "keys", keys, []string{"id", "more"})
	_, work := taskOf(t, named(t, pod, "main"))
	same(t, "URL", work.HTTP.URL, "/7")

	message, _ := execapi.Encode(&execapi.Report{Result: new("body"), Saved: []bool{true}}, "status 500", execapi.MaxMessage)
	pod.Status.Phase, pod.Status.ContainerStatuses = corev1.PodFailed, []corev1.ContainerStatus{exited("main", 1, 0, message)}
	got := assess(t, pod, nil)
	same(t, "outcome", fmt.Sprint(got.Phase, "|", got.Message, "|", *got.Result, "|", got.Artifacts), "Failed|status 500|body|map[main-logs:k]")
}
