package steppod

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/annotated"
	"github.com/tiphys-io/tiphys/workflow/internal/tmpl"
)

const (
	// annotationDeadline holds the activeDeadlineSeconds of a pod that the kubelet must not enforce them on.
	annotationDeadline = "tiphys.io/deadline-seconds"
	// shutdownGraceSeconds matters only when someone deletes the pod itself.
	shutdownGraceSeconds = 3600
)

// StandIn turns a template's pod into one that runs a cleanup's command, and none of its own.
type StandIn struct {
	// Container is the one whose image, environment and mounts the command gets.
	Container string
	// Command is expanded already. Source, if any, becomes a file whose path is appended to it.
	Command []string
	Source  string
}

// standIn makes the chosen container the pod's only one.
func (b *builder) standIn() error {
	if b.StandIn == nil {
		return nil
	}
	spec := &b.pod.Spec
	chosen := findContainer(slices.Concat(spec.Containers, spec.InitContainers), b.StandIn.Container)
	if chosen == nil {
		return fmt.Errorf("%s: template %q has no container %q", workflow.AnnotationOnDeleteTarget, b.Template.Name, b.StandIn.Container)
	}
	spec.InitContainers = slices.DeleteFunc(spec.InitContainers, func(c corev1.Container) bool { return c.Name == chosen.Name })
	main := *chosen
	main.Name, main.Command, main.Args = workflow.MainContainer, nil, nil
	main.RestartPolicy, main.Lifecycle, main.StartupProbe, main.LivenessProbe, main.ReadinessProbe = nil, nil, nil, nil, nil
	for _, arg := range b.StandIn.Command {
		main.Command = append(main.Command, literal(arg))
	}
	b.files, b.layout, b.agents, b.primary = nil, layout{}, nil, execapi.Run{}
	b.pod.Annotations[annotationDefaultContainer] = workflow.MainContainer
	if b.StandIn.Source != "" {
		main.Args = []string{scriptPath}
		b.files = []stagedFile{{container: workflow.MainContainer, name: scriptFile, content: b.StandIn.Source}}
	}
	spec.Containers, spec.ActiveDeadlineSeconds = []corev1.Container{main}, nil
	return nil
}

// protect takes the pod out of the kubelet's hands if its step shuts down safely.
func (b *builder) protect() error {
	b.grace = time.Duration(min(ptr.Deref(b.pod.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds), math.MaxInt32)) * time.Second
	if b.Detached == workflow.DetachedForCleanup || b.acts() || b.pod.Annotations[workflow.AnnotationShutdown] == "" {
		return nil
	}
	// The command is parsed as written, so that no value can break its JSON.
	written := map[string]string{}
	if metadata := b.Workflow.Spec.PodMetadata; metadata != nil {
		maps.Copy(written, metadata.Annotations)
	}
	maps.Copy(written, b.Template.Metadata.Annotations)
	shutdown, err := annotated.ParseShutdown(written)
	if shutdown == nil {
		return err
	}
	for _, arg := range shutdown.Command {
		if arg, err = tmpl.Expand(arg, b.Scope); err != nil {
			return fmt.Errorf("%s: %w", workflow.AnnotationShutdownCommand, err)
		}
		b.shutdownCommand = append(b.shutdownCommand, literal(arg))
	}
	b.protected = true
	spec := &b.pod.Spec
	if spec.TerminationGracePeriodSeconds == nil {
		spec.TerminationGracePeriodSeconds = new(int64(shutdownGraceSeconds))
	}
	if spec.ActiveDeadlineSeconds != nil {
		b.pod.Annotations[annotationDeadline] = strconv.FormatInt(*spec.ActiveDeadlineSeconds, 10)
		spec.ActiveDeadlineSeconds = nil
	}
	return nil
}

// detach swaps the owner reference for a label if the pod must outlive a foreground deletion.
func (b *builder) detach() error {
	purpose := b.Detached
	if b.protected {
		purpose = workflow.DetachedForShutdown
	}
	if setOrDelete(b.pod.Labels, workflow.LabelDetached, purpose); purpose != "" {
		b.pod.OwnerReferences = nil
	}
	return nil
}

// Shutdown returns how a pod is to be shut down, less its command, or nil if it is simply stopped.
func Shutdown(pod *corev1.Pod) *annotated.Shutdown {
	if pod == nil || pod.Labels[workflow.LabelDetached] != workflow.DetachedForShutdown {
		return nil
	}
	if shutdown, _ := annotated.ParseShutdown(pick(pod.Annotations, keptAnnotations)); shutdown != nil {
		return shutdown
	}
	return &annotated.Shutdown{} // someone has edited the annotations, but the executor is there
}

// OwnDeadline returns the activeDeadlineSeconds that only the controller enforces, or 0.
func OwnDeadline(pod *corev1.Pod) int64 {
	text, ok := pod.Annotations[annotationDeadline]
	if !ok {
		return 0
	}
	seconds, _ := strconv.ParseInt(text, 10, 64)
	return seconds
}

// ShutdownContainer returns the container in which to run ShutdownCommand, or "" if the step's own have all ended.
// The request reaches every member of a container set.
func ShutdownContainer(pod *corev1.Pod) string {
	for _, name := range layoutOf(pod).mains() {
		if stateOf(pod, name).Terminated == nil {
			return name
		}
	}
	return ""
}

// ShutdownCommand is what to run in ShutdownContainer to begin its shutdown, or to end it.
func ShutdownCommand(kill bool) []string {
	request := execapi.ShutdownRequest{Control: executorDir, Kill: kill}
	return append([]string{executorPath}, request.Args()...)
}
