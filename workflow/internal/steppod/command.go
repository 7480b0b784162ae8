package steppod

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/workflow"
)

// maxExecString is the longest argument or NAME=value that Linux will exec:
// 128 KiB with the final NUL.
const maxExecString = 128<<10 - 1

var (
	shells = []string{"sh", "ash", "bash", "dash", "ksh", "zsh"}
	// shellCommandFlag matches -c, alone or in a group such as -ec.
	shellCommandFlag = regexp.MustCompile(`^-[a-zA-Z]*c[a-zA-Z]*$`)
)

// checkEnv refuses what would otherwise fail on the node as "argument list too long".
func (b *builder) checkEnv() {
	for container := range b.containers {
		for _, variable := range container.Env {
			if len(variable.Name)+len("=")+len(variable.Value) > maxExecString {
				b.failf("container %q: env %s has %d bytes, and Linux limits a variable to 128 KiB; "+
					"put the value in a script's source instead", container.Name, variable.Name, len(variable.Value))
			}
		}
	}
}

// stageLongArguments moves each argument that Linux would refuse into a file,
// and passes "@" and its path, as Argo does. A shell's command is sourced instead.
func (b *builder) stageLongArguments() {
	for _, member := range b.layout.mains() {
		main := b.container(member)
		argv, commands := slices.Concat(main.Command, main.Args), len(main.Command)
		for i, arg := range argv {
			if len(arg) <= maxExecString {
				continue
			}
			if i == 0 && commands > 0 {
				b.failf("command[0] has %d bytes, too many for the name of a program", len(arg))
			}
			// Files are numbered from the first argument after the program.
			name := fmt.Sprintf("argo_arg_%d.txt", i-min(commands, 1))
			// The kubelet will not see this text, so its escape for "$" is undone here.
			file := stagedFile{container: member, name: name, content: strings.ReplaceAll(arg, "$$", "$"), alsoAt: "/tmp/" + name}
			if member != workflow.MainContainer {
				file.name = member + "." + name
			}
			b.files = append(b.files, file)
			argv[i] = "@" + file.alsoAt
			if i > 1 && slices.Contains(shells, path.Base(argv[0])) && shellCommandFlag.MatchString(argv[i-1]) {
				argv[i] = ". " + file.alsoAt
			}
			main.Command, main.Args = argv[:commands:commands], argv[commands:]
		}
	}
}

// outputFiles returns the output parameters that are read from files.
func (b *builder) outputFiles() []execapi.Parameter {
	if b.StandIn != nil {
		return nil
	}
	var files []execapi.Parameter
	for _, p := range b.Template.Outputs.Parameters {
		if p.ValueFrom != nil && p.ValueFrom.Path != "" {
			file := b.expandText("outputs.parameters."+p.Name+".valueFrom.path", p.ValueFrom.Path)
			files = append(files, execapi.Parameter{Name: p.Name, Path: literal(file)})
		}
	}
	if len(files) > execapi.MaxParameters {
		b.failf("outputs.parameters: %d are read from files, and the limit is %d", len(files), execapi.MaxParameters)
	}
	return files
}

// commandOf returns what the runtime would put before the container's args: its
// command, else the image's entrypoint and, if there are no args, the image's cmd.
func (b *builder) commandOf(container *corev1.Container) []string {
	if len(container.Command) > 0 {
		return container.Command
	}
	image, known := b.Entrypoints[container.Image]
	command := image.Entrypoint
	if len(container.Args) == 0 {
		command = slices.Concat(command, image.Cmd)
	}
	switch {
	case !known:
		need := &NeedEntrypoint{Image: container.Image, ServiceAccountName: b.pod.Spec.ServiceAccountName}
		for _, secret := range b.pod.Spec.ImagePullSecrets {
			need.PullSecrets = append(need.PullSecrets, secret.Name)
		}
		b.check(need)
	case image.Err != nil:
		b.failf("cannot look up the entrypoint of image %q; set the container's command, "+
			"or list the image under the controller's images setting: %w", container.Image, image.Err)
	case len(command)+len(container.Args) == 0:
		b.failf("image %q has no entrypoint or cmd, and the container has no command or args", container.Image)
	}
	return literals(command)
}

// literal protects text from the kubelet's expansion of $(VAR) and $$ in a command.
func literal(text string) string {
	return strings.ReplaceAll(text, "$", "$$")
}

func literals(texts []string) (escaped []string) {
	for _, text := range texts {
		escaped = append(escaped, literal(text))
	}
	return escaped
}
