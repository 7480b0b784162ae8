package steppod

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/workflow"
)

// A step's command must not be PID 1, which ignores signals that it does not handle and inherits every orphan.
// Either the executor is PID 1, or the pod shares one process namespace, in which the runtime's pause process is.
// The second needs no init container, and so starts about a second sooner.

var trapsSIGTERM = regexp.MustCompile(`(?m)\btrap\s.*\s(SIGTERM|TERM|15)\b`)

// shareProcesses keeps a command that does not run under the executor from being PID 1.
func (b *builder) shareProcesses() {
	if !b.mainIsAgent() && !b.pod.Spec.HostPID && !slices.Contains(b.wrapped, b.main().Name) {
		b.pod.Spec.ShareProcessNamespace = new(true)
	}
}

// needsExecutor reports whether a step with nothing to report must run under the executor all the same.
func (b *builder) needsExecutor() bool {
	main := b.main()
	if pauses(main) || !b.mayShareProcesses() {
		return true
	}
	if len(main.Command) == 0 && b.Entrypoints[main.Image].Err != nil {
		return false // the executor needs the entrypoint, and the step can run without the features below
	}
	return b.reportsProgress() || b.needsGroupSignal() || b.mentions("/proc/1/") || b.writesForAnotherUser() || b.limitsStorage()
}

// limitsStorage reports whether the kubelet may evict the pod for the disk that it uses. If the command
// then exits with code 0, nothing but the executor's report shows that it was cut short.
func (b *builder) limitsStorage() bool {
	for container := range b.containers {
		if _, limited := container.Resources.Limits[corev1.ResourceEphemeralStorage]; limited {
			return true
		}
	}
	return slices.ContainsFunc(b.pod.Spec.Volumes, func(v corev1.Volume) bool {
		return v.EmptyDir != nil && v.EmptyDir.SizeLimit != nil && v.EmptyDir.Medium != corev1.StorageMediumMemory
	})
}

// mayShareProcesses is false if the pod has any other long-lived container. In a shared namespace, each
// could read the other's variables and files through /proc, a proxy's or a secret agent's keys among them.
func (b *builder) mayShareProcesses() bool {
	spec := &b.pod.Spec
	switch {
	case spec.HostPID:
		return true // there is nothing to share
	case spec.ShareProcessNamespace != nil:
		return *spec.ShareProcessNamespace
	}
	isSidecar := func(c corev1.Container) bool { return c.RestartPolicy != nil }
	return !b.Admission.Injects && len(spec.Containers) == 1 && !slices.ContainsFunc(spec.InitContainers, isSidecar)
}

// needsGroupSignal reports whether the step is a shell that traps SIGTERM around foreground commands. The trap
// runs only once such a command has ended, and only the executor sends the signal to that command too.
func (b *builder) needsGroupSignal() bool {
	return b.anyText(func(text string) bool {
		return strings.Contains(text, "trap") && !strings.Contains(text, "wait") && trapsSIGTERM.MatchString(text)
	})
}

// writesForAnotherUser reports whether the step can write to a PersistentVolumeClaim in a workflow that has a step of another
// non-root user. That one can change the files only if they are made with the executor's umask.
func (b *builder) writesForAnotherUser() bool {
	writes := slices.ContainsFunc(b.main().VolumeMounts, func(m corev1.VolumeMount) bool {
		volume := b.volume(m.Name) // nil for one of ours that is yet to be added
		return !m.ReadOnly && volume != nil && volume.PersistentVolumeClaim != nil
	})
	if !writes {
		return false
	}
	own, spec := userOf(b.pod.Spec.SecurityContext, b.main()), &b.Workflow.Spec
	for i := range spec.Templates {
		t := &spec.Templates[i]
		for _, container := range mainContainersOf(t) {
			user := userOf(cmp.Or(t.SecurityContext, spec.SecurityContext), container)
			if isOtherThanRoot(user) && !ptr.Equal(user, own) {
				return true
			}
		}
	}
	return false
}

func mainContainersOf(t *workflow.Template) (containers []*corev1.Container) {
	switch {
	case t.Container != nil:
		containers = append(containers, t.Container)
	case t.Script != nil:
		containers = append(containers, &t.Script.Container)
	case t.ContainerSet != nil:
		for i := range t.ContainerSet.Containers {
			containers = append(containers, &t.ContainerSet.Containers[i].Container)
		}
	}
	return containers
}

func (b *builder) mentions(word string) bool {
	return b.anyText(func(text string) bool { return strings.Contains(text, word) })
}

// anyText tries the main containers' commands, arguments and source.
func (b *builder) anyText(matches func(string) bool) bool {
	for _, name := range b.layout.mains() {
		if c := b.container(name); slices.ContainsFunc(c.Command, matches) || slices.ContainsFunc(c.Args, matches) {
			return true
		}
	}
	return slices.ContainsFunc(b.files, func(file stagedFile) bool { return matches(file.content) })
}
