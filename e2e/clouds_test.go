package e2e

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tiphys-io/tiphys/internal/testing/cloudtest"
	"github.com/tiphys-io/tiphys/workflow"
)

// startWithHost also returns the address at which pods reach the test.
func startWithHost(t *testing.T) (*harness, string) {
	host := os.Getenv("TIPHYS_E2E_HOST")
	if host == "" {
		t.Skip("TIPHYS_E2E_HOST is not set")
	}
	return start(t), host
}

func (h *harness) createSecret(name string, data map[string]string) {
	h.Helper()
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, StringData: data}
	_, err := h.kube.CoreV1().Secrets(h.namespace).Create(h.Context(), secret, metav1.CreateOptions{})
	h.must(err)
}

func TestGCSWithAKey(t *testing.T) {
	h, host := startWithHost(t)
	bucket := cloudtest.StartGCS(t, host)
	repository := fmt.Sprintf("gcs: {bucket: %s, keyFormat: runs, serviceAccountKeySecret: {name: cloud, key: key}}", bucket.Name)
	h.usesCloud(repository, bucket.Key, bucket.Env(), bucket.Keys, nil)
	equal(h, "how the first token was got", bucket.Grants()[0], "key")
}

func TestGCSWithWorkloadIdentity(t *testing.T) {
	h, host := startWithHost(t)
	bucket := cloudtest.StartGCS(t, host)
	h.usesCloud(fmt.Sprintf("gcs: {bucket: %s, keyFormat: runs}", bucket.Name), "", bucket.Env(), bucket.Keys, nil)
	equal(h, "how the first token was got", bucket.Grants()[0], "metadata")
}

func TestAzureWithAKey(t *testing.T) {
	h, host := startWithHost(t)
	container := cloudtest.StartAzure(t, host)
	repository := fmt.Sprintf("azure: {endpoint: %q, container: %s, blobNameFormat: runs, accountKeySecret: {name: cloud, key: key}}",
		container.Endpoint, container.Name)
	h.usesCloud(repository, cloudtest.AzureKey, nil, container.Keys, func() {
		dir := t.TempDir()
		h.tiphys("cp", name, dir)
		equal(h, "whether tiphys cp has the archived log", containsFile(dir, "made\n"), true)
	})
}

func containsFile(dir, content string) (found bool) {
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		data, _ := os.ReadFile(path)
		found = found || string(data) == content
		return nil
	})
	return found
}

func TestAzureWithWorkloadIdentity(t *testing.T) {
	h, host := startWithHost(t)
	container := cloudtest.StartAzure(t, host)
	h.createSecret("argo-workflows-agent-ca-certificates", map[string]string{"ca.crt": container.CA})
	repository := fmt.Sprintf("azure: {endpoint: %q, container: %s, blobNameFormat: runs, useSDKCreds: true}",
		container.TokenEndpoint, container.Name)
	h.usesCloud(repository, cloudtest.PodToken, container.Env("/cloud/key"), container.Keys, nil)
	equal(h, "how the first token was got", container.Grants()[0], "federation")
}

// usesCloud saves, lists, loads and collects in a repository. The Secret "cloud" has the key.
// As a cloud's webhook would, patches give each container the variables, and that Secret at /cloud.
func (h *harness) usesCloud(repository, key string, env map[string]string, keys func() []string, beforeDeletion func()) {
	h.Helper()
	h.createSecret("cloud", map[string]string{"key": key})
	h.createObjects(fmt.Sprintf("{apiVersion: v1, kind: ConfigMap, metadata: {name: repositories}, data: {cloud: %q}}", repository))
	patch := func(names ...string) []byte {
		source := corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "cloud"}}
		spec := corev1.PodSpec{Volumes: []corev1.Volume{{Name: "cloud", VolumeSource: source}}}
		for _, name := range names {
			container := corev1.Container{Name: name, VolumeMounts: []corev1.VolumeMount{{Name: "cloud", MountPath: "/cloud"}}}
			for name, value := range env {
				container.Env = append(container.Env, corev1.EnvVar{Name: name, Value: value})
			}
			spec.Containers = append(spec.Containers, container)
		}
		text, err := json.Marshal(spec)
		h.must(err)
		return text
	}
	wf := h.run(workflow.Succeeded, fmt.Sprintf(`
  artifactRepositoryRef: {configMap: repositories, key: cloud}
  podSpecPatch: %q
  artifactGC: {strategy: OnWorkflowDeletion, podSpecPatch: %q}
  templates:
  - name: main
    steps:
    - [{name: make, template: make}]
    - [{name: list, template: list}]
    - - name: use
        template: use
        withParam: "{{steps.list.outputs.result}}"
        arguments:
          artifacts:
          - {name: item, s3: {key: "{{item}}"}}
          - {name: packed, from: "{{steps.make.outputs.artifacts.packed}}"}
          - {name: loose, from: "{{steps.make.outputs.artifacts.loose}}"}
  - name: make
    archiveLocation: {archiveLogs: true}
    container: {image: busybox, command: [sh, -c, 'mkdir -p /tmp/d/sub; echo one > /tmp/d/a.txt; echo two > /tmp/d/sub/b.csv; echo made']}
    outputs:
      artifacts:
      - {name: packed, path: /tmp/d}
      - {name: loose, path: /tmp/d, archive: {none: {}}}
      - {name: kept, path: /tmp/d/a.txt, gcs: {key: kept}, artifactGC: {strategy: Never}}
  - name: list
    data:
      source: {artifactPaths: {name: keys, gcs: {key: runs/}}}
      transformation: [{expression: 'filter(data, {# endsWith ".csv"})'}]
  - name: use
    inputs:
      artifacts:
      - {name: item, path: /in/item}
      - {name: packed, path: /in/packed}
      - {name: loose, path: /in/loose}
      - {name: absent, path: /in/absent, optional: true, gcs: {key: absent}}
    container: {image: busybox, command: [cat, /in/item, /in/packed/a.txt, /in/loose/sub/b.csv]}`,
		patch("main", "init", "wait"), patch("main")))
	equal(h, "what the last step read", h.log(wf, "[2].use(0:runs/d/sub/b.csv)"), "two\none\ntwo\n")
	equal(h, "the keys", strings.Join(keys(), " "), "kept runs/d/a.txt runs/d/sub/b.csv runs/main.log runs/packed.tgz")
	if beforeDeletion != nil {
		beforeDeletion()
	}
	h.awaitGone(h.remove(wf, background), workflow.ConditionArtifactGCError)
	equal(h, "the keys that are left", strings.Join(keys(), " "), "kept")
}
