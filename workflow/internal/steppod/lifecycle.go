package steppod

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/internal/annotated"
	"github.com/tiphys-io/tiphys/workflow/internal/defaults"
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
func (b *builder) standIn() {
	if b.StandIn == nil {
		return
	}
	spec := &b.pod.Spec
	name := b.StandIn.Container
	main := findContainer(slices.Concat(spec.Containers, spec.InitContainers), name)
	if main == nil {
		b.failf("%s: template %q has no container %q", workflow.AnnotationOnDeleteTarget, b.Template.Name, name)
		return
	}
	spec.InitContainers = slices.DeleteFunc(spec.InitContainers, func(c corev1.Container) bool { return c.Name == name })
	main.Name, main.Command, main.Args = workflow.MainContainer, literals(b.StandIn.Command), nil
	main.RestartPolicy, main.Lifecycle, main.StartupProbe, main.LivenessProbe, main.ReadinessProbe = nil, nil, nil, nil, nil
	b.files, b.layout, b.agents = nil, layout{}, nil
	b.pod.Annotations[annotationDefaultContainer] = workflow.MainContainer
	if b.StandIn.Source != "" {
		b.stageScript(main, b.StandIn.Source)
	}
	spec.Containers = []corev1.Container{*main}
	spec.ActiveDeadlineSeconds = nil
}

// allowSafeShutdown keeps the kubelet from cutting short a step that shuts down safely.
func (b *builder) allowSafeShutdown() {
	spec := &b.pod.Spec
	seconds := ptr.Deref(spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds)
	b.grace = time.Duration(min(seconds, math.MaxInt32)) * time.Second
	if b.Detached == workflow.DetachedForCleanup || b.mainIsAgent() || b.pod.Annotations[workflow.AnnotationShutdown] == "" {
		return
	}
	// The command is parsed as written, so that no value can break its JSON.
	shared := cmp.Or(b.Workflow.Spec.PodMetadata, &workflow.Metadata{})
	shutdown, err := annotated.ParseShutdown(defaults.Union(b.Template.Metadata.Annotations, shared.Annotations))
	b.check(err)
	if shutdown == nil {
		return
	}
	for _, arg := range shutdown.Command {
		arg = b.expandText(workflow.AnnotationShutdownCommand, arg)
		b.primary.ShutdownCommand = append(b.primary.ShutdownCommand, literal(arg))
	}
	b.shutsDownSafely = true
	spec.TerminationGracePeriodSeconds = cmp.Or(spec.TerminationGracePeriodSeconds, new(int64(shutdownGraceSeconds)))
	if spec.ActiveDeadlineSeconds != nil {
		b.pod.Annotations[annotationDeadline] = strconv.FormatInt(*spec.ActiveDeadlineSeconds, 10)
		spec.ActiveDeadlineSeconds = nil
	}
}

// detach swaps the owner reference for a label if the pod must outlive a foreground deletion.
func (b *builder) detach() {
	purpose := b.Detached
	if b.shutsDownSafely {
		purpose = workflow.DetachedForShutdown
	}
	setOrDelete(b.pod.Labels, workflow.LabelDetached, purpose)
	if purpose != "" {
		b.pod.OwnerReferences = nil
	}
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
func OwnDeadline(pod *corev1.Pod) (seconds int64) {
	if text, ok := pod.Annotations[annotationDeadline]; ok {
		seconds, _ = strconv.ParseInt(text, 10, 64)
	}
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
