package steppod

import (
	"slices"

	"github.com/tiphys-io/tiphys/internal/protocol/execapi"
	"github.com/tiphys-io/tiphys/workflow"
)

// courierContainer delivers a report that is too large for main's termination message. Otherwise it ends with main.
const courierContainer = workflow.CourierContainer

// addCourier gives a courier to each pod whose outputs may be large.
func (b *builder) addCourier() {
	if !b.reportsValues() {
		return
	}
	container := b.ownContainer(courierContainer, b.Executor.Image, b.helperResources(courierForQuota, courierForQuota.Limits))
	command := func(c execapi.Courier) []string { return append([]string{executorInImage}, c.Args()...) }
	container.Command = command(execapi.Courier{Peers: executorDir, Name: courierContainer, From: workflow.MainContainer})
	b.share(&container, executorVolume, executorDir)

	dismiss := encode(command(execapi.Courier{Peers: executorDir, Dismiss: true}))
	b.pod.Annotations[workflow.AnnotationKillCommand+courierContainer] = string(dismiss)

	// It comes before the sidecars, so that pulling their images cannot delay it.
	earlier := append(slices.Clip(b.layout.mains()), b.layout.Saver)
	at := len(b.pod.Spec.Containers)
	for at > 0 && !slices.Contains(earlier, b.pod.Spec.Containers[at-1].Name) {
		at--
	}
	b.pod.Spec.Containers = slices.Insert(b.pod.Spec.Containers, at, container)
	b.layout.Courier = true
}

// reportsValues says whether main's report may hold a result or a parameter.
func (b *builder) reportsValues() bool {
	if b.mainIsAgent() {
		return b.layout.Answers || len(b.agents[0].task.Parameters) > 0
	}
	files := b.outputFiles()
	return b.layout.hasMain() && (b.CaptureResult || len(files) > 0)
}
