package steppod

import (
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
)

// A Program is what a container runs, without what Build has put around it.
type Program struct {
	// Command ends with the arguments, but for the path of Script.
	Command []string
	Script  string
	// Run is nil unless it runs under the executor.
	Run *execapi.Run
}

// ProgramOf reads back one of the containers of a pod that Build has made.
func ProgramOf(pod *corev1.Pod, container *corev1.Container) Program {
	p := Program{Command: container.Command}
	if args, ok := executorArgs(container, "run"); ok {
		if p.Run, _ = execapi.ParseRun(args); p.Run != nil {
			p.Command = p.Run.Command
		}
	}
	p.Command = slices.Concat(p.Command, container.Args)
	last := len(p.Command) - 1
	if last < 0 || p.Command[last] != scriptPath {
		return p
	}
	p.Command = p.Command[:last]
	if source := Getenv(container)(scriptVariable); source != "" {
		p.Command, p.Script = p.Command[len(prologue(p.Command)):], strings.ReplaceAll(source, "$$", "$")
	} else {
		p.Script = stagedScript(pod)
	}
	return p
}

func executorArgs(container *corev1.Container, verb string) ([]string, bool) {
	command := container.Command
	if len(command) < 2 || path.Base(command[0]) != execapi.Executable || command[1] != verb {
		return nil, false
	}
	return command[2:], true
}

func stagedScript(pod *corev1.Pod) string {
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		args, ok := executorArgs(&container, "init")
		if !ok {
			continue
		}
		if init, err := execapi.ParseInit(args); err == nil && slices.Contains(init.Files, scriptPath) {
			source, _ := execapi.StagedFile(init.First+slices.Index(init.Files, scriptPath), Getenv(&container)) // Build packed it
			return string(source)
		}
	}
	return ""
}

// Getenv looks up the values that a container's spec gives its variables.
func Getenv(container *corev1.Container) func(name string) string {
	return func(name string) string {
		for _, variable := range slices.Backward(container.Env) {
			if variable.Name == name {
				return variable.Value
			}
		}
		return ""
	}
}
