package steppod

import (
	"fmt"
	"slices"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/tiphys-io/tiphys/internal/report"
)

const (
	executorVolume = "tiphys-exec"
	executorDir    = "/var/run/tiphys"
	executorPath   = executorDir + "/" + report.Executable
	// executorUser is the user of the executor's image.
	executorUser = 65532

	stagingVolume = "tiphys-staging"
	stagingDir    = "/argo/staging"
	scriptFile    = "script"
	scriptPath    = stagingDir + "/" + scriptFile

	// maxAnnotatedScript leaves most of a pod's 256 KiB of annotations to others.
	maxAnnotatedScript = 64 << 10
	// maxStagedBytes keeps the pod within etcd's 1.5 MiB for one object.
	maxStagedBytes = 1 << 20
)

// The requests are low because a pod holds the larger of these and main's for
// its whole life. The limits are there for namespaces whose quota demands some.
var (
	initRequests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("10m"), corev1.ResourceMemory: resource.MustParse("16Mi")}
	initLimits   = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("500m"), corev1.ResourceMemory: resource.MustParse("128Mi")}
)

// A stagedFile is in stagingDir before main starts.
type stagedFile struct {
	name, content string
	alsoAt        string // a second path for it in main, if any
}

// deliver gets the staged files and the executor to main by the lightest route.
func (b *builder) deliver() error {
	switch {
	case !b.wrapped && len(b.files) == 0:
		return nil
	case !b.wrapped && len(b.files) == 1 && b.files[0].fitsAnnotation():
		b.projectScript(b.files[0].content)
		return nil
	default:
		return b.addInit()
	}
}

func (f *stagedFile) fitsAnnotation() bool {
	return f.name == scriptFile && len(f.content) <= maxAnnotatedScript && utf8.ValidString(f.content)
}

// projectScript has the kubelet write the script, so the pod stays one container.
func (b *builder) projectScript(source string) {
	b.pod.Annotations[annotationScript] = source
	b.pod.Spec.Volumes = append(b.pod.Spec.Volumes, corev1.Volume{
		Name: stagingVolume,
		VolumeSource: corev1.VolumeSource{DownwardAPI: &corev1.DownwardAPIVolumeSource{
			Items: []corev1.DownwardAPIVolumeFile{{
				Path:     scriptFile,
				FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.annotations['" + annotationScript + "']"},
				Mode:     new(int32(0o755)),
			}},
		}},
	})
	addMount(b.main(), corev1.VolumeMount{Name: stagingVolume, MountPath: stagingDir})
}

func (b *builder) addInit() error {
	container := corev1.Container{
		Name:            initContainer,
		Image:           b.Executor.Image,
		ImagePullPolicy: b.Executor.PullPolicy,
		Resources:       b.initResources(),
		SecurityContext: initSecurity(b.pod.Spec.SecurityContext),
	}
	if err := b.patchInit(&container); err != nil {
		return fmt.Errorf("podSpecPatch: container %q: %w", initContainer, err)
	}
	var args report.Init
	if b.wrapped {
		args.Install = executorPath
		b.shareDirectory(&container, executorVolume, executorDir)
	}
	if len(b.files) > 0 {
		b.shareDirectory(&container, stagingVolume, stagingDir)
	}
	size := 0
	for i, file := range b.files {
		args.Files = append(args.Files, stagingDir+"/"+file.name)
		for _, variable := range report.StageFile(i, file.content) {
			container.Env = append(container.Env, corev1.EnvVar{Name: variable.Name, Value: variable.Value})
			size += len(variable.Value)
		}
		if file.alsoAt != "" {
			addMount(b.main(), corev1.VolumeMount{Name: stagingVolume, MountPath: file.alsoAt, SubPath: file.name})
		}
	}
	if size > maxStagedBytes {
		return fmt.Errorf("the script and long arguments take %d KiB when packed, and a pod can carry %d KiB", size>>10, maxStagedBytes>>10)
	}
	container.Command = append([]string{"/" + report.Executable}, args.Args()...)
	b.pod.Spec.InitContainers = slices.Insert(b.pod.Spec.InitContainers, 0, container)
	return nil
}

// shareDirectory mounts a new empty directory in writer and in main.
func (b *builder) shareDirectory(writer *corev1.Container, volume, dir string) {
	b.pod.Spec.Volumes = append(b.pod.Spec.Volumes, corev1.Volume{
		Name:         volume,
		VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}},
	})
	addMount(writer, corev1.VolumeMount{Name: volume, MountPath: dir})
	addMount(b.main(), corev1.VolumeMount{Name: volume, MountPath: dir})
}

func (b *builder) initResources() corev1.ResourceRequirements {
	if b.pod.Spec.Resources != nil {
		// The pod's budget covers it, and limits of its own might exceed that.
		return corev1.ResourceRequirements{}
	}
	// One container whose requests are below its limits would cost the pod its
	// Guaranteed class. Main's amounts are free: the two never run together.
	main, same := b.main().Resources, corev1.ResourceList{}
	for name := range initLimits {
		limit, limited := main.Limits[name]
		if request, requested := main.Requests[name]; !limited || requested && !request.Equal(limit) {
			return corev1.ResourceRequirements{Requests: initRequests, Limits: initLimits}
		}
		same[name] = limit
	}
	return corev1.ResourceRequirements{Requests: same, Limits: same}
}

// initSecurity meets the restricted Pod Security Standard. It names a user only
// to escape a pod that runs as root, since some clusters assign users themselves.
func initSecurity(pod *corev1.PodSecurityContext) *corev1.SecurityContext {
	security := &corev1.SecurityContext{
		RunAsNonRoot:             new(true),
		AllowPrivilegeEscalation: new(false),
		ReadOnlyRootFilesystem:   new(true),
		Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
	}
	if pod == nil || pod.SeccompProfile == nil {
		security.SeccompProfile = &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault}
	}
	if pod != nil && isRoot(pod.RunAsUser) {
		security.RunAsUser = new(int64(executorUser))
	}
	return security
}

func isRoot(user *int64) bool { return user != nil && *user == 0 }

// patchInit applies the user's patches. Their author did not know our defaults,
// so a default that contradicts them gives way.
func (b *builder) patchInit(container *corev1.Container) error {
	if len(b.initPatches) == 0 {
		return nil
	}
	defaults := container.Resources
	for _, patch := range b.initPatches {
		if err := merge(container, patch); err != nil {
			return err
		}
	}
	requests, limits := container.Resources.Requests, container.Resources.Limits
	for name, request := range requests {
		switch limit, limited := limits[name]; {
		case !limited || request.Cmp(limit) <= 0:
		case request.Equal(defaults.Requests[name]):
			requests[name] = limit
		case limit.Equal(defaults.Limits[name]):
			limits[name] = request
		}
	}
	if security := container.SecurityContext; security != nil {
		if isRoot(security.RunAsUser) {
			security.RunAsNonRoot = new(false)
		}
		if security.Privileged != nil && *security.Privileged {
			security.AllowPrivilegeEscalation = nil
		}
	}
	return nil
}
