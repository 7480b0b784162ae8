// Package artifactplugin owns the place of an artifact plugin in a pod: its container, and the directory that it
// shares with the agent. It links no driver, so whatever builds a pod can import it.
//
// A plugin is a native sidecar. So the kubelet starts it before the agent, keeps it for as long as the agent
// works, even in a pod that is being stopped, and then ends it.
package artifactplugin

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

const (
	// Dir has a directory for each plugin. Argo's server looks there too.
	Dir = "/tmp/artifact-plugins"
	// DirVariable tells an agent of Dir, if it has plugins.
	DirVariable = "TIPHYS_PLUGINS_DIR"
	// A plugin's container has one of Argo's names: a prefix, and then the plugin's own.
	ContainerPrefix, SecondPrefix = "artifact-plugin-", "init-artifact-"
	// AgentUser is the user of the agent's image.
	AgentUser = 65532

	// maxRestarts is reached after about ten seconds.
	maxRestarts = 2
	maxLogTail  = 300
)

// Socket returns where a plugin listens, below Dir or what stands for it.
func Socket(dir, plugin string) string { return path.Join(dir, plugin, "socket") }

// In returns the plugin that runs in a container of that name, or "".
func In(container string) string {
	for _, prefix := range []string{ContainerPrefix, SecondPrefix} {
		if plugin, found := strings.CutPrefix(container, prefix); found {
			return plugin
		}
	}
	return ""
}

// Add makes a container run the plugin that it is named for, and puts it first in the pod. It gets its image later, from the
// controller's settings. It must have the user of its agent, since a plugin need not open its socket or its files to any other.
func Add(spec *corev1.PodSpec, container corev1.Container) {
	container.Image = ""
	container.Command, container.Args = nil, []string{Socket(Dir, In(container.Name))}
	container.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	container.TerminationMessagePolicy = corev1.TerminationMessageFallbackToLogsOnError
	container.VolumeMounts = append(slices.Clip(container.VolumeMounts), mount(container.Name))
	spec.InitContainers = slices.Insert(spec.InitContainers, 0, container)
	source := corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}
	spec.Volumes = append(spec.Volumes, corev1.Volume{Name: container.Name, VolumeSource: source})
}

// Connect lets an agent reach the plugin in the container of that name.
func Connect(agent *corev1.Container, container string) {
	agent.VolumeMounts = append(slices.Clip(agent.VolumeMounts), mount(container))
	if variable := (corev1.EnvVar{Name: DirVariable, Value: Dir}); !slices.Contains(agent.Env, variable) {
		agent.Env = append(slices.Clip(agent.Env), variable)
	}
}

func mount(container string) corev1.VolumeMount {
	return corev1.VolumeMount{Name: container, MountPath: path.Join(Dir, In(container))}
}

// Crash says how a plugin keeps exiting, if that holds up a pod which has yet to start. The kubelet would restart it for ever.
func Crash(pod *corev1.Pod) string {
	if pod.Status.Phase != corev1.PodPending {
		return ""
	}
	for i := range pod.Status.InitContainerStatuses {
		status := &pod.Status.InitContainerStatuses[i]
		// While it backs off, a kubelet reports the container as waiting, or still as terminated.
		end := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated)
		if In(status.Name) == "" || status.RestartCount < maxRestarts || status.State.Running != nil || end == nil {
			continue
		}
		crash := fmt.Sprintf("the artifact plugin in container %q keeps exiting with code %d", status.Name, end.ExitCode)
		if tail := strings.TrimSpace(end.Message); tail != "" {
			crash += ": " + strings.ToValidUTF8(tail[max(0, len(tail)-maxLogTail):], "")
		}
		return crash
	}
	return ""
}
