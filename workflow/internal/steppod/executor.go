package steppod

import (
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

// deliver gets the executor and the staged files into the pod, with an init container unless it can do without.
func (b *builder) deliver() {
	if len(b.wrapped) == 0 && (len(b.files) == 0 || len(b.files) == 1 && b.inlineScript(&b.files[0])) {
		return
	}
	container := b.ownContainer(initContainer, b.Executor.Image, b.initResources())
	var args execapi.Init
	for _, name := range b.wrapped {
		args.Install = executorPath
		b.share(&container, executorVolume, executorDir)
		b.share(b.container(name), executorVolume, executorDir)
	}
	size := 0
	for i, file := range b.files {
		reader := b.container(file.container)
		b.share(&container, stagingVolume, stagingDir)
		b.share(reader, stagingVolume, stagingDir)
		if file.name == scriptFile {
			b.mountIn(b.mirrors, corev1.VolumeMount{Name: stagingVolume, MountPath: stagingDir})
		}
		args.Files = append(args.Files, stagingDir+"/"+file.name)
		size += addVariables(&container, execapi.StageFile(i, file.content))
		if file.alsoAt != "" {
			addMount(reader, corev1.VolumeMount{Name: stagingVolume, MountPath: file.alsoAt, SubPath: file.name})
		}
	}
	b.checkPackedSize("the script and long arguments", size)
	container.Command = append([]string{"/" + execapi.Executable}, args.Args()...)
	b.pod.Spec.InitContainers = slices.Insert(b.pod.Spec.InitContainers, 0, container)
}

func (b *builder) checkPackedSize(what string, size int) {
	if size > maxStagedBytes {
		b.failf("%s take %d KiB when packed, and a pod can carry %d KiB", what, size>>10, maxStagedBytes>>10)
	}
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
