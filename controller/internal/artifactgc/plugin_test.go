package artifactgc

import (
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/protocol/artifactcreds"
	"github.com/tiphys-io/tiphys/workflow"
)

func inPlugin(plugin, key string) string {
	return "{name: " + key + ", plugin: {name: " + plugin + ", configuration: c, key: " + key + "}}"
}

func TestPodHasItsPluginsAndAnUnknownOneHoldsUpNothing(t *testing.T) {
	w := newWorld(t)
	w.submit(onCompletion, step("a", inBucket("in-s3", ""), inPlugin("vault", "in-vault"), inPlugin("removed", "stranded")))
	pod := w.awaitSweeper("in-s3")
	plugin := pod.Spec.InitContainers[0]
	if plugin.Image != "vault:1" || plugin.RestartPolicy == nil || pod.Spec.AutomountServiceAccountToken != nil {
		t.Errorf("the pod with the plugin is %s", encode(pod.Spec))
	}
	if slices.ContainsFunc(plugin.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == artifactcreds.Mount().Name }) {
		t.Error("the plugin has the bucket's keys")
	}
	w.awaitCondition("ArtifactGCError", `the artifact plugin "removed" is not among the artifactDrivers`)
	w.exit(pod, 0, "")
	w.await("a mark", func() bool { return len(marks(w.get())) > 0 })
	w.same("marks", marks(w.get()), "in-s3", "in-vault")
	w.same("finalizers", w.get().Finalizers, workflow.ArtifactGCFinalizer)
}

func TestPluginThatKeepsExitingIsAFailure(t *testing.T) {
	w := newWorld(t)
	w.submit(onCompletion, step("a", inPlugin("vault", "k")))
	w.setStatus(w.awaitSweeper("k").Name, `{"initContainerStatuses": [{"name": "artifact-plugin-vault",
		"restartCount": 2, "state": {"terminated": {"exitCode": 2}}}]}`)
	w.awaitCondition("ArtifactGCError", "keeps exiting with code 2")
}

// One patch serves all of a workflow's pods, and each has only the plugins of its own artifacts.
func TestPatchForAnAbsentPluginAddsNoContainer(t *testing.T) {
	w := newWorld(t)
	w.submit(`artifactGC: {strategy: OnWorkflowCompletion, podSpecPatch: '{containers: [{name: artifact-plugin-vault, workingDir: /w}]}'}`,
		step("a", inBucket("in-s3", "artifactGC: {serviceAccountName: other}"), inPlugin("vault", "in-vault")))
	if spec := w.awaitSweeper("in-vault").Spec; len(spec.Containers) != 1 || spec.InitContainers[0].WorkingDir != "/w" {
		t.Errorf("the pod with the plugin is %s", encode(spec))
	}
	spec := w.awaitSweeper("in-s3").Spec
	if len(spec.Containers) != 1 || len(spec.InitContainers) != 0 {
		t.Errorf("the pod without the plugin is %s", encode(spec))
	}
}
