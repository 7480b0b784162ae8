package steppod

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/testing/podsecuritytest"
	"github.com/tiphys-io/tiphys/workflow"
)

// inPlugin returns an artifact that the plugin "vault" keeps.
func inPlugin(name string) workflow.Artifact {
	plugin := &workflow.PluginArtifact{Name: "vault", Configuration: "c", Key: name}
	return workflow.Artifact{Name: name, Path: "/" + name, ArtifactLocation: workflow.ArtifactLocation{Plugin: plugin}}
}

const pluginMount = "artifact-plugin-vault at /tmp/artifact-plugins/vault"

func TestOneNativeSidecarServesBothAgents(t *testing.T) {
	r := request(t, `podSpecPatch: '{"containers": [{"name": "artifact-plugin-vault", "env": [{"name": "A", "value": "1"}]}]}'`, commanded)
	same(t, "a pod with no artifacts", order(build(t, r)), "[] [main]")

	r.Inputs, r.Outputs = []workflow.Artifact{inPlugin("a"), inPlugin("b")}, []workflow.Artifact{inPlugin("c")}
	pod := build(t, r)
	same(t, "containers", order(pod), "[artifact-plugin-vault tiphys-load] [main wait]")
	plugin := named(t, pod, "artifact-plugin-vault")
	same(t, "command", slices.Concat(plugin.Command, plugin.Args), []string{"/tmp/artifact-plugins/vault/socket"})
	same(t, "restart policy", *plugin.RestartPolicy, corev1.ContainerRestartPolicyAlways)
	same(t, "patched variable", plugin.Env[0], corev1.EnvVar{Name: "A", Value: "1"})
	same(t, "mounts", mounts(plugin), []string{pluginMount})
	hasToken := slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Projected != nil })
	same(t, "a token for the built-in store", hasToken, false)
	for container, want := range map[string]bool{"tiphys-load": true, "wait": true, "main": false} {
		same(t, container+" reaches the plugin", slices.Contains(mounts(named(t, pod, container)), pluginMount), want)
	}
}

func TestPluginHasItsAgentsUser(t *testing.T) {
	for _, test := range []struct {
		spec, template string
		want           []int64
	}{
		{"", commanded, []int64{65532}},
		{"securityContext: {runAsUser: 0}", commanded, []int64{65532}},
		{"securityContext: {runAsUser: 7}", commanded, []int64{7}},
		{"", "container: {image: i, command: [c], securityContext: {runAsUser: 8}}", []int64{8}},
		{`podSpecPatch: '{"containers": [{"name": "wait", "securityContext": {"runAsUser": 0}}]}'`, commanded, []int64{0, 65532}},
	} {
		r := request(t, test.spec, test.template)
		r.Inputs, r.Outputs = []workflow.Artifact{inPlugin("a")}, []workflow.Artifact{inPlugin("b")}
		var users []int64
		for _, container := range build(t, r).Spec.InitContainers {
			if container.RestartPolicy != nil {
				users = append(users, *container.SecurityContext.RunAsUser)
			}
		}
		same(t, test.spec+test.template, users, test.want)
	}
}

func TestResourceStepGetsThePluginOfItsLog(t *testing.T) {
	r := request(t, "", "resource: {action: create, manifest: m}")
	r.Logs = map[string]workflow.Artifact{"main": inPlugin("main-logs")}
	pod := build(t, r)
	same(t, "containers", order(pod), "[artifact-plugin-vault] [main]")
	same(t, "main reaches the plugin", slices.Contains(mounts(named(t, pod, "main")), pluginMount), true)
}

func TestPluginThatKeepsExitingEndsAStepThatItHoldsUp(t *testing.T) {
	const (
		exited  = `{terminated: {exitCode: 2, message: "no licence\n"}}`
		crashed = `Error: the artifact plugin in container "artifact-plugin-vault" keeps exiting with code 2: no licence`
	)
	for _, test := range []struct{ phase, plugin, want string }{
		{"Pending", "restartCount: 2, state: " + exited, crashed},
		{"Pending", "restartCount: 2, state: {waiting: {reason: CrashLoopBackOff}}, lastState: " + exited, crashed},
		{"Pending", "restartCount: 1, state: " + exited, "Pending: "},
		{"Pending", "restartCount: 2, state: {running: {}}, lastState: " + exited, "Pending: "},
		{"Running", "restartCount: 2, state: " + exited, "Running: "},
	} {
		status := "status: {phase: " + test.phase + ", initContainerStatuses: [{name: artifact-plugin-vault, " + test.plugin + "}]}"
		outcome := assess(t, parse[corev1.Pod](t, status), nil)
		same(t, status, string(outcome.Phase)+": "+outcome.Message, test.want)
	}
}

func TestPluginKeepsAPodRestricted(t *testing.T) {
	r := request(t, "securityContext: {runAsNonRoot: true, seccompProfile: {type: RuntimeDefault}}",
		"container: {image: i, command: [c], securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}}")
	r.Inputs, r.Outputs = []workflow.Artifact{inPlugin("a")}, []workflow.Artifact{inPlugin("b")}
	pod := build(t, r)
	same(t, "violations", podsecuritytest.Violations(t, &pod.ObjectMeta, &pod.Spec), "")
}
