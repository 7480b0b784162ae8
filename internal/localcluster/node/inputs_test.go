package node

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

var settings = corev1.LocalObjectReference{Name: "settings"}

// createSettings makes a config map and a secret of that name.
func (c *cluster) createSettings() {
	meta := metav1.ObjectMeta{Name: settings.Name}
	_, err := c.client.CoreV1().ConfigMaps(namespace).Create(c.t.Context(),
		&corev1.ConfigMap{ObjectMeta: meta, Data: map[string]string{"color": "red"}}, metav1.CreateOptions{})
	must(c.t, err)
	_, err = c.client.CoreV1().Secrets(namespace).Create(c.t.Context(),
		&corev1.Secret{ObjectMeta: meta, Data: map[string][]byte{"word": []byte("$(KEPT)")}}, metav1.CreateOptions{})
	must(c.t, err)
}

func withVolume(pod *corev1.Pod, name string, source corev1.VolumeSource) *corev1.Pod {
	pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: name, VolumeSource: source})
	return pod
}

func TestExpand(t *testing.T) {
	env := environment{"A": "1", "B": "$(A)"}
	for text, want := range map[string]string{
		"$(A)-$(B)": "1-$(A)", "$$(A) $$$(A)": "$(A) $1", "$(C) $A $": "$(C) $A $", "$(echo $$) $(A": "$(echo $$) $(A", "$()$(A)": "$()1",
	} {
		expect(t, text, env.expand(text), want)
	}
}

func TestEnvironmentWaitsForWhatItRefersTo(t *testing.T) {
	t.Setenv("PRIVATE", "leaked")
	c := anyCluster(t)
	main := shell("main", `echo "$C_color $WORD $NAME $CPU $BOTH $(BOTH) ${ABSENT-unset} $HOSTNAME$PRIVATE"`)
	main.Resources.Limits = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1500m")}
	main.EnvFrom = []corev1.EnvFromSource{{Prefix: "C_", ConfigMapRef: &corev1.ConfigMapEnvSource{LocalObjectReference: settings}}}
	main.Env = []corev1.EnvVar{
		{Name: "KEPT", Value: "no"},
		{Name: "WORD", ValueFrom: &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{LocalObjectReference: settings, Key: "word"}}},
		{Name: "NAME", ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.name"}}},
		{Name: "CPU", ValueFrom: &corev1.EnvVarSource{ResourceFieldRef: &corev1.ResourceFieldSelector{Resource: "limits.cpu"}}},
		{Name: "BOTH", Value: "$(NAME)/$(C_color)"},
		{Name: "ABSENT", ValueFrom: &corev1.EnvVarSource{ConfigMapKeyRef: &corev1.ConfigMapKeySelector{
			LocalObjectReference: settings, Key: "absent", Optional: ptr.To(true),
		}}},
	}
	c.create(newPod("p", main))
	pod := c.await("p", func(pod *corev1.Pod) bool { return storedState(pod, "main").Waiting != nil })
	expect(t, "state", *storedState(pod, "main").Waiting,
		corev1.ContainerStateWaiting{Reason: "CreateContainerConfigError", Message: `configmaps "settings" not found`})

	c.createSettings()
	c.expectSuccess(c.await("p", finished), "red $(KEPT) p 2 p/red p/red unset p\n")
}

func TestSuppliedImageStagesAProgramForTheMainContainer(t *testing.T) {
	program := filepath.Join(t.TempDir(), "other-name")
	must(t, os.WriteFile(program, []byte("#!/bin/sh\necho \"${0##*/}\"; [ -z \"$1\" ] || cp \"$0\" \"$1\"\n"), 0o755))
	images := map[string]Image{"tool:dev": {Programs: map[string]string{"/tool": program}, Entrypoint: []string{"/tool"}}}
	inBothModes(t, Options{Images: images}, func(t *testing.T, c *cluster) {
		bin := corev1.VolumeMount{Name: "bin", MountPath: "/var/run/tiphys"}
		pod := newPod("p", shell("main", "/var/run/tiphys/copy; /argo/staging/script", bin, corev1.VolumeMount{Name: "script", MountPath: "/argo/staging"}))
		pod.Annotations = map[string]string{"example.com/source": "#!/bin/sh\necho script"}
		pod.Spec.InitContainers = []corev1.Container{{Name: "init", Image: "tool:dev", Args: []string{"/var/run/tiphys/copy"}, VolumeMounts: []corev1.VolumeMount{bin}}}
		withVolume(pod, "bin", corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}})
		withVolume(pod, "script", corev1.VolumeSource{DownwardAPI: &corev1.DownwardAPIVolumeSource{Items: []corev1.DownwardAPIVolumeFile{{
			Path: "script", Mode: ptr.To[int32](0o755), FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.annotations['example.com/source']"},
		}}}})
		pod = c.runToEnd(pod)
		c.expectSuccess(pod, "copy\nscript\n")
		expect(t, "the program's name", c.logs(pod, corev1.PodLogOptions{Container: "init"}), "tool\n")
	})
}

func TestPythonFallsBackToPython3(t *testing.T) {
	sh, err := exec.LookPath("sh")
	must(t, err)
	bin := t.TempDir()
	must(t, os.Symlink(sh, bin+"/python3"))
	t.Setenv("PATH", bin)
	c := newCluster(t, Options{Unconfined: true})
	c.expectSuccess(c.runToEnd(newPod("p", corev1.Container{Name: "main", Image: "python", Command: []string{"python", "-c", "echo ran"}})), "ran\n")
}

func TestVolumesOfFiles(t *testing.T) {
	inBothModes(t, Options{}, func(t *testing.T, c *cluster) {
		c.createSettings()
		pod := newPod("p", shell("main", "cat /etc/app/color /etc/word /all/deep/color /all/word",
			corev1.VolumeMount{Name: "config", MountPath: "/etc/app"},
			corev1.VolumeMount{Name: "secret", MountPath: "/etc/word", SubPath: "word"},
			corev1.VolumeMount{Name: "all", MountPath: "/all"}))
		withVolume(pod, "config", corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: settings}})
		withVolume(pod, "secret", corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: settings.Name}})
		withVolume(pod, "all", corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{Sources: []corev1.VolumeProjection{
			{ConfigMap: &corev1.ConfigMapProjection{LocalObjectReference: settings, Items: []corev1.KeyToPath{{Key: "color", Path: "deep/color"}}}},
			{Secret: &corev1.SecretProjection{LocalObjectReference: settings}},
			{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: "token"}},
		}}})
		c.expectSuccess(c.runToEnd(pod), "red$(KEPT)red$(KEPT)")
	})
}

func TestClaimOutlivesPodsAndGoesWithItsObject(t *testing.T) {
	inBothModes(t, Options{}, func(t *testing.T, c *cluster) {
		claims := c.client.CoreV1().PersistentVolumeClaims(namespace)
		claim, err := claims.Create(t.Context(), &corev1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{Name: "data"},
			Spec: corev1.PersistentVolumeClaimSpec{
				AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
				Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
			},
		}, metav1.CreateOptions{})
		must(t, err)
		run := func(name, script, subPath string) *corev1.Pod {
			pod := newPod(name, shell("main", script, corev1.VolumeMount{Name: "v", MountPath: "/mnt/vol", SubPath: subPath}))
			return c.runToEnd(withVolume(pod, "v", corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}))
		}
		c.expectSuccess(run("write", "echo kept >/mnt/vol/f; ln -s ../.. /mnt/vol/out", "a"), "")
		c.expectSuccess(run("read", "cat /mnt/vol/a/f", ""), "kept\n")
		if state := outcome(t, run("escape", "true", "a/out"), "main"); !strings.Contains(state.Message, `subPath "a/out"`) {
			t.Errorf("a subPath outside the volume gave %v", state)
		}
		must(t, claims.Delete(t.Context(), "data", metav1.DeleteOptions{}))
		c.awaitRemoved(c.node.claimDir(claim.UID))
	})
}

func TestUnsupportedVolumeIsRefusedByName(t *testing.T) {
	pod := newPod("p", shell("main", "true", corev1.VolumeMount{Name: "v", MountPath: "/host"}))
	pod = anyCluster(t).runToEnd(withVolume(pod, "v", corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: t.TempDir()}}))
	if pod.Status.Phase != corev1.PodFailed || !strings.Contains(pod.Status.Message, "does not support hostPath volumes") {
		t.Errorf("status is %v", &pod.Status)
	}
}
