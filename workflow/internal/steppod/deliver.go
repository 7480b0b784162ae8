package steppod

import (
	"path"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/workflow"
)

const (
	executorVolume = "tiphys-exec"
	executorDir    = "/var/run/tiphys"
	executorPath   = executorDir + "/" + execapi.Executable
	// executorInImage is in the agent's image too.
	executorInImage = "/" + execapi.Executable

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

// deliver gets the executor and the staged files into the pod, if it needs any.
func (b *builder) deliver() {
	if len(b.wrapped) == 0 && (len(b.files) == 0 || len(b.files) == 1 && b.inlineScript(&b.files[0])) {
		return
	}
	container := b.addDeliverer()
	args := execapi.Init{Then: container.Command}
	if b.agent(container.Name) != nil && len(b.files) > 0 {
		args.First = 1
	}
	for _, name := range b.wrapped {
		args.Install = executorPath
		b.share(container, executorVolume, executorDir)
		b.share(b.container(name), executorVolume, executorDir)
	}
	size := 0
	for i, file := range b.files {
		reader := b.container(file.container)
		b.share(container, stagingVolume, stagingDir)
		b.share(reader, stagingVolume, stagingDir)
		if file.name == scriptFile {
			b.mountIn(b.mirrors, corev1.VolumeMount{Name: stagingVolume, MountPath: stagingDir})
		}
		args.Files = append(args.Files, stagingDir+"/"+file.name)
		size += addVariables(container, execapi.StageFile(args.First+i, file.content))
		if file.alsoAt != "" {
			addMount(reader, corev1.VolumeMount{Name: stagingVolume, MountPath: file.alsoAt, SubPath: file.name})
		}
	}
	b.checkPackedSize("the script and long arguments", size)
	container.Command = append([]string{executorInImage}, args.Args()...)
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

// A short script for a shell or for Python travels in a variable. Its own interpreter, which the image is
// known to have, writes it to the file and then becomes the step's command. That saves an init container.
const (
	scriptVariable  = "TIPHYS_SCRIPT"
	maxInlineScript = 64 << 10

	// Each of these is followed by the command. An image may have a shell and no chmod.
	shellPrologue = `printf %s "$` + scriptVariable + `" >` + scriptPath + ` || exit; ` +
		`chmod 755 ` + scriptPath + ` 2>/dev/null; unset ` + scriptVariable + `; exec "$0" "$@"`
	pythonPrologue = `import os, sys
with open("` + scriptPath + `", "wb") as f:
    f.write(getattr(os, "environb", os.environ).pop(b"` + scriptVariable + `"))
os.chmod(f.name, 0o755)
os.execvp(sys.argv[1], sys.argv[1:])`
)

var python = regexp.MustCompile(`^python[0-9.]*$`)

// stageScript makes the source a file, and its path the last argument of main.
func (b *builder) stageScript(main *corev1.Container, source string) {
	main.Args = append(slices.Clip(main.Args), scriptPath)
	b.files = append(b.files, stagedFile{container: workflow.MainContainer, name: scriptFile, content: source})
}

// prologue returns what to put before a command so that it writes its own script, or nil if nothing will do.
func prologue(command []string) []string {
	if len(command) == 0 {
		return nil
	}
	switch program := command[0]; {
	case slices.Contains([]string{"sh", "ash", "dash"}, path.Base(program)):
		return []string{program, "-c", shellPrologue}
	case path.Base(program) == "bash":
		return []string{program, "-pc", shellPrologue} // -p leaves BASH_ENV for the command to read, once
	case python.MatchString(path.Base(program)):
		return []string{program, "-c", pythonPrologue}
	}
	return nil
}

// inlineScript reports whether it could deliver the pod's one staged file with no init container.
func (b *builder) inlineScript(file *stagedFile) bool {
	main, source := b.main(), file.content
	before := prologue(main.Command)
	fitsVariable := len(source) <= maxInlineScript && utf8.ValidString(source) && !strings.Contains(source, "\x00")
	// An init container that mirrors main's mounts must find the file there already.
	if file.name != scriptFile || before == nil || !fitsVariable || len(b.mirrors) > 0 {
		return false
	}
	main.Command = append(before, main.Command...)
	main.Env = append(slices.Clip(main.Env), corev1.EnvVar{Name: scriptVariable, Value: literal(source)})
	b.share(main, stagingVolume, stagingDir)
	return true
}
