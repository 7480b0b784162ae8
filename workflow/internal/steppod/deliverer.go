package steppod

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/workflow"
	"github.com/tiphys-io/tiphys/workflow/reason"
)

// The kubelet takes about a second to notice that an init container has ended. So the executor is delivered, where that is safe,
// by a container that the pod has anyway, before its own work. That leaves the pod's requests and its QoS class as they are.
//
// The kubelet starts regular containers in order, and waits for each one's postStart hook. But it goes on to the next
// if one fails, and main then cannot start, for want of its command. Such a pod has run nothing, and is replaced.

// addDeliverer returns the container that is to deliver. It is valid until another container is added.
func (b *builder) addDeliverer() *corev1.Container {
	spec := &b.pod.Spec
	if loader := findContainer(spec.InitContainers, loadContainer); loader != nil {
		return loader
	}
	if name := b.regularDeliverer(); name != "" {
		at := slices.IndexFunc(spec.Containers, func(c corev1.Container) bool { return c.Name == name })
		container := spec.Containers[at]
		await := &corev1.ExecAction{Command: []string{executorInImage, execapi.Await, executorPath}}
		container.Lifecycle = &corev1.Lifecycle{PostStart: &corev1.LifecycleHandler{Exec: await}}
		spec.Containers = slices.Insert(slices.Delete(spec.Containers, at, at+1), 0, container)
		b.layout.Deliverer = name
		return &spec.Containers[0]
	}
	spec.InitContainers = slices.Insert(spec.InitContainers, 0, b.ownContainer(initContainer, b.Executor.Image, b.initResources()))
	return &spec.InitContainers[0]
}

// regularDeliverer returns the name of the regular container that may deliver, or "".
func (b *builder) regularDeliverer() string {
	switch {
	case b.Node.RestartingPodUID != "" || b.Admission.RefusesHooks:
	case len(b.pod.Spec.InitContainers) > 0: // they may read the script, and must not run again for a fault of ours
	case !slices.Equal(b.wrapped, []string{b.main().Name}): // after a late delivery some would run, and others not
	case b.layout.Courier:
		return courierContainer
	case b.layout.Saver == waitContainer:
		return waitContainer
	}
	return ""
}

// reasonNotCreated is the kubelet's for a container that the runtime would not create. It tries again.
const reasonNotCreated = "CreateContainerError"

// undelivered covers a main container that found no executor. containerd ends it, and CRI-O leaves it waiting.
func undelivered(f *facts) (workflow.Phase, string) {
	switch {
	case f.missedExecutor():
		return workflow.Error, reason.Undelivered.Message(f.delivererFault())
	case f.awaitsExecutor() && !f.doneWaiting && f.pod.DeletionTimestamp == nil:
		return workflow.Pending, reason.Undelivered.Message(f.delivererFault())
	}
	return "", ""
}

// missedExecutor reports whether main has ended, and never ran, because its command was not there.
func (f *facts) missedExecutor() bool {
	end := stateOf(f.pod, f.layout.mains()[0]).Terminated
	return f.layout.Deliverer != "" && end != nil && slices.Contains(startErrors, end.Reason) && namesExecutor(end.Message)
}

// awaitsExecutor reports whether the kubelet is trying to create main, whose command is not there.
func (f *facts) awaitsExecutor() bool {
	wait := stateOf(f.pod, f.layout.mains()[0]).Waiting
	return f.layout.Deliverer != "" && wait != nil && wait.Reason == reasonNotCreated && namesExecutor(wait.Message)
}

// namesExecutor goes by the file's name alone, as a node that cannot mount volumes has it elsewhere.
func namesExecutor(message string) bool { return strings.Contains(message, "/"+execapi.Executable) }

// stranded reports whether main waits for a delivery that nothing is left to make.
func (f *facts) stranded() bool {
	return f.awaitsExecutor() && stateOf(f.pod, f.layout.Deliverer).Terminated != nil
}

func (f *facts) delivererFault() string {
	name := f.layout.Deliverer
	switch state := stateOf(f.pod, name); {
	case state.Terminated != nil:
		return describeExit(name, state.Terminated)
	case state.Waiting != nil:
		return name + ": " + withDetail(state.Waiting.Reason, state.Waiting.Message)
	}
	return name + " was too late"
}
