package steppod

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
)

const (
	executorVolume = "tiphys-exec"
	executorDir    = "/var/run/tiphys"
	executorPath   = executorDir + "/" + execapi.Executable

	stagingVolume = "tiphys-staging"
	stagingDir    = "/argo/staging"
	scriptFile    = "script"
	scriptPath    = stagingDir + "/" + scriptFile

	// maxStagedBytes keeps the pod within etcd's 1.5 MiB for one object.
	maxStagedBytes = 1 << 20
)

// A stagedFile is in stagingDir before its container starts.
type stagedFile struct {
	container     string
	name, content string
	alsoAt        string // a second path for it, if any
}

// deliver gets the staged files and the executor to main by the lightest route.
func (b *builder) deliver() error {
	switch {
	case len(b.wrapped) == 0 && len(b.files) == 0:
		return nil
	case len(b.wrapped) == 0 && len(b.files) == 1 && b.inlineScript(&b.files[0]):
		return nil
	default:
		return b.addInit()
	}
}

func (b *builder) addInit() error {
	container, err := b.ownContainer(initContainer, b.Executor.Image, b.initResources())
	if err != nil {
		return err
	}
	var args execapi.Init
	if len(b.wrapped) > 0 {
		args.Install = executorPath
		b.share(&container, executorVolume, executorDir)
		for _, name := range b.wrapped {
			b.share(b.container(name), executorVolume, executorDir)
		}
	}
	size := 0
	for i, file := range b.files {
		b.share(&container, stagingVolume, stagingDir)
		b.share(b.container(file.container), stagingVolume, stagingDir)
		if file.name == scriptFile {
			b.mountForMirrors(corev1.VolumeMount{Name: stagingVolume, MountPath: stagingDir})
		}
		args.Files = append(args.Files, stagingDir+"/"+file.name)
		size += addVariables(&container, execapi.StageFile(i, file.content))
		if file.alsoAt != "" {
			addMount(b.container(file.container), corev1.VolumeMount{Name: stagingVolume, MountPath: file.alsoAt, SubPath: file.name})
		}
	}
	if size > maxStagedBytes {
		return fmt.Errorf("the script and long arguments take %d KiB when packed, and a pod can carry %d KiB", size>>10, maxStagedBytes>>10)
	}
	container.Command = append([]string{"/" + execapi.Executable}, args.Args()...)
	b.pod.Spec.InitContainers = slices.Insert(b.pod.Spec.InitContainers, 0, container)
	return nil
}

// addVariables returns the size of what it adds.
func addVariables(container *corev1.Container, variables []execapi.Variable) (size int) {
	container.Env = slices.Clip(container.Env)
	for _, variable := range variables {
		container.Env = append(container.Env, corev1.EnvVar{Name: variable.Name, Value: variable.Value})
		size += len(variable.Value)
	}
	return size
}

// share mounts an empty directory of ours in a container, unless it is there already.
func (b *builder) share(container *corev1.Container, volume, dir string) {
	b.addEmptyDir(volume)
	if !slices.ContainsFunc(container.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == volume && m.MountPath == dir }) {
		addMount(container, corev1.VolumeMount{Name: volume, MountPath: dir})
	}
}
