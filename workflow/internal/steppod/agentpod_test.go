package steppod

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/testing/podsecuritytest"
	"github.com/tiphys-io/tiphys/workflow"
)

func buildAgent(t *testing.T, r *AgentRequest) *corev1.Pod {
	t.Helper()
	pod, err := BuildAgent(r)
	if err != nil {
		t.Fatal(err)
	}
	return pod
}

func mountsOf(container *corev1.Container) (mounts []string) {
	for _, mount := range container.VolumeMounts {
		mounts = append(mounts, mount.Name+"/"+mount.SubPath)
	}
	return mounts
}

func TestAPluginSeesOnlyItsOwnTokens(t *testing.T) {
	plugin := func(name, tokenSecret string) Plugin {
		return Plugin{TokenSecret: tokenSecret, Container: *parse[corev1.Container](t, `{name: `+name+`, image: i, ports: [{containerPort: 1}],
			securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}}`)}
	}
	pod := buildAgent(t, &AgentRequest{
		Request: request(t, "serviceAccountName: crew", "plugin: {a: {}}"), Plugins: []Plugin{plugin("a", "token-of-a"), plugin("b", "")},
		Secrets: []*corev1.SecretKeySelector{parse[corev1.SecretKeySelector](t, "{name: keys, key: id}")},
	})
	same(t, "containers", order(pod), "[init] [a b main]")
	same(t, "account", pod.Spec.ServiceAccountName, "crew")
	same(t, "automount", *pod.Spec.AutomountServiceAccountToken, false)
	same(t, "mounts of a", mountsOf(&pod.Spec.Containers[0]), []string{"var-run-argo/a", "kube-api-access-0/"})
	same(t, "mounts of b", mountsOf(&pod.Spec.Containers[1]), []string{"var-run-argo/b"})
	same(t, "violations", podsecuritytest.Violations(t, &pod.ObjectMeta, &pod.Spec), "")
	Trim(pod)
	same(t, "equipment", AssessAgent(pod).Equipment, Equipment{Secrets: []string{"keys/id"}, Plugins: true})
}

func TestTheAgentPodHasTheWorkflowsSettingsAndNoStepsOwn(t *testing.T) {
	pod := buildAgent(t, &AgentRequest{Request: request(t, `{templateDefaults: {nodeSelector: {zone: a}}, podMetadata: {labels: {team: b}},
		podSpecPatch: '{containers: [{name: main, image: other, env: [{name: HTTPS_PROXY, value: p}]}, {name: wait, args: [x]}]}'}`,
		"{plugin: {a: {}}, serviceAccountName: own}")})
	same(t, "containers", order(pod), "[] [main]")
	same(t, "node selector", pod.Spec.NodeSelector, map[string]string{"zone": "a"})
	same(t, "label", pod.Labels["team"], "b")
	same(t, "account", pod.Spec.ServiceAccountName, "")
	same(t, "the patch has the image", pod.Spec.Containers[0].Image == "other", false)
	same(t, "first variable", pod.Spec.Containers[0].Env[0].Name, "HTTPS_PROXY")
	same(t, "is an agent pod", workflow.IsAgentPod(pod), true)
	same(t, "violations", podsecuritytest.Violations(t, &pod.ObjectMeta, &pod.Spec), "")
}

func TestAStepFitsTheAgentPodUnlessItAsksForMore(t *testing.T) {
	spec := parse[workflow.Spec](t, "templateDefaults: {nodeSelector: {zone: a}}")
	for _, c := range []struct {
		template, boundary string
		fits               bool
	}{
		{"{nodeSelector: {zone: a}, timeout: 1m, metadata: {labels: {}}}", "{}", true},
		{"{nodeSelector: {zone: b}}", "{}", false},
		{"{nodeSelector: {zone: a}, serviceAccountName: own}", "{}", false},
		{"{nodeSelector: {zone: a}, sidecars: [{name: proxy}]}", "{}", false},
		{"{nodeSelector: {zone: a}}", "{tolerations: [{key: k}]}", false},
	} {
		fits := FitsAgentPod(spec, parse[workflow.Template](t, c.template), parse[workflow.Template](t, c.boundary))
		same(t, c.template+" in "+c.boundary, fits, c.fits)
	}
}
